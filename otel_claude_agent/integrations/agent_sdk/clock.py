"""When things happened. A frame can be read long after it was written, so the CLI's own stamp wins."""

from collections.abc import Mapping
from datetime import datetime
from time import time_ns
from typing import Any

MILLISECOND = 1_000_000
LATE_NS = 50 * MILLISECOND


def stamp_of(entry: Mapping[str, Any]) -> int | None:
    stamp = entry.get("timestamp") or entry.get("written_at")
    if type(stamp) is not str:
        return None
    try:
        return round(datetime.fromisoformat(stamp).timestamp() * 1000) * MILLISECOND
    except (ValueError, OverflowError, OSError):
        return None


class Clock:
    def __init__(self, *, shared_with_cli: bool) -> None:
        self._shared = shared_with_cli
        self._latest = 0
        self._lag = 0
        """How late the last stamped frame was read. One without a stamp is taken to be as late."""

    def now(self) -> int:
        """The time of something that this process does."""
        self._latest, self._lag = time_ns(), 0
        return self._latest

    def time_of(self, frame: Mapping[str, Any]) -> int:
        now = time_ns()
        stamp = stamp_of(frame) if self._shared else None
        if stamp is None:
            return now - self._lag if self._lag > LATE_NS else now
        stamp = min(stamp, now)
        self._latest = max(self._latest, stamp)
        self._lag = now - self._latest
        return stamp
