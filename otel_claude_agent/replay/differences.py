"""Holds a request against its recording: where it first differs, and what it is without the incidental."""

from __future__ import annotations

import itertools
import json
import operator
from typing import Any, NamedTuple

from otel_claude_agent.replay.incidental import FINE_TIME, Renames
from otel_claude_agent.replay.outline import SECTIONS, Item, Outline, Piece

_BEFORE, _AFTER = 16, 40


class Difference(NamedTuple):
    location: str
    """Such as `system[0]` or `messages[2].content[1]`."""
    detail: str


class Differences:
    """For the calls of one replay."""

    def __init__(self) -> None:
        self.renames = Renames()
        self._compared: set[tuple[Item, Item]] = set()
        self._first_sent: dict[tuple[int, Item], Item] = {}
        """By the recorded item and all that came before it."""
        self._sent_as_recorded: set[Item] = set()

    def compare(
        self, sent: Outline, recorded: Outline, *, by_agent: bool
    ) -> tuple[Outline, Difference | None]:
        """The request with the recorded item in place of each that differs only in dates, paths or ids."""
        if by_agent and _is_same_system(sent, recorded):
            sent = _with_system_of(sent, recorded)
        items, found, prefix = {}, None, 0
        for section in SECTIONS:
            mine, theirs = sent.items[section], recorded.items[section]
            items[section] = kept = list(mine)
            alike: dict[int, Item] = {}
            # In a long history, all or nearly all of the messages are the recorded ones.
            end = _end_of_differences(mine, theirs) if section == "messages" else None
            for index, (item, original) in enumerate(itertools.zip_longest(mine[:end], theirs[:end])):
                prefix = hash((prefix, id(original)))
                if item is None or original is None or item.essence != original.essence:
                    found = found or _difference(section, index, item, original)
                    if item is not None:
                        alike = alike or {each.essence: each for each in reversed(theirs)}
                        kept[index] = alike.get(item.essence, item)
                elif not by_agent and self._varies(prefix, item, original):
                    found = found or Difference(f"{section}[{index}]", "now varies from call to call")
                else:
                    kept[index] = original
                if item is not original and item and original:
                    self._learn_names(item, original)
            if end is not None:
                self._sent_as_recorded.update(mine[end:])
        found = found or _other_difference(sent, recorded)
        return Outline(items, sent.breakpoints, sent.settings), found

    def _varies(self, prefix: int, item: Item, original: Item) -> bool:
        """A time or an id that stood still on the tape, and now moves between calls, breaks the cache."""
        first = original if original in self._sent_as_recorded else item
        first = self._first_sent.setdefault((prefix, original), first)
        return first is not item and _fine_details(first) != _fine_details(item)

    def _learn_names(self, item: Item, original: Item) -> None:
        if (item, original) in self._compared:
            return
        self._compared.add((item, original))
        unpaired = list(original.pieces)
        for piece in item.pieces:
            if twin := next((each for each in unpaired if _is_same(each, piece)), None):
                unpaired.remove(twin)
                for old, new in zip(twin.names, piece.names, strict=False):
                    self.renames.learn(old, new)


def _end_of_differences(mine: list[Item], theirs: list[Item]) -> int:
    """The index from which the two are the same."""
    if len(mine) != len(theirs):
        return max(len(mine), len(theirs))
    return bytes(map(operator.is_, mine, theirs)).rfind(False) + 1


def _fine_details(item: Item) -> list[str]:
    """The minute or the day may well turn during a replay, so only a finer time or an id counts."""
    return sorted([*FINE_TIME.findall(item.text), *(name for each in item.pieces for name in each.names)])


def _is_same(one: Piece, other: Piece) -> bool:
    return (one.essence, one.call_id) == (other.essence, other.call_id)


def _is_same_system(sent: Outline, recorded: Outline) -> bool:
    """The CLI cuts its system prompt into other blocks when it has a base URL, as it has in a replay."""

    def summary(outline: Outline) -> tuple[str, set[str]]:
        text = "".join(piece.essence for item in outline.items["system"] for piece in item.pieces)
        lifetimes = {
            _lifetime(breakpoint) for place, breakpoint in outline.breakpoints.items() if place[0] == "system"
        }
        return "".join(text.split()), lifetimes

    return len(sent.items["system"]) != len(recorded.items["system"]) and summary(sent) == summary(recorded)


def _with_system_of(sent: Outline, recorded: Outline) -> Outline:
    breakpoints = {
        place: breakpoint for place, breakpoint in sent.breakpoints.items() if place[0] != "system"
    }
    breakpoints |= {
        place: breakpoint for place, breakpoint in recorded.breakpoints.items() if place[0] == "system"
    }
    return Outline({**sent.items, "system": recorded.items["system"]}, breakpoints, sent.settings)


def _difference(section: str, number: int, item: Item | None, original: Item | None) -> Difference:
    location = f"{section}[{number}]"
    if item is None or original is None:
        return Difference(location, "is gone" if item is None else "is new")
    for piece, recorded in itertools.zip_longest(item.pieces, original.pieces):
        if piece is None or recorded is None or piece.essence != recorded.essence:
            location += f".content[{(piece or recorded).index_}]" if section == "messages" else ""
            return Difference(
                location, _change(recorded.essence if recorded else "", piece.essence if piece else "")
            )
    return Difference(location, "has another role")


def _change(before: str, after: str) -> str:
    shared = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, before, after)))
    start = max(shared - _BEFORE, 0)

    def excerpt(text: str) -> str:
        shown = text[start : start + _BEFORE + _AFTER]
        return _quoted("…" * bool(start) + shown + "…" * (len(text) > start + _BEFORE + _AFTER))

    return f"was {excerpt(before)}, is {excerpt(after)}"


def _other_difference(sent: Outline, recorded: Outline) -> Difference | None:
    for name in sorted(sent.settings.keys() | recorded.settings.keys()):
        if (value := sent.settings.get(name)) != (original := recorded.settings.get(name)):
            return Difference(name, f"was {_quoted(original)[:80]}, is {_quoted(value)[:80]}")
    before, after = _breakpoints(recorded), _breakpoints(sent)
    for location in [*before, *after]:
        if before.get(location) != after.get(location):
            was, now = (lifetimes.get(location, "none") for lifetimes in (before, after))
            return Difference(location, f"its cache_control was {was}, is {now}")
    return None


def _breakpoints(outline: Outline) -> dict[str, str]:
    """A message's blocks are counted from its end, as the CLI's reminders before them come and go."""
    found = {}
    for (section, number, index), breakpoint in outline.breakpoints.items():
        blocks = outline.items[section][number].value["content"] if section == "messages" else [None]
        inside = f".content[{index}]" if index < len(blocks) - 1 else ""
        found[f"{section}[{number}]{inside}"] = _lifetime(breakpoint)
    return found


def _lifetime(breakpoint: dict[str, Any]) -> str:
    return str(breakpoint.get("ttl") or "5m")


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
