"""A run together with its bill."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.conversations import name_conversations
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.selection import EVERYTHING, Selection, select


class BilledRun(NamedTuple):
    """A run, and the bill of its model calls."""

    run: Run
    bill: Bill

    @classmethod
    def of(cls, whole: Run, selection: Selection = EVERYTHING) -> BilledRun:
        """The chosen part of a run that was read with its rates, with its conversations named."""
        if selection.is_sure_to_choose_all(whole):
            bill = bill_and_name(whole)
            return cls(select(whole, selection), bill)
        # A conversation is named after its first call, which may not be among the chosen.
        bill_and_name(whole, with_parts=False)
        return cls.of_part(whole, selection)

    @classmethod
    def of_part(cls, whole: Run, selection: Selection) -> BilledRun:
        """Names no conversation. Parts share their rows, so the prompts of an earlier part are lost."""
        run = select(whole, selection)
        calls = {call: None for call in run.calls if call.is_billed}
        others = [call for call in whole.calls if call.is_billed and call not in calls]
        return cls(run, Bill(calls, context=others))


def bill_and_name(whole: Run, needed: Container[CallRow] = (), *, with_parts: bool = True) -> Bill:
    """Makes a run's bill, which finds out which call continues which, and so names its conversations."""
    bill = Bill([call for call in whole.calls if call.is_billed], needed=needed, with_parts=with_parts)
    name_conversations(whole.traces)
    return bill
