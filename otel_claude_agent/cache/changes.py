"""Finds the earlier block whose place a new one takes. This needs the text, so the describer does it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from otel_claude_agent.cache.conversations import OPENING_BLOCKS
from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.likeness import MOSTLY, common_prefix, share_kept
from otel_claude_agent.cache.prompt import MESSAGES, Block, Prefix

_END_BYTES = 32
"""A row is found again by this much of either end of a text: a time or an id seldom stands at both."""


class Replacement(NamedTuple):
    """A new block, and the one that an earlier request had in its place."""

    earlier: Block
    block: Block
    share_kept: float

    @property
    def offset(self) -> int:
        """The index of the first character that differs."""
        text = self.earlier.text
        # The first byte that differs may be in the middle of a character.
        return len(text[: common_prefix(text, self.block.text)].decode(errors="ignore"))


class RecentRows:
    """The latest sections of prompts, each under the keys by which an edited copy of it can find it."""

    def __init__(self, budget_bytes: int) -> None:
        self._rows: Generations[Prefix] = Generations(budget_bytes)

    def spend(self, new_bytes: int) -> None:
        self._rows.spend(new_bytes)

    def add(self, section: int, row: Prefix, known: Prefix) -> Replacement | None:
        """`known` is the part of the row that was sent before. Returns what the next block replaces."""
        if row.reply is None:
            keys = _opening_keys(section, row)
            found = self._replaced(section, row, known, iter(keys))
        else:
            keys = ()
            is_appended = known is row.before_last_reply
            found = None if is_appended else self._replaced(section, row, known, _history_keys(row))
        for key in (*keys, *_ending_keys(row)) if section == MESSAGES else keys:
            self._rows[key] = row
        return found

    def _replaced(
        self, section: int, row: Prefix, known: Prefix, keys: Iterator[Hashable]
    ) -> Replacement | None:
        """Of the rows under these keys, the first with a like block in that place, or else with any."""
        block, unlike = row.first(known.count + 1).block, None
        # Most first messages are simply new. Their sketches tell the judge of the few that are not.
        is_compared = section != MESSAGES or row.reply is not None
        for key in keys:
            other = self._rows.get(key)
            if other is None or other.count <= known.count:
                continue
            place = other.first(known.count + 1)
            earlier = place.block
            if place.before.id != known.id or earlier.text == block.text:
                continue
            if not is_compared:
                return Replacement(earlier, block, 0.0)
            share = share_kept(earlier, block) or share_kept(block, earlier)
            if share >= MOSTLY:
                return Replacement(earlier, block, share)
            unlike = unlike or Replacement(earlier, block, share)
        return unlike


def _opening_keys(section: int, row: Prefix) -> tuple[Hashable, ...]:
    """Both ends of the longest of its first blocks, and then the section alone."""
    prefix = row.first(OPENING_BLOCKS)
    text = prefix.block.text
    while prefix.count > 1:
        prefix = prefix.before
        text = max(text, prefix.block.text, key=len)
    return (section, text[:_END_BYTES]), (section, text[-_END_BYTES:]), (section,)


def _ending_keys(messages: Prefix) -> tuple[Hashable, ...]:
    """Its last block, and its last reply."""
    if messages.reply is None:
        return (messages.block.fingerprint,)
    return messages.block.fingerprint, messages.reply.id


def _history_keys(messages: Prefix) -> Iterator[Hashable]:
    """The keys of the turn before, then of another try at this turn, then of the first turn."""
    if messages.before_last_reply is not None:
        yield from _ending_keys(messages.before_last_reply)
    yield from _ending_keys(messages)
    yield from _opening_keys(MESSAGES, messages)
