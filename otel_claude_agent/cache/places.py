"""Where a breakpoint stands, in terms that hold from call to call and that a person can act on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from otel_claude_agent.cache.prompt import MESSAGES, SECTION_NAMES, SYSTEM, Breakpoint, Prefix, Prompt
from otel_claude_agent.cache.rules import MAX_BREAKPOINTS, ONE_HOUR_NS

FIXED = "at an index"
FROM_END = "counted from the end"
LAST_REQUEST = "where the request before ended"
LAST_REPLY = "where the model's latest reply ends"
SPLIT = "on the shared part of a block that is split in two"


class BreakpointPosition(NamedTuple):
    section: int
    rule: str
    first: int = 0
    second: int = 0

    def find(self, prompt: Prompt) -> Prefix | None:
        last = prompt.sections[self.section]
        if self.rule == FROM_END:
            prefix = last.first(max(last.count - self.first, 0))
        elif self.rule == LAST_REQUEST:
            return last.before_last_reply if last.before_last_reply and last.before_last_reply.count else None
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


def fixed_place(section: int, prefix: Prefix) -> BreakpointPosition:
    return BreakpointPosition(section, FIXED, prefix.message, prefix.index)


def places_of_breakpoints(prompts: Iterable[Prompt]) -> list[dict[BreakpointPosition, int]]:
    """For each prompt, its breakpoints' places and lifetimes. Each has the name that fits most often."""
    named = [
        [(_names(prompt, breakpoint), breakpoint.lifetime_ns) for breakpoint in prompt.breakpoints]
        for prompt in prompts
    ]
    votes = Counter(place for breakpoints in named for names, _ in breakpoints for place in names)
    return [{max(names, key=votes.__getitem__): ns for names, ns in breakpoints} for breakpoints in named]


def _names(prompt: Prompt, breakpoint: Breakpoint) -> list[BreakpointPosition]:
    section, prefix, _ = breakpoint
    last = prompt.sections[section]
    from_end = BreakpointPosition(section, FROM_END, last.count - prefix.count)
    if prefix is last and section != SYSTEM:
        return [from_end]
    names = [fixed_place(section, prefix), from_end]
    rule = LAST_REQUEST if prefix is last.before_last_reply else LAST_REPLY if prefix is last.reply else None
    return [*names, BreakpointPosition(section, rule)] if rule else names


def place_breakpoints(prompt: Prompt, lifetimes: Mapping[BreakpointPosition, int]) -> list[Breakpoint]:
    """Breakpoints that the API accepts: four at most, and none of an hour after one of 5 minutes."""
    found: dict[tuple[int, int], Breakpoint] = {}
    for place, lifetime_ns in lifetimes.items():
        if (prefix := place.find(prompt)) is not None and len(found) < MAX_BREAKPOINTS:
            key = place.section, prefix.count
            if lifetime_ns == ONE_HOUR_NS or key not in found:
                found[key] = Breakpoint(place.section, prefix, lifetime_ns)
    breakpoints = [found[key] for key in sorted(found)]
    for index in range(len(breakpoints) - 2, -1, -1):
        if breakpoints[index].lifetime_ns < breakpoints[index + 1].lifetime_ns:
            breakpoints[index] = Breakpoint(*breakpoints[index][:2], ONE_HOUR_NS)
    return breakpoints
