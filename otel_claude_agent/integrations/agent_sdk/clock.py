"""When things happened. A frame can be read long after it was written, so the CLI's own stamp wins."""

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.wire.transcripts import LATE_NS, stamp_of


class FrameClock:
    """Gives each frame of one connection the time at which the CLI wrote it."""

    def __init__(self, *, shared_with_cli: bool) -> None:
        self._shared = shared_with_cli
        self._latest = 0
        self._lag = 0
        """How late the last stamped frame was read. One without a stamp is taken to be as late."""

    def now(self) -> int:
        """The time of something that this process does."""
        self._latest, self._lag = time_ns(), 0
        return self._latest

    def unstamped(self) -> int:
        """The time of a frame that has none of its own, such as a stream event."""
        return time_ns() - (self._lag if self._lag > LATE_NS else 0)

    def time_of(self, frame: Mapping[str, Any]) -> int:
        stamp = stamp_of(frame) if self._shared else None
        if stamp is None:
            return self.unstamped()
        now = time_ns()
        stamp = min(stamp, now)
        self._latest = max(self._latest, stamp)
        self._lag = now - self._latest
        return stamp
