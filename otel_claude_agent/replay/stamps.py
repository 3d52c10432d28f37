"""A new timestamp in whole seconds, in the tools or the system prompt.

A replay makes many calls within one second, so such a stamp would seem to stand still and to leave the cache
whole. One answer is held until the second has passed. If the stamp then moves, it gets the tape's clock.
"""

from __future__ import annotations

import dataclasses
import re
import time

from otel_claude_agent.replay.outline import Item, Outline
from otel_claude_agent.replay.portable import with_text

_STAMP = re.compile(r"(?<![\d:])\d\d?:\d\d:(\d\d)(?![.,]?\d)|\b(1[6-9]\d{8})\b(?!\.\d)")
_MARGIN_SECONDS = 0.02


class Stamps:
    def __init__(self) -> None:
        self._first: dict[int, tuple[Item, int]] = {}
        """By its essence: the first item whose stamp told the time, and that call's time on the tape."""
        self._moving: set[int] = set()
        self._hold_until = 0.0

    def seconds_to_hold(self) -> float:
        return max(self._hold_until - time.time(), 0)

    def on_tape_clock(self, request: Outline, recorded: Outline, started_ms: int) -> Outline:
        items = dict(request.items)
        for section in ("tools", "system"):
            known = recorded.items[section]
            items[section] = [
                item if item in known else self._restamped(item, started_ms) for item in items[section]
            ]
        return dataclasses.replace(request, items=items)

    def _restamped(self, item: Item, started_ms: int) -> Item:
        if not (stamps := _STAMP.findall(item.text)):
            return item
        now = int(time.time())
        # It was made a moment ago, so it may be of the second before.
        ages = {(now - int(on_clock or since_epoch)) % 60 for on_clock, since_epoch in stamps}
        if item.essence not in self._first and min(ages) > 1:
            return item
        first, first_ms = self._first.setdefault(item.essence, (item, started_ms))
        if stamps != _STAMP.findall(first.text):
            self._moving.add(item.essence)
        if item.essence not in self._moving:
            if 0 in ages:
                self._hold_until = now + 1 + _MARGIN_SECONDS
            return item
        seconds = abs(started_ms - first_ms) // 1000

        def later(found: re.Match[str]) -> str:
            return str(seconds).zfill(len(found[0])) if seconds else found[0]

        return dataclasses.replace(
            item,
            value=with_text(item.value if seconds else first.value, lambda text: _STAMP.sub(later, text)),
        )
