"""`run --record` and `run --replay`. The delivery process has the tape, and `run` waits to hear how it went.

They talk through a pipe, in two lines of JSON: one before the program starts, and one after it has ended.
"""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.replay import Outcome

SUCCEEDED = "succeeded"
"""The fact that `run` notes when the program has ended with the status 0."""
_BODIES = "agent-bodies"


class Tape(NamedTuple):
    path: str
    is_replayed: bool


class TapeWatch:
    """The end that `run` has."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.replay_url: str | None = None
        reading, self.descriptor = os.pipe()
        self._pipe = os.fdopen(reading, "rb")

    def wait_until_ready(self, folder: str) -> dict[str, str]:
        """The variables that the program needs. Call it once the delivery process has `descriptor`."""
        from otel_claude_agent.replay import agent_bodies, redirect

        os.close(self.descriptor)
        ready = json.loads(self._pipe.readline() or '{"error": "the delivery process did not start"}')
        if "error" in ready:
            raise InputError(ready["error"])
        self.replay_url = ready["url"]
        if self.replay_url:
            return redirect.environment_for(self.replay_url)
        return agent_bodies.environment_for(os.path.join(folder, _BODIES))

    def outcome(self) -> Outcome:
        if line := self._pipe.readline():
            return Outcome(*json.loads(line))
        return Outcome(
            [f"the delivery process ended before it was done with {self.tape.path}"], has_failed=True
        )


class TapeDeck:
    """The delivery process's end. If the tape cannot be used, it tells `run` why and raises `InputError`."""

    def __init__(self, tape: Tape, descriptor: int, folder: str) -> None:
        self._descriptor, self._folder = descriptor, Path(folder)
        self._player = self._maker = None
        try:
            if tape.is_replayed:
                from otel_claude_agent.replay.player import Player

                self._player = Player(Path(tape.path))
            else:
                from otel_claude_agent.replay.tape_maker import TapeMaker

                self._maker = TapeMaker(Path(tape.path), self._folder / _BODIES)
        except InputError as error:
            self._tell({"error": str(error)})
            raise
        self._tell({"url": self._player and self._player.url})

    @guarded
    def take(self, call: bytes) -> None:
        if self._maker:
            self._maker.take(call)

    @guarded
    def conclude(self) -> None:
        try:
            if self._player:
                self._tell(self._player.outcome())
            elif self._maker and not (self._folder / "fact-not-started").exists():
                self._tell(self._maker.save(has_succeeded=(self._folder / f"fact-{SUCCEEDED}").exists()))
        finally:
            os.close(self._descriptor)

    def _tell(self, news: object) -> None:
        with contextlib.suppress(BrokenPipeError), open(self._descriptor, "w", closefd=False) as pipe:
            print(json.dumps(news), file=pipe)
