"""Tells apart the runs, subagents and calls of a trace that overlap in time, from their events alone."""

import zlib
from collections import OrderedDict
from dataclasses import dataclass, field

from otel_claude_agent.views.events import Event

_REMEMBERED_SPANS = 4096
_ONE_AT_A_TIME = ("llm_request", "subagent_start")
_STARTS = (*_ONE_AT_A_TIME, "tool_call")
_ENDS = ("llm_response", "subagent_end", "tool_result")


@dataclass(slots=True, eq=False)
class _Lane:
    """Steps that follow from one another."""

    origin: str
    is_tagged: bool = False
    running: dict[str, tuple[str, int]] = field(default_factory=dict)


class Lanes:
    """Threads share it with no lock, which a fork could leave held. A race costs no more than a tag."""

    def __init__(self) -> None:
        self._by_span: OrderedDict[str, _Lane] = OrderedDict()
        self._busy: set[_Lane] = set()
        self._latest: _Lane | None = None
        self._began_alone: _Lane | None = None

    def tag(self, event: Event) -> str | None:
        """A short mark for the event's lane, once that lane has met another."""
        kind, span_id = event["type"], event["spanId"]
        origin = event.get("parentId") or span_id
        if kind.startswith("agent_") or (kind == "note" and span_id not in self._by_span):
            origin = span_id
        lane = self._by_span.get(span_id) or self._by_span.get(origin)
        role = kind, event.get("depth", 0)
        if lane is None:
            lane = _Lane(origin)
        elif kind in _ONE_AT_A_TIME and role in lane.running.values():
            lane, origin = _Lane(span_id), span_id
        elif self._latest and self._latest is not lane:
            lane.is_tagged = self._latest.is_tagged = True
        self._remember(lane, span_id, *(() if origin in self._by_span else (origin,)))
        self._latest = lane
        if len(self._busy) > (lane in self._busy):
            lane.is_tagged = True
            if (alone := self._began_alone) and alone.running:
                alone.is_tagged = True
        if kind in _STARTS:
            if not lane.is_tagged:
                self._began_alone = lane
            lane.running[span_id] = role
            self._busy.add(lane)
        elif kind in _ENDS:
            self._release(lane, span_id)
        # A hash, since a counter would repeat in each of the processes that share a terminal.
        return f"{zlib.crc32(ascii(lane.origin).encode()) & 0xFFFF:04x}" if lane.is_tagged else None

    def _remember(self, lane: _Lane, *span_ids: str) -> None:
        for span_id in span_ids:
            self._by_span[span_id] = lane
        while len(self._by_span) > _REMEMBERED_SPANS:
            span_id, oldest = self._by_span.popitem(last=False)
            self._release(oldest, span_id)

    def _release(self, lane: _Lane, span_id: str) -> None:
        lane.running.pop(span_id, None)
        if not lane.running:
            self._busy.discard(lane)
