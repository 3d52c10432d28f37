"""Tells apart the lines of a text trace that belong to work which runs at the same time."""

from __future__ import annotations

import zlib
from collections import OrderedDict
from dataclasses import dataclass, field

from otel_claude_agent.runs.event_types import Event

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
    """The kind and depth of each step that has started and not ended, by its span's id."""


class Lanes:
    """Gives each event the tag of its lane. A program that does one thing at a time gets no tags.

    Threads share it with no lock, which a fork could leave held. A race costs no more than a tag.
    """

    def __init__(self) -> None:
        self._by_span: OrderedDict[str, _Lane] = OrderedDict()
        self._latest: _Lane | None = None
        self._has_overlapped = False

    def tag(self, event: Event) -> str | None:
        kind, span_id = event["type"], event["spanId"]
        origin = event.get("parentId") or span_id
        if kind.startswith("agent_") or (kind == "note" and span_id not in self._by_span):
            origin = span_id
        lane = self._by_span.get(span_id) or self._by_span.get(origin)
        role = kind, event.get("depth", 0)
        if lane is None:
            lane = _Lane(origin)
            self._has_overlapped |= bool(self._latest and self._latest.running)
        elif kind in _ONE_AT_A_TIME and role in lane.running.values():
            lane, origin = _Lane(span_id), span_id
            self._has_overlapped = True
        elif lane is not self._latest:
            self._has_overlapped = True
        # Labels and routes are signs of a server, whose next request may come at any moment.
        needs_tag = self._has_overlapped or "labels" in event or "route" in event
        # A step that began with no tag ends with none, so that its two lines can be paired.
        lane.is_tagged |= needs_tag and not lane.running
        self._remember(lane, span_id, origin)
        self._latest = lane
        if kind in _STARTS:
            lane.running[span_id] = role
        elif kind in _ENDS:
            lane.running.pop(span_id, None)
        # A hash, since a counter would repeat in each of the processes that share a terminal.
        return f"{zlib.crc32(ascii(lane.origin).encode()) & 0xFFFF:04x}" if lane.is_tagged else None

    def _remember(self, lane: _Lane, span_id: str, origin: str) -> None:
        self._by_span[span_id] = lane
        self._by_span.setdefault(origin, lane)
        while len(self._by_span) > _REMEMBERED_SPANS:
            forgotten, its_lane = self._by_span.popitem(last=False)
            its_lane.running.pop(forgotten, None)
