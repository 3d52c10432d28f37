import itertools
from dataclasses import dataclass
from typing import Any
from unittest import mock

import pytest

from otel_claude_agent import TraceContext
from otel_claude_agent.replay import Outcome
from otel_claude_agent.replay.in_process import recording, replaying
from otel_claude_agent.replay.tape import read_tape, write_tape
from otel_claude_agent.replay.timestamps import Timestamps


@dataclass
class Played:
    result: Any
    trace: TraceContext
    outcome: Outcome

    @property
    def cost(self):
        return self.trace.summary["costUsd"]

    @property
    def said(self):
        return "\n".join(self.outcome.lines)

    def is_like(self, recorded):
        """Every call was served and billed as recorded, and the program saw the same."""
        assert len(self.outcome.lines) == 1, self.said
        assert self.said.endswith("The usage is as recorded")
        assert (self.result, self.cost) == (recorded.result, recorded.cost)
        return True


class Deck:
    """Records an app against the scripted API, and replays it in another folder and HOME with no key."""

    def __init__(self, folder, api, monkeypatch):
        self.tape = folder / "app.tape"
        self._folder, self._api, self._monkeypatch = folder, api, monkeypatch
        self._moves = itertools.count(1)

    def record(self, app):
        self._move()
        with recording(self.tape) as tape, TraceContext().whole_process() as trace:
            return Played(app(), trace, tape.save(has_succeeded=True))

    def replay(self, app):
        self._move()
        reached = len(self._api.requests)
        with self._monkeypatch.context() as patch:
            patch.delenv("ANTHROPIC_API_KEY")
            with replaying(self.tape) as player, TraceContext().whole_process() as trace:
                played = Played(app(), trace, player.outcome())
        assert len(self._api.requests) == reached
        return played

    def live(self, app):
        """With a cold cache."""
        self._move()
        self._api.advance(7200)
        with TraceContext().whole_process() as trace:
            return Played(app(), trace, Outcome([]))

    def set_times(self, *started_ms):
        """Give the recorded calls these times, whatever the load of the machine made them."""
        calls = read_tape(self.tape)
        for call, time_ms in zip(calls, started_ms, strict=True):
            call.started_ms = call.answered_ms = call.ended_ms = time_ms
        write_tape(self.tape, calls)

    def no_waiting(self):
        """For apps that do not read the clock, and so have no use for the second that a replay lets pass."""
        return mock.patch.object(Timestamps, "hold_after", return_value=0)

    def _move(self):
        number = next(self._moves)
        for name in ("home", "work"):
            (self._folder / f"{name} {'x' * (number % 9)}{number}").mkdir()
        self._monkeypatch.setenv("HOME", str(self._folder / f"home {'x' * (number % 9)}{number}"))
        self._monkeypatch.chdir(self._folder / f"work {'x' * (number % 9)}{number}")


@pytest.fixture
def deck(tmp_path, api, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return Deck(tmp_path, api, monkeypatch)
