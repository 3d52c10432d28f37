"""Holds an agent to the policies that are on: a new turn may be refused, and a running one interrupted.

The CLI makes its requests itself, so they can be neither changed nor held back one by one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from otel_claude_agent.control.requests import OutgoingTurn
from otel_claude_agent.control.review import review_of
from otel_claude_agent.core.errors import RequestRefusedError
from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.records import Failure
from otel_claude_agent.integrations.agent_sdk import internals
from otel_claude_agent.integrations.agent_sdk.launch import Launch
from otel_claude_agent.integrations.agent_sdk.turns import Turn, UserPrompt
from otel_claude_agent.spans.writer import span_context_in

AsyncCall = Callable[..., Awaitable[Any]]

writes_in_background: ContextVar[bool] = ContextVar("otel_claude_writes_in_background", default=False)
"""True in the task in which the SDK writes a stream of prompts. It only logs what that task raises."""


class Steering:
    """Asks the policies about the turns of one connection, and does what they decide."""

    def __init__(self, query: Any, launch: Launch) -> None:
        self._query = query
        self._launch = launch
        self._interruption: RequestRefusedError | None = None
        """Why the last turn was interrupted, if it was."""
        self._has_asked_to_interrupt = False
        self._stopped_tasks: set[str] = set()

    def before_send(self, prompt: UserPrompt, turn: Turn | None) -> None:
        """Raises `RequestRefusedError` if the prompt is not to be sent. `turn` is None if it has to wait."""
        self._interruption = None
        review = review_of(prompt.origin) if prompt.origin else None
        if prompt.origin is None or review is None:
            return
        if turn is not None:
            review.before_turn(self._describe(turn))
            return
        above = span_context_in(prompt.origin.context)
        trace_id = f"{above.trace_id:032x}" if above.is_valid else None
        review.before_turn(OutgoingTurn(self._launch.model, self._launch.endpoint, trace_id))

    def after_step(self, turn: Turn, *, is_at_work: bool) -> None:
        """Interrupt the turn and stop its subagents, if a policy refuses to let it go on."""
        review = review_of(turn.run.origin)
        # A main agent that has given its answer is about to end the turn, and would lose that answer.
        main_goes_on = is_at_work and (turn.main.calls.latest is not None or not turn.main.has_answered)
        if review is None or not (main_goes_on or turn.subagents.running):
            return
        try:
            review.during_turn(self._describe(turn))
        except RequestRefusedError as refusal:
            self._interruption, turn.refusal = refusal, Failure.of(refusal)
            self._stop(turn, main_goes_on)

    def after_result(self) -> None:
        """The report of a background task may set the main agent to work again."""
        self._has_asked_to_interrupt = False

    def for_the_program(self, frame: Any) -> Any:
        """The frame to hand on. A CLI that was interrupted exits with an error, and this gives the reason."""
        if self._interruption is not None and fields_of(frame).get("type") == "error":
            return error_frame(self._interruption)
        return frame

    def _stop(self, turn: Turn, main_goes_on: bool) -> None:
        if main_goes_on and not self._has_asked_to_interrupt:
            self._has_asked_to_interrupt = True
            self._request(internals.QUERY_INTERRUPT)
        for subagent in turn.subagents.open:
            task_id = subagent.task_id
            if task_id and subagent.end_ns is None and task_id not in self._stopped_tasks:
                self._stopped_tasks.add(task_id)
                turn.has_stopped_subagents = True
                self._request(internals.QUERY_STOP_TASK, task_id)

    def _request(self, method: internals.Attribute, *arguments: str) -> None:
        """In a task of its own, since the CLI's answer comes through the reader that is calling us."""
        spawn, request = internals.QUERY_SPAWN.of(self._query), method.of(self._query)
        if spawn is not None and request is not None:
            spawn(_unless_ended(request, *arguments))

    def _describe(self, turn: Turn) -> OutgoingTurn:
        model = turn.state.model or self._launch.model
        return OutgoingTurn(model, self._launch.endpoint, turn.run.ancestry.trace_id)


def error_frame(refusal: RequestRefusedError) -> dict[str, Any]:
    """What makes the SDK raise the refusal in the program's loop over the messages."""
    return {"type": "error", "error": str(refusal), "exception": refusal}


async def write_in_background(stream_input: AsyncCall, *args: Any, **kwargs: Any) -> Any:
    writes_in_background.set(True)
    return await stream_input(*args, **kwargs)


async def _unless_ended(request: AsyncCall, *arguments: str) -> None:
    # The task or the CLI may have ended meanwhile, which the SDK reports with a bare `Exception`.
    with contextlib.suppress(Exception):
        await request(*arguments)
