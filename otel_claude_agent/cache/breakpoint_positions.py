"""Where a breakpoint stands, in terms that hold from call to call and that a person can act on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from otel_claude_agent.cache.prompt import MESSAGES, SECTION_NAMES, SYSTEM, Breakpoint, Prefix, Prompt
from otel_claude_agent.cache.rules import MAX_BREAKPOINTS, ONE_HOUR_NS


class Rule(StrEnum):
    """How a position is found in each prompt."""

    FIXED = "at an index"
    FROM_END = "counted from the end"
    LAST_REQUEST = "where the request before ended"
    LAST_REPLY = "where the model's latest reply ends"
    SPLIT = "on the shared part of a block that is split in two"


class BreakpointPosition(NamedTuple):
    """A rule that finds one block in each prompt, such as "the last block of the messages"."""

    section: int
    rule: Rule
    first: int = 0
    """The index of the message, tool or system block. For `FROM_END`, how many blocks follow it."""
    second: int = 0
    """The index of the block in its message."""

    def find(self, prompt: Prompt) -> Prefix | None:
        """The prefix that it marks in this prompt, if the prompt has one."""
        last = prompt.sections[self.section]
        if self.rule == Rule.FROM_END:
            prefix = last.first(max(last.count - self.first, 0))
        elif self.rule == Rule.LAST_REQUEST:
            return last.before_last_reply if last.before_last_reply and last.before_last_reply.count else None
        elif self.rule == Rule.LAST_REPLY:
            return last.reply
        else:
            prefix = last.up_to(self.first, self.second)
            if self.section == MESSAGES and (prefix.message, prefix.index) != (self.first, self.second):
                return None
            if self.rule == Rule.SPLIT and (prefix.before.message, prefix.before.index) == (
                self.first,
                self.second,
            ):
                prefix = prefix.before
        return prefix if prefix.count else None

    @property
    def location(self) -> str:
        """As in `messages[0].content[1]`, for a position at an index."""
        item = f"{SECTION_NAMES[self.section]}[{self.first}]"
        return f"{item}.content[{self.second}]" if self.section == MESSAGES else item


Lifetimes = dict[BreakpointPosition, int]
"""A prompt's breakpoints, each with its lifetime in nanoseconds."""


def fixed_position(section: int, prefix: Prefix) -> BreakpointPosition:
    return BreakpointPosition(section, Rule.FIXED, prefix.message, prefix.index)


def positions_of_breakpoints(prompts: Iterable[Prompt]) -> list[Lifetimes]:
    """For each prompt, its breakpoints' positions and lifetimes. Each has the name that fits most often."""
    named = [
        [(_names(prompt, breakpoint), breakpoint.lifetime_ns) for breakpoint in prompt.breakpoints]
        for prompt in prompts
    ]
    votes = Counter(position for breakpoints in named for names, _ in breakpoints for position in names)
    return [{max(names, key=votes.__getitem__): ns for names, ns in breakpoints} for breakpoints in named]


def _names(prompt: Prompt, breakpoint: Breakpoint) -> list[BreakpointPosition]:
    """The positions that would find this breakpoint."""
    section, prefix, _ = breakpoint
    last = prompt.sections[section]
    from_end = BreakpointPosition(section, Rule.FROM_END, last.count - prefix.count)
    if prefix is last and section != SYSTEM:
        return [from_end]
    names = [fixed_position(section, prefix), from_end]
    rule = (
        Rule.LAST_REQUEST
        if prefix is last.before_last_reply
        else Rule.LAST_REPLY
        if prefix is last.reply
        else None
    )
    return [*names, BreakpointPosition(section, rule)] if rule else names


def place_breakpoints(prompt: Prompt, lifetimes: Lifetimes) -> list[Breakpoint]:
    """Breakpoints that the API accepts: four at most, and none of an hour after one of 5 minutes."""
    found: dict[tuple[int, int], Breakpoint] = {}
    for position, lifetime_ns in lifetimes.items():
        if (prefix := position.find(prompt)) is not None and len(found) < MAX_BREAKPOINTS:
            key = position.section, prefix.count
            if lifetime_ns == ONE_HOUR_NS or key not in found:
                found[key] = Breakpoint(position.section, prefix, lifetime_ns)
    breakpoints = [found[key] for key in sorted(found)]
    for index in range(len(breakpoints) - 2, -1, -1):
        if breakpoints[index].lifetime_ns < breakpoints[index + 1].lifetime_ns:
            breakpoints[index] = Breakpoint(*breakpoints[index][:2], ONE_HOUR_NS)
    return breakpoints
