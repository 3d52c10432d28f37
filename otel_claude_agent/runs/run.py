"""A run: the traces of one or more saved files, and the table of their model calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.summary import Spend, Summary
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans.gaps import Gap


class RecordedGap(NamedTuple):
    """A gap in the totals, with the run and the time to which it belongs."""

    gap: Gap
    run_id: str | None
    time_ns: int | None
    """None if it may belong to any run, as a file that was skipped does."""


@dataclass
class Run:
    """Trees of steps, in which each call counts once. `runs/building.py` makes one from spans."""

    traces: list[Trace]
    """In the order of their start."""
    gaps: list[RecordedGap] = field(default_factory=list)
    runs_with_no_call: list[RecordedGap] = field(default_factory=list)
    """They become gaps only under `--last`."""
    warnings: list[str] = field(default_factory=list)
    damaged_lines: int = 0
    """Of the files, as counted by whoever read them."""
    chosen: list[Node] | None = None
    """After a selection, the steps that it chose. The traces also have the agents and spans around them."""

    def nodes(self) -> Iterator[Node]:
        return (node for trace in self.traces for node in trace.nodes)

    def chats(self) -> Iterator[Node]:
        """The nodes of the model calls."""
        return (node for node in self.nodes() if node.call)

    def step(self, number: int | None) -> Node | None:
        return self._by_number.get(number or 0)

    @cached_property
    def calls(self) -> list[CallRow]:
        """The table of model calls, in the order of their numbers."""
        return [node.call for trace in self.traces for node in trace.nodes if node.call]

    @cached_property
    def summary(self) -> Summary:
        summary = Summary(exact_time=True)
        summary.spend = Spend.of(self.calls)
        for node in self.nodes() if self.chosen is None else self.chosen:
            summary.count(node.operation, node.start_ns, node.end_ns, node.error is not None)
        for recorded in self.gaps:
            summary.add_gap(recorded.gap)
        return summary

    @cached_property
    def run_ids(self) -> set[str | None]:
        """Of the runs that made a model call. Spans that name no run count as one."""
        return {call.run_id for call in self.calls}

    @cached_property
    def _by_number(self) -> dict[int, Node]:
        return {node.number: node for node in self.nodes() if node.number}
