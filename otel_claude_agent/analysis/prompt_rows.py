"""A prompt's blocks as rows: how each was billed, and whether the request before had it.

All the rows of a long conversation grow with the square of its length. So they are worked out as stretches of
blocks that are alike, which the terminal and the page each spell out for the one call that they show.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import EMPTY, Prefix, location
from otel_claude_agent.cache.rules import ONE_HOUR_NS


class PromptBlock(NamedTuple):
    """One block of a call's prompt, as a row to show."""

    location: str
    kind: str
    """A part's kind, or `tool_use`."""
    name: str | None
    tokens: int
    breakpoint: str | None
    """`5m` or `1h`."""
    billed_as: str
    """`read`, `written` or `fresh`."""
    status: str
    """Against the request before: `same`, `moved`, `changed` or `new`."""


class BlockStretch(NamedTuple):
    """Blocks in a row that were billed alike and have one status. A block with a breakpoint stands alone."""

    section: int
    before: Prefix
    last: Prefix
    """It has the blocks of `last` that `before` lacks."""
    breakpoint: str | None
    billed_as: str
    status: str


def prompt_rows(sent: PromptCall, before: PromptCall | None) -> list[PromptBlock]:
    """A row for each block. Its status is against `before`."""
    return [
        PromptBlock(
            location(stretch.section, prefix),
            prefix.block.kind,
            prefix.block.name,
            round(prefix.block.tokens * sent.scale),
            stretch.breakpoint,
            stretch.billed_as,
            stretch.status,
        )
        for stretch in block_stretches(sent, before)
        for prefix in stretch.last.after(stretch.before.count)
    ]


def block_stretches(sent: PromptCall, before: PromptCall | None) -> Iterator[BlockStretch]:
    """In the order of the prompt. Its time grows with what differs from `before`, not with the whole."""
    for section, last in enumerate(sent.prompt.sections):
        statuses = _statuses(last, before.prompt.sections[section] if before else EMPTY)
        lifetimes = {
            each.prefix.count: "1h" if each.lifetime_ns == ONE_HOUR_NS else "5m"
            for each in sent.prompt.breakpoints
            if each.section == section
        }
        start = EMPTY
        for end in _ends_of_stretches(sent, section, [*statuses, *lifetimes]):
            status = statuses.get(end.count, "same")
            billed_as = _billed_as(sent, section, end)
            yield BlockStretch(section, start, end, lifetimes.get(end.count), billed_as, status)
            start = end


def _statuses(new: Prefix, old: Prefix) -> dict[int, str]:
    """Of each block past the start that the two share, by the number of blocks up to it."""
    shared = new.shared_with(old).count
    old_places = {(each.message, each.index): each.block.fingerprint for each in old.after(shared)}
    old_blocks = set(old_places.values())
    statuses = {}
    for prefix in new.after(shared):
        was = old_places.get((prefix.message, prefix.index))
        if prefix.block.fingerprint in old_blocks:
            statuses[prefix.count] = "same" if was == prefix.block.fingerprint else "moved"
        else:
            statuses[prefix.count] = "new" if was is None else "changed"
    return statuses


def _ends_of_stretches(sent: PromptCall, section: int, counts: list[int]) -> list[Prefix]:
    """A block stands alone if it is at one of these counts, or if a rate ends in it."""
    last = sent.prompt.sections[section]
    alone = [last.first(count) for count in counts]
    for tokens in (sent.read, sent.cached):
        its_section, prefix = sent.prompt.prefix_of(tokens / sent.scale)
        if tokens and its_section == section:
            alone.append(prefix)
    ends = {end.count: end for prefix in alone for end in (prefix.before, prefix)} | {last.count: last}
    return [ends[count] for count in sorted(ends) if count]


def _billed_as(sent: PromptCall, section: int, prefix: Prefix) -> str:
    """A block counts as billed in the way that its middle was."""
    middle = (sent.prompt.tokens_to(section, prefix) - prefix.block.tokens / 2) * sent.scale
    return "read" if middle < sent.read else "written" if middle < sent.cached else "fresh"
