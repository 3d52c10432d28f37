"""Is this the earlier prompt with a change, or another prompt that happens to begin like it?

A shared beginning proves nothing, since unrelated prompts share tools and system prompts. The evidence has to
come from the section that differs, or from a later one.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass

from otel_claude_agent.cache.prompt import (
    FRAMING_BYTES,
    MESSAGES,
    SYSTEM,
    TOOLS,
    Block,
    Prompt,
    load_body,
    read_prompt,
)
from otel_claude_agent.cache.rules import LONG_TOKENS

_MOSTLY = 0.7
_HALF = 0.5
_LONG_BYTES = 4 * LONG_TOKENS
_PARAGRAPH_BYTES = 1000


@dataclass(slots=True)
class _Unread:
    """A block that the earlier call cached and the new call did not read."""

    block: Block
    message: int
    weight: int
    kept: float
    """The share of it that the new call sent again."""


def tokens_lost_to_change(pair: Pair) -> int:
    """What the new call would have read but for the change. 0 if the two prompts are unrelated."""
    missed = min(pair.old_call.cached, pair.new_call.cached) - pair.new_call.read
    if missed <= 0 or _wrote_too_little(pair):
        return 0
    unread = _unread_blocks(pair)
    if not _is_same_prompt(pair, unread):
        return 0
    # A block with a small change would have been read whole.
    reusable = sum(each.weight * (1 if each.kept >= _MOSTLY else each.kept) for each in unread)
    share = reusable / sum(each.weight for each in unread)
    return min(missed, max(1, round((pair.old_call.cached - pair.new_call.read) * share)))


def read_past_shared_part(pair: Pair) -> bool:
    """Then the new call continues one that this process has not seen, such as another worker's."""
    old_call = pair.old_call
    if pair.new_call.read <= old_call.read or old_call.model != pair.new_call.model:
        return False
    # Had so long an entry been within the shared part, the earlier call would have read it or written it.
    if pair.shared == pair.old.marked:
        return pair.new_call.read > old_call.cached
    return sum(end <= pair.shared for end in pair.old.breakpoints) <= (1 if old_call.read else 0)


def _wrote_too_little(pair: Pair) -> bool:
    """Far less than follows the difference, so the read went past it."""
    call, prompt = pair.new_call, pair.new
    text_after = sum(block.weight - FRAMING_BYTES for block in prompt.blocks[pair.shared : prompt.marked])
    return call.cached - call.read < _HALF * call.cached * text_after / prompt.weights[prompt.marked]


def _unread_blocks(pair: Pair) -> list[_Unread]:
    old, new, read = pair.old, pair.new, pair.new_call.read
    start = 0
    if read:
        estimate = bisect_left(old.weights, old.weights[old.marked] * read / pair.old_call.cached)
        start = max([min(estimate, pair.shared), *(end for end in old.breakpoints if end <= pair.shared)])
    sent_again = set(new.blocks[start : new.marked])
    varying_section = max(SYSTEM, old.blocks[pair.shared].section)
    unread = []
    for index in range(start, old.marked):
        block, weight = old.blocks[index], old.weights[index + 1] - old.weights[index]
        kept = 1.0 if block in sent_again else 0.0
        # Under another system prompt, only the very same messages show that it is the same conversation.
        may_vary = index == pair.shared or (weight > _PARAGRAPH_BYTES and block.section <= varying_section)
        if not kept and may_vary and index < new.marked:
            kept = _share_in(block, new.blocks[index])
        unread.append(_Unread(block, old.places[index][0], weight, kept))
    return unread


def _share_in(old: Block, new: Block) -> float:
    if (old.section, old.role) != (new.section, new.role):
        return 0.0
    share = share_kept(old.text, new.text)
    # A few words that open a much longer text say little about it.
    is_outgrown = len(old.text) < _PARAGRAPH_BYTES and len(new.text) > 2 * len(old.text) + 100
    return 0.0 if is_outgrown else share


def _is_same_prompt(pair: Pair, unread: list[_Unread]) -> bool:
    section = min(pair.old.blocks[pair.shared].section, pair.new.blocks[pair.shared].section)
    tools, system, messages = (
        [each for each in unread if section <= each.block.section == part]
        for part in (TOOLS, SYSTEM, MESSAGES)
    )
    if section == MESSAGES:
        return _is_same_conversation(pair, messages)
    # After a part that was read, a short block with a breakpoint of its own is likely one user's own context.
    is_worth_sharing = not pair.new_call.read or _kept(tools + system) >= _LONG_BYTES
    if is_worth_sharing and _share(tools + system) >= _MOSTLY and (not system or _share(system) >= _MOSTLY):
        return True
    is_substantial = _share(tools + system + messages) >= _HALF or _kept(messages) >= _LONG_BYTES
    return is_substantial and _is_same_conversation(pair, messages)


