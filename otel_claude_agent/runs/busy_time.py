"""How much time some intervals cover, when they may overlap."""

from __future__ import annotations

_KEPT_INTERVALS = 4096

Interval = tuple[int, int]
"""A start and an end, in nanoseconds."""


def covered_ns(intervals: list[Interval]) -> int:
    """The time during which at least one of the intervals lasts."""
    return sum([end_ns - start_ns for start_ns, end_ns in _merged(intervals)])


def _merged(intervals: list[Interval]) -> list[Interval]:
    """The same time as intervals that do not touch, in order. One that ends before it starts is empty."""
    merged: list[Interval] = []
    for start_ns, end_ns in sorted(intervals):
        if not merged or start_ns > merged[-1][1]:
            merged.append((start_ns, max(start_ns, end_ns)))
        elif end_ns > merged[-1][1]:
            merged[-1] = merged[-1][0], end_ns
    return merged


class BusyTime:
    """The time that intervals cover together, which are added one by one.

    Unless it is `exact`, memory is bounded: the oldest intervals are added up and forgotten. That loses
    only the gaps between the early children of a step that has thousands.
    """

    def __init__(self, *, exact: bool = False) -> None:
        self._exact = exact
        self._intervals: list[Interval] = []
        self._tidy_at = 2 * _KEPT_INTERVALS
        self._forgotten_ns = 0
        self._forgotten_until = 0

    def add(self, start_ns: int, end_ns: int) -> None:
        if start_ns < self._forgotten_until <= end_ns:
            start_ns = self._forgotten_until
        self._intervals.append((start_ns, end_ns))
        if len(self._intervals) >= self._tidy_at:
            self._tidy()

    def total_ns(self) -> int:
        return self._forgotten_ns + covered_ns(self._intervals)

    def merge(self, other: BusyTime) -> None:
        self._forgotten_ns += other._forgotten_ns
        for interval in tuple(other._intervals):
            self.add(*interval)

    def _tidy(self) -> None:
        merged = _merged(self._intervals)
        if not self._exact and len(merged) > _KEPT_INTERVALS:
            old, merged = merged[:-_KEPT_INTERVALS], merged[-_KEPT_INTERVALS:]
            self._forgotten_ns += covered_ns(old)
            self._forgotten_until = old[-1][1]
        self._intervals = merged
        self._tidy_at = 2 * max(len(merged), _KEPT_INTERVALS)
