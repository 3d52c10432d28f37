"""Finds the stretch of time in which most of something happened."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

MINUTE_NS = 60 * 10**9


class Stretch(NamedTuple):
    """The busiest stretch: its total, and the times of the first and the last thing that happened in it."""

    total: float
    first_ns: int
    last_ns: int


class Windows:
    """Every window of one length that starts when something happened. It is not tied to the clock."""

    def __init__(self, times_ns: Sequence[int], length_ns: int) -> None:
        """`times_ns` are in order, and there is at least one."""
        self._times_ns = times_ns
        self._ends = [bisect_left(times_ns, time_ns + length_ns) for time_ns in times_ns]

    def busiest(self, amounts: Sequence[float] | None = None) -> Stretch:
        """`amounts` has one for each time. Without it, each counts as 1."""
        sums = range(len(self._ends) + 1) if amounts is None else list(accumulate(amounts, initial=0))
        totals = [sums[end] - before for end, before in zip(self._ends, sums, strict=False)]
        start = totals.index(max(totals))
        return Stretch(totals[start], self._times_ns[start], self._times_ns[self._ends[start] - 1])
