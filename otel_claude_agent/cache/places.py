"""Where a marker stands, in terms that hold from call to call and that a person can act on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from otel_claude_agent.cache.prompt import MESSAGES, SECTION_NAMES, SYSTEM, Marker, Prefix, Prompt
from otel_claude_agent.cache.rules import MAX_MARKERS, ONE_HOUR_NS

FIXED = "at an index"
FROM_END = "counted from the end"
LAST_REQUEST = "where the request before ended"
LAST_REPLY = "where the model's latest reply ends"
SPLIT = "on the shared part of a block that is split in two"


class Place(NamedTuple):
    section: int
    rule: str
    first: int = 0
    second: int = 0

    def find(self, prompt: Prompt) -> Prefix | None:
        last = prompt.sections[self.section]
        if self.rule == FROM_END:
            prefix = last.first(max(last.count - self.first, 0))
        elif self.rule == LAST_REQUEST:
            return last.asked if last.asked and last.asked.count else None
        elif self.rule == LAST_REPLY:
            return last.reply
        else:
            prefix = last.up_to(self.first, self.second)
            if self.section == MESSAGES and (prefix.message, prefix.index) != self[2:]:
                return None
            if self.rule == SPLIT and (prefix.before.message, prefix.before.index) == self[2:]:
                prefix = prefix.before
        return prefix if prefix.count else None

    def __str__(self) -> str:
        if self.rule == LAST_REQUEST:
            return "the block before the model's latest reply"
        if self.rule == LAST_REPLY:
            return "the last block of the model's latest reply"
        if self.rule == FROM_END:
            whole = ("tool", "block of the system prompt", "block of the messages")[self.section]
            return f"the last {whole}" + (f" but {self.first}" if self.first else "")
        place = f"{SECTION_NAMES[self.section]}[{self.first}]"
        return f"{place}.content[{self.second}]" if self.section == MESSAGES else place


def fixed_place(section: int, prefix: Prefix) -> Place:
    return Place(section, FIXED, prefix.message, prefix.index)


def places_of_markers(prompts: Iterable[Prompt]) -> list[dict[Place, int]]:
    """For each prompt, its markers' places and lifetimes. Each has the name that fits most markers."""
    named = [
        [(_names(prompt, marker), marker.lifetime_ns) for marker in prompt.markers] for prompt in prompts
    ]
    votes = Counter(place for markers in named for names, _ in markers for place in names)
    return [{max(names, key=votes.__getitem__): ns for names, ns in markers} for markers in named]


def _names(prompt: Prompt, marker: Marker) -> list[Place]:
    section, prefix, _ = marker
    last = prompt.sections[section]
    from_end = Place(section, FROM_END, last.count - prefix.count)
    if prefix is last and section != SYSTEM:
        return [from_end]
    names = [fixed_place(section, prefix), from_end]
    rule = LAST_REQUEST if prefix is last.asked else LAST_REPLY if prefix is last.reply else None
    return [*names, Place(section, rule)] if rule else names


def place_markers(prompt: Prompt, lifetimes: Mapping[Place, int]) -> list[Marker]:
    """Markers that the API accepts: four at most, and none of an hour after one of 5 minutes."""
    found: dict[tuple[int, int], Marker] = {}
    for place, lifetime_ns in lifetimes.items():
        if (prefix := place.find(prompt)) is not None and len(found) < MAX_MARKERS:
            key = place.section, prefix.count
            if lifetime_ns == ONE_HOUR_NS or key not in found:
                found[key] = Marker(place.section, prefix, lifetime_ns)
    markers = [found[key] for key in sorted(found)]
    for index in range(len(markers) - 2, -1, -1):
        if markers[index].lifetime_ns < markers[index + 1].lifetime_ns:
            markers[index] = Marker(*markers[index][:2], ONE_HOUR_NS)
    return markers
