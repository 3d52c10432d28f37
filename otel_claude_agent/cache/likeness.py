"""Tells "the same text but for a line" from "another text", with the text or with only its sketch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import eq
from zlib import crc32

from otel_claude_agent.cache.generations import Memory
from otel_claude_agent.cache.prompt import Block

SKETCHED_BYTES = 1000
"""A shorter text has no sketch."""
MOSTLY = 0.7
"""A text that keeps this share of another is that text with a change. Prompts from one template keep less."""

_HALF = 0.5
"""Texts that have less in common than this count as having nothing."""
_MOST_PIECES = 24
"""Of a sketch, from either end. It is part of the saved format."""
_LINE_BYTES = 60
"""Two texts that are not the same are taken to differ in at least a short line."""

# Where both texts are at hand, each piece of the old one is looked for in the new one.
_TEXT_PIECES = 16
"""Enough that a change in two or three places leaves most pieces whole."""
_SMALLEST_TEXT_PIECE = 8
"""A shorter piece would be found by chance."""
_PROBE = 48
"""A piece is searched for by this much of its start, which only saves time."""
_DRIFT = 256
"""How far a piece may have moved beyond the change in length: a few lines that were put in and taken out."""
_GROWTH_BYTES = 100
"""A short text may double and grow by a sentence more. Past that, it only opens some other text."""
_OPENING = 32
"""This much of two texts is compared first, which only saves time."""


def piece_bytes(size_bytes: int) -> int:
    """A power of two, so that texts of nearly the same length are cut alike."""
    return 1 << (size_bytes // _MOST_PIECES).bit_length()


def sketch_of(text: bytes, size_bytes: int) -> Sequence[int]:
    """Hashes of 12 to 24 pieces counted from the start, then of as many counted from the end.

    A change of length shifts the pieces on one side only. A short first line is passed over, since that is
    where a date or a name most often stands.
    """
    step, end = piece_bytes(size_bytes), len(text)
    first = text.find(b"\n", 0, step) + 1
    from_start, from_end = range(first, first + end - step + 1, step), range(end - step, -1, -step)
    return [crc32(text[start : start + step]) for start in (*from_start, *from_end)]


def sketch_keys(block: Block) -> tuple[Hashable, ...]:
    """Two blocks that differ in few places have one of these in common."""
    sketch, half = block.sketch, len(block.sketch) // 2
    if block.size_bytes < SKETCHED_BYTES or block.kind == "tool_use" or not half:
        return ()
    return (block.kind, *sketch[:4]), (block.kind, *sketch[half : half + 4]), (block.kind, *sketch[4:8])


def shared_bytes(old: Block, new: Block) -> int:
    """About how much of `new` is in `old` too, by their sketches."""
    step = piece_bytes(new.size_bytes)
    if old.kind != new.kind or step != piece_bytes(old.size_bytes):
        return 0
    old_half, new_half = len(old.sketch) // 2, len(new.sketch) // 2
    front = list(map(eq, old.sketch[:old_half], new.sketch[:new_half]))
    pieces = sum(front)
    if pieces < len(front):
        back = list(map(eq, old.sketch[old_half:], new.sketch[new_half:]))
        pieces = max(pieces, sum(back), front.index(False) + [*back, False].index(False))
    # A change spoils whole pieces, so about one more is the same than matches.
    return min((pieces + 1) * step, min(old.size_bytes, new.size_bytes) - _LINE_BYTES) if pieces > 1 else 0


def share_in_common(old: Block, new: Block) -> float:
    """The share of `new` that is in `old` too, as far as that is known without their text."""
    if old.fingerprint == new.fingerprint:
        return 1.0
    share = shared_bytes(old, new) / new.size_bytes if len(old.sketch) > 1 and len(new.sketch) > 1 else 0.0
    if share < MOSTLY and old.family == new.family:
        # A describer has compared the texts, which shows more than their sketches do.
        told = [each.change.share_kept for each in (new, old) if each.change]
        share = max([share, *told])
    return share if share >= _HALF else 0.0


class Variants:
    """Finds the long blocks that differ in a small part."""

    def __init__(self, memory: Memory) -> None:
        self._originals: dict[Hashable, Block] = memory.new_dict()

    def add(self, block: Block, cache: int) -> None:
        """Sets `original` and `shared_bytes`, if it is a variant of an earlier block in the same cache."""
        keys = [hash((cache, key)) for key in sketch_keys(block)]
        for key in keys:
            first = self._originals.get(key)
            shared = shared_bytes(first, block) if first else 0
            if first and shared >= _HALF * block.size_bytes:
                block.original, block.shared_bytes = first, shared
                first.shared_bytes = first.shared_bytes or shared
                self._originals[key] = first
                return
        for key in keys:
            self._originals[key] = block


def common_prefix(old: bytes | memoryview, new: bytes, start: int = 0) -> int:
    """How many bytes of `old` stand in `new` at `start`."""
    if new.startswith(old, start):
        return len(old)
    view, low, high = memoryview(old), 0, len(old) - 1
    if not new.startswith(view[:_OPENING], start):
        high = min(high, _OPENING - 1)  # Most texts that differ do so at once.
    while low < high:
        middle = (low + high + 1) // 2
        if new.startswith(view[low:middle], start + low):
            low = middle
        else:
            high = middle - 1
    return low


def share_kept(old: Block, new: Block) -> float:
    """The share of `old`'s text that `new` still has near the same place, or 0 if that is less than half."""
    before, after = old.text, new.text
    is_outgrown = len(before) < SKETCHED_BYTES and len(after) > 2 * len(before) + _GROWTH_BYTES
    if old.kind != new.kind or not before or is_outgrown:
        return 0.0
    if (
        len(old.sketch) > 1
        and len(new.sketch) > 1
        and piece_bytes(old.size_bytes) == piece_bytes(new.size_bytes)
    ):
        share = shared_bytes(old, new) / old.size_bytes
        # A system prompt is worth a closer look: its sketch is lost when both of its ends change length.
        if share >= MOSTLY or old.kind != "system":
            return share if share >= _HALF else 0.0
    step = max(_SMALLEST_TEXT_PIECE, -(-len(before) // _TEXT_PIECES))
    growth = len(after) - len(before)
    gone = 0
    for start in range(0, len(before), step):
        piece = before[start : start + step]
        if not _has_piece(after, piece, start, growth):
            gone += len(piece)
            if gone * 2 > len(before):
                return 0.0
    return 1 - gone / len(before)


def _has_piece(text: bytes, piece: bytes, start: int, growth: int) -> bool:
    """It is where it was, or moved by the whole change in length, or by a part of it."""
    if text.startswith(piece, start) or text.startswith(piece, max(0, start + growth)):
        return True
    low, high = max(0, start + min(growth, 0) - _DRIFT), start + _PROBE + max(growth, 0) + _DRIFT
    found = text.find(piece[:_PROBE], low, high)
    return found >= 0 and text.startswith(piece, found)
