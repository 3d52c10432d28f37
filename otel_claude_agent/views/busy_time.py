"""The time during which at least one step ran. Parallel steps count once, and idle time not at all."""

from typing import Any

_KEPT_INTERVALS = 4096


class BusyTime:
    """Unless it is `exact`, memory is bounded: the oldest intervals are added up and forgotten.

    That loses only the gaps between the early children of a step that has thousands.
    """

    def __init__(self, *, exact: bool = False) -> None:
        self._exact = exact
        self._intervals: list[tuple[int, int]] = []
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
        self._tidy()
        return self._forgotten_ns + sum(end - start for start, end in self._intervals)

    def state(self) -> dict[str, Any]:
        self._tidy()
        return {"forgotten_ns": self._forgotten_ns, "intervals": [list(each) for each in self._intervals]}

    def add_state(self, state: dict[str, Any]) -> None:
        self._forgotten_ns += state["forgotten_ns"]
        for start_ns, end_ns in state["intervals"]:
            self.add(start_ns, end_ns)

    def _tidy(self) -> None:
        merged: list[tuple[int, int]] = []
        for interval in sorted(self._intervals):
            if not merged or interval[0] > merged[-1][1]:
                merged.append(interval)
            elif interval[1] > merged[-1][1]:
                merged[-1] = merged[-1][0], interval[1]
        if not self._exact and len(merged) > _KEPT_INTERVALS:
            old, merged = merged[:-_KEPT_INTERVALS], merged[-_KEPT_INTERVALS:]
            self._forgotten_ns += sum(end - start for start, end in old)
            self._forgotten_until = old[-1][1]
        self._intervals = merged
        self._tidy_at = 2 * max(len(merged), _KEPT_INTERVALS)
