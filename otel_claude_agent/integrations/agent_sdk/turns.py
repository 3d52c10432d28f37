"""Which turn the CLI's main agent is working on. Its frames do not say which prompt they answer."""

from __future__ import annotations

from collections.abc import Callable

from otel_claude_agent.integrations.agent_sdk.turn import Prompt, Turn


class Turns:
    def __init__(self, new_turn: Callable[[Prompt], Turn | None]) -> None:
        self.open: list[Turn] = []
        self.at_work: Turn | None = None
        """None between turns, and during one that is not traced."""
        self._new_turn = new_turn
        self._is_busy = False
        self._answering: Prompt | None = None
        self._queued: list[Prompt] = []
        self._last = Prompt(None, 0)

    def ask(self, prompt: Prompt) -> None:
        self._queued.append(prompt)
        if len(self._queued) == 1:
            self.begin_queued()

    def withdraw(self, prompt: Prompt) -> Turn | None:
        """Forget a prompt that never reached the CLI. Returns the turn that had been opened for it."""
        if prompt in self._queued:
            self._queued.remove(prompt)
        if prompt is not self._answering:
            return None
        turn, self.at_work, self._answering, self._is_busy = self.at_work, None, None, False
        if turn:
            self.open.remove(turn)
        return turn

    def begin_queued(self) -> None:
        """The CLI makes one turn of all the prompts that have waited."""
        if self._queued and not self._is_busy:
            self._answering = next((each for each in self._queued if each.origin), self._queued[0])
            self._queued.clear()
            self._begin(self._answering)

    def absorb_queued(self, at: int) -> None:
        """Prompts that are waiting when tools finish go into the running turn, with the tools' results."""
        self._queued = [prompt for prompt in self._queued if prompt.asked_ns > at]

    def begin_unasked(self, at: int) -> None:
        """The main agent is at work: if on no prompt, then on the report of some background task."""
        self.begin_queued()
        if self._is_busy:
            return
        if not self.open:
            self._begin(Prompt(self._last.origin, at, None, self._last.conversation_id))
            return
        reported = max(self.open, key=lambda turn: turn.subagents.last_ns)
        reported.main.calls.note_moment(at)
        self.at_work, self._is_busy = reported, True

    def take_finished(self, *, was_unasked: bool) -> list[Turn]:
        """At a result. One that answers no prompt leaves the turn of a prompt at work."""
        if not (was_unasked and self._answering):
            self.at_work, self._answering, self._is_busy = None, None, False
        over = [turn for turn in self.open if turn is not self.at_work and not turn.subagents.running]
        self.open = [turn for turn in self.open if turn not in over]
        return over

    def take_all(self) -> list[Turn]:
        over, self.open = self.open, []
        self.at_work, self._answering, self._is_busy = None, None, False
        self._queued.clear()
        self._last = Prompt(None, 0)
        return over

    def _begin(self, prompt: Prompt) -> None:
        self._last, self._is_busy = prompt, True
        self.at_work = self._new_turn(prompt)
        if self.at_work:
            self.open.append(self.at_work)
