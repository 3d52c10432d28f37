"""Timestamps in a cached prefix, which move more slowly in a replay than they would against the API.

A replay makes many calls within one second, so a stamp that is taken for each call would seem to stand still
and to leave the cache whole. So after each new stamp, the replay lets the second pass wherever one passed on
the tape. A stamp that is taken again then differs, and each stamp is given the time that it has on the tape.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.replay.incidental import TIME_IN_MINUTES
from otel_claude_agent.replay.matching import TapedCall
from otel_claude_agent.replay.outline import SECTIONS, Item, Outline, Outliner, Piece
from otel_claude_agent.replay.portable import with_text

# A time of day, or seconds since 1970. The search is far quicker when the pattern begins with the digit.
_IN_SECONDS = re.compile(r"\d(?:(?<![\d:]\d)\d?:\d\d:\d\d(?![.,]?\d)|(?<=\b1)[6-9]\d{8}\b(?!\.\d))")
_ZONE_STEP_SECONDS = 900
"""Time zones differ by quarters of an hour, so the time within the quarter is the same in all of them."""
_FEWEST_DIGITS = 4
"""A time has minutes and seconds at least. A line with fewer digits, as a counter has, is worth no wait."""
_CALLS_THAT_SHOW_A_COUNTER = 10
"""A line that changed in so many calls in a row and never told the time is no stamp. A counter that met the
clock later on would otherwise keep step with it, since each wait moves both on by one."""
_DIGITS = re.compile(r"\d+")
_MARGIN_SECONDS = 0.02
_AN_EPOCH = 1_700_000_000


class Timestamps:
    """Puts the stamps of one replay's requests on the tape's clock, and says when to let a second pass."""

    def __init__(self, taped_calls: Sequence[TapedCall], outliner: Outliner) -> None:
        self._taped_calls, self._outliner = taped_calls, outliner
        self._start = math.floor(_now())
        self._first_ms: dict[Piece | None, int] = {}
        """When a stamp first stood in place of each recorded piece. None stands for all changed pieces."""
        self._on_tape: dict[tuple[Piece | None, str], str] = {}
        self._restamped: dict[tuple[Item, Item | None], Item] = {}
        self._lines: set[str] = set()
        """The lines of changed pieces so far, and those of the recorded items in `_read`."""
        self._read: set[Item] = set()
        self._times_untold = Counter[str]()
        """For each line without its digits, how often in a row it was new and did not tell the time."""
        self._due_ms = math.inf
        """No call that started this late on the tape may be made before `_next_second`."""
        self._next_second = 0.0

    def on_tape_clock(self, request: Outline, taped: TapedCall) -> Outline:
        """The request, with the tape's time in place of each stamp of this run in its cached prefix."""
        items = {section: list(request.items[section]) for section in SECTIONS}
        for section, index, item, twin in _unrecorded_items(request, taped.outline):
            if (item, twin) not in self._restamped:
                self._restamped[item, twin] = self._restamp(item, twin, section, taped)
            items[section][index] = self._restamped[item, twin]
        return dataclasses.replace(request, items=items)

    def has_new_minutes(self, request: Outline, taped: TapedCall) -> bool:
        """Whether its cached prefix has a new time in minutes, which no replay lasts long enough to watch."""
        return len(self._taped_calls) > 1 and any(
            _has_new_minutes(item, twin, taped.outline.items[section])
            for section, _, item, twin in _unrecorded_items(request, taped.outline)
        )

    def hold_after(self, taped: TapedCall) -> float:
        """The seconds for which to hold back this call's answer."""
        following = self._taped_calls[taped.number : taped.number + 1]
        if not following or following[0].recording.started_ms < self._due_ms:
            return 0
        seconds = self._next_second - _now()
        if seconds <= 0:
            self._due_ms = math.inf
        return max(seconds, 0)

    def _restamp(self, item: Item, twin: Item | None, section: str, taped: TapedCall) -> Item:
        started_ms, blocks = taped.recording.started_ms, list(item.blocks)
        hides_minutes = _has_new_minutes(item, twin, taped.outline.items[section])
        for number, piece in enumerate(item.pieces):
            recorded = twin.pieces[number] if twin else None
            if not twin and self._may_hide_a_stamp(item, piece, taped.outline.items[section]):
                self._let_the_second_pass(self._second_of(None, started_ms)[1])
            if piece.times or hides_minutes:
                rewrite = functools.partial(self._rewrite, recorded, started_ms, hides_minutes)
                blocks[piece.block] = with_text(item.blocks[piece.block], rewrite)
        if blocks == item.blocks:
            return item
        value = {**item.value, "content": blocks} if item.role else blocks[0]
        return self._outliner.item(value, is_message=bool(item.role), by_agent=taped.recording.by_agent)

    def _may_hide_a_stamp(self, item: Item, piece: Piece, recorded: list[Item]) -> bool:
        """Whether a new line may be this very second, in a form that we do not know."""
        if item.role == "assistant" or piece.call_id is not None:
            return False  # A reply or a tool's result is made only once.
        for original in set(recorded) - self._read:
            self._read.add(original)
            self._lines.update(line for each in original.pieces for line in each.essence.split("\n"))
        new_lines = set(piece.essence.split("\n")) - self._lines
        self._lines |= new_lines
        return bool(self._sort_out_counters(new_lines))

    def _sort_out_counters(self, new_lines: set[str]) -> set[str]:
        """Count the wordings that did not tell the time, and return those that may have."""
        now, telling, others = math.floor(_now()), set[str](), set[str]()
        for line in filter(_DIGITS.search, new_lines):
            wording = _DIGITS.sub("", line)
            if self._times_untold[wording] < _CALLS_THAT_SHOW_A_COUNTER:
                (telling if _may_tell_the_time(line, now) else others).add(wording)
        self._times_untold.update(others)
        for wording in telling:
            del self._times_untold[wording]
        return telling

    def _rewrite(self, recorded: Piece | None, started_ms: int, hides_minutes: bool, text: str) -> str:
        text = _IN_SECONDS.sub(lambda found: self._tape_time(found[0], recorded, started_ms), text)
        # So that the bill is the same whether or not the minute turns during the replay.
        return TIME_IN_MINUTES.sub("00:00", text) if hides_minutes else text

    def _tape_time(self, stamp: str, recorded: Piece | None, started_ms: int) -> str:
        if (recorded, stamp) in self._on_tape:
            return self._on_tape[recorded, stamp]
        now = math.floor(_now())
        age = (now - _seconds_in(stamp)) % _ZONE_STEP_SECONDS
        on_tape = stamp
        if age <= now - self._start:
            second, next_ms = self._second_of(recorded, started_ms)
            on_tape = _written_like(stamp, second)
            if age == 0 and (recorded is None or self._last_sent_ms[recorded] >= next_ms):
                self._let_the_second_pass(next_ms)
        self._on_tape[recorded, stamp] = on_tape
        return on_tape

    def _second_of(self, recorded: Piece | None, started_ms: int) -> tuple[int, int]:
        """The second on the tape in which a call started, and the millisecond at which the next one begins.

        Seconds count from a piece's first call, so the calls that shared a recorded stamp share one again.
        """
        first_ms = self._first_ms.setdefault(recorded, started_ms)
        begun_ms = started_ms - max(started_ms - first_ms, 0) % 1000
        return max(begun_ms, first_ms) // 1000, begun_ms + 1000

    def _let_the_second_pass(self, due_ms: int) -> None:
        if _now() > self._next_second:
            self._due_ms = math.inf
        self._due_ms = min(self._due_ms, due_ms)
        self._next_second = math.floor(_now()) + 1 + _MARGIN_SECONDS

    @functools.cached_property
    def _last_sent_ms(self) -> dict[Piece, int]:
        """When each recorded piece was sent for the last time."""
        of_items: dict[Item, int] = {}
        for taped in self._taped_calls:
            for items in taped.outline.items.values():
                of_items |= dict.fromkeys(items, taped.recording.started_ms)
        in_order = sorted(of_items, key=of_items.__getitem__)
        return {piece: of_items[item] for item in in_order for piece in item.pieces}


