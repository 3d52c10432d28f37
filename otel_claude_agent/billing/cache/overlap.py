"""How much two byte strings have in common, in time that grows no faster than their length."""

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