def _is_same_conversation(pair: Pair, messages: list[_Unread]) -> bool:
    if not messages:
        return False
    old, new = pair.old, pair.new
    old_last = messages[-1].message
    new_last = new.places[new.marked - 1][0] if new.blocks[new.marked - 1].section == MESSAGES else 0
    in_last_message = old.blocks[pair.shared].section == MESSAGES and old.places[pair.shared][0] == old_last
    if new_last == 0 or (new_last == old_last and in_last_message):
        # Another question. That is a fault only if a long text before it was written again, and the reply
        # just before it could not have been read in any case.
        written_again = [
            each for each in messages if each.message != old_last - 1 or each.block.role == "user"
        ]
        return _kept(written_again) >= _LONG_BYTES and _share(written_again) >= _MOSTLY

    if in_last_message and messages[-1].kept < _MOSTLY and _kept(messages) < _PARAGRAPH_BYTES:
        return False  # No more than a greeting is the same.
    # Questions can be templates and replies canned, so both sides must match, but for the block that changed.
    for role in ("user", "assistant"):
        matches = [each.kept >= _MOSTLY for each in messages if each.block.role == role]
        changed_here = old.blocks[pair.shared].role == role
        if sum(matches) * 2 < len(matches) - changed_here:
            return False
    new_weight = new.weights[new.marked] - new.weights[min(old.marked - len(messages), new.marked)]
    return _kept(messages) >= _HALF * min(new_weight, sum(each.weight for each in messages))


def _kept(blocks: list[_Unread]) -> float:
    return sum(each.weight * each.kept for each in blocks)


def _share(blocks: list[_Unread]) -> float:
    return _kept(blocks) / sum(each.weight for each in blocks) if blocks else 0.0


@dataclass(slots=True, eq=False)
class CachedCall:
    content: bytes | Prompt | None
    """The body, until a diagnosis needs it parsed."""
    size: int
    model: str
    scope: Hashable
    betas: str | None
    started_ns: int
    answered_ns: int
    read: int
    cached: int
    """The tokens up to the last breakpoint: read or written."""
    opening: int = 0
    """Calls of one conversation have the same value here, and most others do not."""
    has_twin: bool = False
    """Another call cached as many tokens with the same opening, so those two do not identify this one."""

    def prompt(self) -> Prompt | None:
        """None if it cannot be compared, or has no breakpoint."""
        content = self.content
        if isinstance(content, bytes):
            prompt = read_prompt(load_body(content))
            self.content = content = prompt if prompt and prompt.marked else None
            self.size = content.size if content else 0
        return content


@dataclass(slots=True)
class Pair:
    """A call that wrote to the cache, beside an earlier one that it might have read from."""

    old_call: CachedCall
    old: Prompt
    new_call: CachedCall
    new: Prompt
    shared: int
    """How many leading blocks are the same, within what both have marked."""

    @property
    def differs(self) -> bool:
        return self.shared < min(self.old.marked, self.new.marked)

    @property
    def shared_tokens(self) -> float:
        """An estimate, which is exact when all that the new call marked is shared."""
        return self.new_call.cached * self.new.weights[self.shared] / self.new.weights[self.new.marked]


_PIECES = 16
_SMALLEST_PIECE = 8
_PROBE = 48
_DRIFT = 256


def common_prefix(old: bytes | memoryview, new: bytes, start: int = 0) -> int:
    """How many bytes of `old` stand in `new` at `start`."""
    if new.startswith(old, start):
        return len(old)
    view, low, high = memoryview(old), 0, len(old) - 1
    while low < high:
        middle = (low + high + 1) // 2
        if new.startswith(view[low:middle], start + low):
            low = middle
        else:
            high = middle - 1
    return low


def share_kept(old: bytes, new: bytes) -> float:
    """The share of `old` that `new` still has near the same place, or 0 if that is less than half."""
    step = max(_SMALLEST_PIECE, -(-len(old) // _PIECES))
    growth = len(new) - len(old)
    gone = 0
    for start in range(0, len(old), step):
        end = min(start + step, len(old))
        low, high = max(0, start + min(growth, 0) - _DRIFT), end + max(growth, 0) + _DRIFT
        if not _has_piece(new, old[start:end], start, growth, low, high):
            gone += end - start
            if gone * 2 > len(old):
                return 0.0
    return 1 - gone / len(old) if old else 0.0


def _has_piece(new: bytes, piece: bytes, start: int, growth: int, low: int, high: int) -> bool:
    """It is where it was, or moved by the whole change in length, or by a part of it."""
    if new.startswith(piece, start) or new.startswith(piece, max(0, start + growth)):
        return True
    found = new.find(piece[:_PROBE], low, max(0, high - max(0, len(piece) - _PROBE)))
    return found >= 0 and new.startswith(piece, found)
