"""Keeps calls that run at once in the order that they had on the tape.

An agent's next request depends on which subagent ended first, and a bill on which call wrote the cache.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence

from otel_claude_agent.replay.matching import Take
from otel_claude_agent.replay.recording import Recording

_FIRST_PATIENCE_SECONDS = 3.0
_LEAST_PATIENCE_SECONDS = 0.01
_LONGEST_TOOL_SECONDS = 30


class Order:
    """Use it with `lock` held."""

    def __init__(self, takes: Sequence[Take], lock: threading.Condition) -> None:
        self._takes, self._lock = takes, lock
        self._awaited = dict.fromkeys(takes)
        self._patience = 1.0
        self._has_overlaps = any(
            later.recording.started_ms < earlier.recording.ended_ms
            for earlier, later in itertools.pairwise(takes)
        )

    def wait_for_turn(self, take: Take, *, is_billed_afresh: bool) -> None:
        """The program may no longer make a call, so each wait that fails makes the next one shorter."""
        if not (take.recording.by_agent or (is_billed_afresh and self._has_overlaps)):
            return
        while ahead := [other for other in self._awaited if _precedes(other.recording, take.recording)]:
            seconds = (_FIRST_PATIENCE_SECONDS + self._pause_before(ahead[0])) * self._patience
            if not self._lock.wait(max(seconds, _LEAST_PATIENCE_SECONDS)):
                self._patience /= 2
                # One that is here already is only waiting too.
                for other in [other for other in ahead if not other.is_used] or ahead:
                    self.done(other)

    def done(self, take: Take) -> None:
        self._awaited.pop(take, None)
        self._lock.notify_all()

    def _pause_before(self, take: Take) -> float:
        """Its tools ran then, and they run again now."""
        started_ms = take.recording.started_ms
        ends = (other.recording.ended_ms for other in self._takes if other.recording.ended_ms <= started_ms)
        return min((started_ms - max(ends, default=0)) / 1000, _LONGEST_TOOL_SECONDS)


def _precedes(one: Recording, other: Recording) -> bool:
    """A call that began after the other's first block may come from a tool that the block asked for."""
    if one.by_agent != other.by_agent:
        return False
    could_be_read = one.answered_ms <= other.started_ms and one.started_ms < other.started_ms
    return could_be_read or (one.ended_ms < other.ended_ms and one.started_ms < other.answered_ms)
