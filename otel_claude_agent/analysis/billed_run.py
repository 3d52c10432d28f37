"""A run together with its bill."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.conversations import name_conversations
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.selection import Selection, select


class BilledRun(NamedTuple):
    """A run, and the bill of its model calls."""

    run: Run
    bill: Bill

    @classmethod
    def of(cls, run: Run, needed: Container[CallRow] = ()) -> BilledRun:
        """From a whole run that was read with its rates. The calls in `needed` keep their prompts."""
        bill = Bill([call for call in run.calls if call.is_billed], needed=needed)
        # The bill has found out which call continues which.
        name_conversations(run.traces)
        return cls(run, bill)

    def narrowed(self, selection: Selection) -> BilledRun:
        """The chosen part. Both share their rows, so the prompts in this run's bill are no longer of use."""
        run = select(self.run, selection)
        calls = {call: None for call in run.calls if call.is_billed}
        others = [call for call in self.bill.calls if call not in calls]
        return BilledRun(run, Bill(calls, context=others) if others else self.bill)
