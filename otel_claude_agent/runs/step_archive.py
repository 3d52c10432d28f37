"""Holds the spans of a large run in little memory, for a view that will read only some of them whole."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from otel_claude_agent.core.steps import Step, StepEvent
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names

BATCH_STEPS = 500
"""Spans are much alike, so they compress far better together than one by one."""


class ArchivedStep(NamedTuple):
    """What a span has that its node lacks."""

    attributes: dict[str, Any]
    events: list[StepEvent]
    status_message: str | None


class _Batch(NamedTuple):
    trace_ids: tuple[str, ...]
    span_ids: tuple[str, ...]
    packed: bytes


class StepArchive:
    """Spans, compressed in batches. It is never written anywhere."""

    def __init__(self) -> None:
        self._batches: list[_Batch] = []
        self._unpacked: list[tuple[str, str, object]] = []

    def add(self, node: Node, step: Step) -> None:
        """The description of a prompt is left out: it does not compress, and the call's row has it."""
        attributes = dict(step.attributes)
        attributes.pop(names.PROMPT, None)
        self._unpacked.append((node.trace_id, node.span_id, (attributes, step.events, step.status_message)))
        if len(self._unpacked) >= BATCH_STEPS:
            self._pack()

    def steps_of(self, nodes: Iterable[Node]) -> Iterator[tuple[Node, ArchivedStep]]:
        """A node may also hold its span itself. Of spans with one id the first counts, as in a trace."""
        if self._unpacked:
            self._pack()
        wanted = {}
        for node in nodes:
            if node.step:
                yield node, ArchivedStep(node.step.attributes, node.step.events, node.step.status_message)
            else:
                wanted[node.trace_id, node.span_id] = node
        for batch in self._batches:
            ids = list(zip(batch.trace_ids, batch.span_ids, strict=True))
            if wanted.keys().isdisjoint(ids):
                continue
            for key, step in zip(ids, pickle.loads(zlib.decompress(batch.packed)), strict=True):
                if key in wanted:
                    yield wanted.pop(key), ArchivedStep(*step)

    def _pack(self) -> None:
        trace_ids, span_ids, steps = zip(*self._unpacked, strict=True)
        self._batches.append(_Batch(trace_ids, span_ids, zlib.compress(pickle.dumps(steps), level=1)))
        self._unpacked = []
