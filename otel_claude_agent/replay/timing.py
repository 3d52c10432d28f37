"""The tape's clock and the order of its calls, both of which a replay keeps though it runs faster."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.replay.matching import TapedCall
from otel_claude_agent.replay.recording import Recording

_FIRST_PATIENCE_SECONDS = 3.0
_LEAST_PATIENCE_SECONDS = 0.01
_LONGEST_TOOL_SECONDS = 30


class TapeClock:
    """How far the tape's clock is ahead, by which the cache judge knows that a cache entry had expired."""

    def __init__(self) -> None:
        self._offset_ns = 0
        self._start_ns: int | None = None

    def offset_ns_at(self, recording: Recording) -> int:
        now_ns, on_tape_ns = round(monotonic() * 1e9), recording.started_ms * 1_000_000
        self._start_ns = self._start_ns or now_ns - on_tape_ns
        self._offset_ns = max(self._offset_ns, on_tape_ns - (now_ns - self._start_ns))
        return self._offset_ns


class CallOrder:
    """Keeps calls that run at once in the order that they had on the tape. Use it with `lock` held.

    An agent's next request depends on which subagent ended first, and a bill on which call wrote the cache.
    """

    def __init__(self, taped_calls: Sequence[TapedCall], lock: threading.Condition) -> None:
        self._taped_calls, self._lock = taped_calls, lock
        self._awaited = dict.fromkeys(taped_calls)
        self._patience = 1.0
        self._has_overlaps = any(
            later.recording.started_ms < earlier.recording.ended_ms
            for earlier, later in itertools.pairwise(taped_calls)
        )

    def wait_for_turn(self, taped: TapedCall, *, is_billed_afresh: bool) -> None:
        """Wait for the calls ahead. The program may no longer make one, so a vain wait halves the next."""
        if not (taped.recording.by_agent or (is_billed_afresh and self._has_overlaps)):
            return
        while ahead := [other for other in self._awaited if _precedes(other.recording, taped.recording)]:
            seconds = (_FIRST_PATIENCE_SECONDS + self._pause_before(ahead[0])) * self._patience
            if not self._lock.wait(max(seconds, _LEAST_PATIENCE_SECONDS)):
                self._patience /= 2
                # One that is here already is only waiting too.
                for other in [other for other in ahead if not other.is_used] or ahead:
                    self.done(other)

    def done(self, taped: TapedCall) -> None:
        self._awaited.pop(taped, None)
        self._lock.notify_all()

    def _pause_before(self, taped: TapedCall) -> float:
        """The seconds before a call in which no call ended. Tools ran then, and they run again now."""
        started_ms = taped.recording.started_ms
        ends = (
            other.recording.ended_ms for other in self._taped_calls if other.recording.ended_ms <= started_ms
        )
        return min((started_ms - max(ends, default=0)) / 1000, _LONGEST_TOOL_SECONDS)


def _precedes(one: Recording, other: Recording) -> bool:
    """Whether `one` has to be answered first.

    A call that began after the other's first block need not: it may come from a tool that this asked for.
    """
    if one.by_agent != other.by_agent:
        return False
    could_be_read = one.answered_ms <= other.started_ms and one.started_ms < other.started_ms
    return could_be_read or (one.ended_ms < other.ended_ms and one.started_ms < other.answered_ms)
