"""Holds the spans of a large run in little memory, for a view that will read only some of them whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from otel_claude_agent.core.packed_list import PackedList
from otel_claude_agent.core.steps import Step, StepEvent
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names


class ArchivedStep(NamedTuple):
    """What a span has that its node lacks."""

    attributes: dict[str, Any]
    events: list[StepEvent]
    status_message: str | None


class StepArchive:
    """Spans, compressed until they are asked for by their nodes."""

    def __init__(self) -> None:
        self._trace_ids: list[str] = []
        self._span_ids: list[str] = []
        self._steps = PackedList[tuple[dict[str, Any], list[StepEvent], str | None]]()

    def add(self, node: Node, step: Step) -> None:
        """The description of a prompt is left out: it does not compress, and the call's row has it."""
        attributes = dict(step.attributes)
        attributes.pop(names.PROMPT, None)
        self._trace_ids.append(node.trace_id)
        self._span_ids.append(node.span_id)
        self._steps.append((attributes, step.events, step.status_message))

    def steps_of(self, nodes: Iterable[Node]) -> Iterator[tuple[Node, ArchivedStep]]:
        """A node may also hold its span itself. Of spans with one id the first counts, as in a trace."""
        wanted = {}
        for node in nodes:
            if node.step:
                yield node, ArchivedStep(node.step.attributes, node.step.events, node.step.status_message)
            else:
                wanted[node.trace_id, node.span_id] = node
        for index, ids in enumerate(zip(self._trace_ids, self._span_ids, strict=True)):
            if ids in wanted:
                yield wanted.pop(ids), ArchivedStep(*self._steps[index])
