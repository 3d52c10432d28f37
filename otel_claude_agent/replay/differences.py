"""Compares a request with its recording: where it first differs, apart from what is incidental."""

from __future__ import annotations

import itertools
import json
import operator
from typing import Any, NamedTuple

from otel_claude_agent.core.wording import first_difference, text_around
from otel_claude_agent.replay.incidental import Renames
from otel_claude_agent.replay.outline import SECTIONS, Item, Outline, Piece

_SHOWN_BEFORE, _SHOWN_AFTER = 16, 40


class Difference(NamedTuple):
    """The first place in which a request differs from its recording."""

    location: str
    """Such as `system[0]` or `messages[2].content[1]`."""
    detail: str


class Differences:
    """Compares the requests of one replay with their recordings, and learns this run's paths and ids."""

    def __init__(self) -> None:
        self.renames = Renames()
        self._compared: set[tuple[Item, Item]] = set()
        self._first_details: dict[int, list[str]] = {}
        """What was first sent in place of a recorded piece, by a hash of it and of all that came before."""
        self._sent_as_recorded: set[Item] = set()
        self._pieces_sent_as_recorded: set[Piece] = set()

    def compare(
        self, sent: Outline, recorded: Outline, *, by_agent: bool
    ) -> tuple[Outline, Difference | None]:
        """The request with the recorded item in place of each that differs only in dates, paths or ids."""
        if by_agent and _is_same_system(sent, recorded) and not self._system_varies(sent, recorded):
            sent = _with_system_of(sent, recorded)
        items, found, prefix = {}, None, 0
        for section in SECTIONS:
            mine, theirs = sent.items[section], recorded.items[section]
            items[section], difference = self._compare_section(section, mine, theirs, prefix, by_agent)
            found = found or difference
            prefix = hash((prefix, *theirs))
        found = found or _other_difference(sent, recorded)
        return Outline(items, sent.breakpoints, sent.settings), found

    def _compare_section(
        self, section: str, mine: list[Item], theirs: list[Item], prefix: int, by_agent: bool
    ) -> tuple[list[Item], Difference | None]:
        kept, found = list(mine), None
        by_essence: dict[int, Item] = {}
        # In a long history, all or nearly all of the messages are the recorded ones.
        end = _end_of_differences(mine, theirs)
        for index, (item, original) in enumerate(itertools.zip_longest(mine[:end], theirs[:end])):
            twin = original
            if item is None or original is None or item.essence != original.essence:
                found = found or _difference(section, index, item, original)
                by_essence = by_essence or {each.essence: each for each in reversed(theirs)}
                twin = item and by_essence.get(item.essence)
            if twin and self._varies(prefix, item, twin, by_agent):
                found = found or Difference(f"{section}[{index}]", "now varies from call to call")
            elif twin:
                kept[index] = twin
            if item and original and item is not original:
                self._learn_names(item, original)
            prefix = hash((prefix, original))
        for item in set(mine[end:]) - self._sent_as_recorded:
            self._sent_as_recorded.add(item)
            self._pieces_sent_as_recorded.update(item.pieces)
        return kept, found

    def _varies(self, prefix: int, item: Item, twin: Item, by_agent: bool) -> bool:
        """Whether a time or an id that stood still on the tape now moves between calls.

        That breaks the cache. It goes by pieces, since calls may share only the start of a message.
        """
        varies = False
        for piece, recorded in zip(item.pieces, twin.pieces, strict=True):
            prefix = hash((prefix, recorded))
            if piece.times or piece.names:
                first = recorded if recorded in self._pieces_sent_as_recorded else piece
                details = self._first_details.setdefault(prefix, _fine_details(first, by_agent))
                varies |= details != _fine_details(piece, by_agent)
        return varies

    def _system_varies(self, sent: Outline, recorded: Outline) -> bool:
        times = [time for item in sent.items["system"] for piece in item.pieces for time in piece.times]
        return self._first_details.setdefault(hash(tuple(recorded.items["system"])), times) != times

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


def _fine_details(piece: Piece, by_agent: bool) -> list[str]:
    """The minute or the day may well turn during a replay, so only a finer time or an id counts.

    An agent's ids are the CLI's own, and tell nothing of the program.
    """
    return [*piece.times, *(() if by_agent else piece.names)]


def _is_same(one: Piece, other: Piece) -> bool:
    return (one.essence, one.call_id) == (other.essence, other.call_id)


def _is_same_system(sent: Outline, recorded: Outline) -> bool:
    """Whether only its blocks differ: the CLI cuts it elsewhere when it has a base URL, as in a replay."""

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
            location += f".content[{(piece or recorded).block}]" if section == "messages" else ""
            return Difference(
                location, _change(recorded.essence if recorded else "", piece.essence if piece else "")
            )
    return Difference(location, "has another role")


def _change(before: str, after: str) -> str:
    index = first_difference(before, after)
    was, now = (text_around(text, index, _SHOWN_BEFORE, _SHOWN_AFTER) for text in (before, after))
    return f"was {_quoted(was)}, is {_quoted(now)}"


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
    """Each one's lifetime, by its place. A last block has no index, as the CLI's reminders come and go."""
    found = {}
    for (section, number, index), breakpoint in outline.breakpoints.items():
        blocks = outline.items[section][number].blocks
        inside = f".content[{index}]" if index < len(blocks) - 1 else ""
        found[f"{section}[{number}]{inside}"] = _lifetime(breakpoint)
    return found


def _lifetime(breakpoint: dict[str, Any]) -> str:
    return str(breakpoint.get("ttl") or "5m")


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