def _now() -> float:
    return time_ns() / 1e9


def _may_tell_the_time(line: str, now: int) -> bool:
    """Whether it has this minute, in some time zone, and then this second."""
    second = f"{now % 60:02}"
    if second not in line or sum(map(str.isdigit, line)) < _FEWEST_DIGITS:
        return False
    minutes = (str((now + shift) // 60 % 60) for shift in range(0, 3600, _ZONE_STEP_SECONDS))
    return re.search(rf"(?:{'|'.join(minutes)})\D*{second}", line) is not None


def _unrecorded_items(request: Outline, recorded: Outline) -> Iterator[tuple[str, int, Item, Item | None]]:
    """Each item of the cached prefix that may have a stamp of this run, with its section and index.

    The last is its twin: the recorded item in its place, if the two differ only in times, paths and ids.
    """
    for section, count in request.cached_counts().items():
        theirs = recorded.items[section]
        for index, item in enumerate(request.items[section][:count]):
            original = theirs[index] if index < len(theirs) else None
            # One that equals the recorded item may still be new: a test can replay in the same second.
            if item is not original or item.has_times:
                yield (
                    section,
                    index,
                    item,
                    original if original and original.essence == item.essence else None,
                )


def _has_new_minutes(item: Item, twin: Item | None, recorded: list[Item]) -> bool:
    if twin:
        return len(item.minutes) > len(twin.minutes)
    return any(all(time not in other.minutes for other in recorded) for time in item.minutes)


def _seconds_in(stamp: str) -> int:
    return functools.reduce(lambda total, part: total * 60 + int(part), stamp.split(":"), 0)


def _written_like(stamp: str, second: int) -> str:
    if ":" not in stamp:
        return str(_AN_EPOCH + second)
    return f"{second // 3600 % 24:02}:{second // 60 % 60:02}:{second % 60:02}"
