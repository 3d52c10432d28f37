"""`run --record` and `run --replay`. The delivery process has the tape, and `run` waits to hear how it went.

They talk through a pipe, in two lines of JSON: one before the program starts, and one after it has ended.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.launch.folder import NOT_STARTED, SUCCEEDED
from otel_claude_agent.launch.orders import TapeOption
from otel_claude_agent.replay import Outcome
from otel_claude_agent.spans.gaps import Gap

CALLS_WERE_LOST = "some calls were lost on their way to the tape, so the recording has failed"
_BODIES = "agent-bodies"


class TapeWatch:
    """`run`'s end of the pipe."""

    def __init__(self, tape: TapeOption) -> None:
        self.tape = tape
        self.replay_url: str | None = None
        reading, self.descriptor = os.pipe()
        self._pipe = os.fdopen(reading, "rb")

    def wait_until_ready(self, folder: str) -> dict[str, str]:
        """The variables that the program needs. Call it once only the delivery process has `descriptor`."""
        from otel_claude_agent.replay import agent_bodies, redirect

        ready = json.loads(self._pipe.readline() or '{"error": "the delivery process did not start"}')
        if "error" in ready:
            raise InputError(ready["error"])
        self.replay_url = ready["url"]
        if self.replay_url:
            return redirect.environment_for(self.replay_url)
        return agent_bodies.environment_for(os.path.join(folder, _BODIES))

    def outcome(self, *, has_finished: bool) -> Outcome:
        if has_finished and (line := self._pipe.readline()):
            return Outcome(*json.loads(line))
        return Outcome(
            [f"the delivery process ended before it was done with {self.tape.path}"], has_failed=True
        )


class TapeDeck:
    """Records or plays the tape. If the tape cannot be used, it tells `run` why and raises `InputError`."""

    def __init__(self, tape: TapeOption, descriptor: int, folder: str) -> None:
        self._descriptor = descriptor
        self._outcome: Outcome | None = None
        self._player = self._maker = None
        try:
            if tape.is_replayed:
                from otel_claude_agent.replay.player import Player

                self._player = Player(Path(tape.path))
            else:
                from otel_claude_agent.replay.tape_maker import TapeMaker

                self._maker = TapeMaker(Path(tape.path), Path(folder, _BODIES))
        except InputError as error:
            self._tell({"error": str(error)})
            raise
        self._tell({"url": self._player and self._player.url})

    def take(self, call: bytes) -> None:
        if self._maker:
            self._maker.take(call)

    @guarded
    def conclude(self, facts: Collection[str], *, has_lost_calls: bool) -> Sequence[Gap]:
        """Finish the tape. Returns the reasons why a replay's totals cannot be judged."""
        if self._player:
            self._outcome = self._player.outcome()
        elif self._maker and NOT_STARTED not in facts:
            outcome = self._maker.save(has_succeeded=SUCCEEDED in facts and not has_lost_calls)
            if has_lost_calls:
                outcome = outcome._replace(lines=[CALLS_WERE_LOST, *outcome.lines], has_failed=True)
            self._outcome = outcome
        return self._outcome.gaps if self._outcome else ()

    def tell_outcome(self) -> None:
        """Call it after the request to finish has been answered, since `run` reads only then."""
        if self._outcome:
            self._tell([self._outcome.lines, self._outcome.has_failed])
        os.close(self._descriptor)

    def _tell(self, news: object) -> None:
        with contextlib.suppress(BrokenPipeError), open(self._descriptor, "w", closefd=False) as pipe:
            print(json.dumps(news), file=pipe)
