"""The places on one connection where its session is told what passes. Nothing that passes is changed."""

from __future__ import annotations

import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.genai.records import Failure
from otel_claude_agent.integrations.agent_sdk import control, internals
from otel_claude_agent.integrations.agent_sdk.launch import read_launch
from otel_claude_agent.integrations.agent_sdk.partial_messages import diversion_of
from otel_claude_agent.integrations.agent_sdk.session import Session
from otel_claude_agent.integrations.agent_sdk.transcripts import POLL_SECONDS

AsyncCall = Callable[..., Awaitable[Any]]


class _QueueTap:
    """The SDK's reader puts each frame here as it arrives, however slowly the program takes them out."""

    def __init__(self, session: Session, queue: Any) -> None:
        self._session = session
        self._queue = queue

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    async def send(self, frame: Any) -> None:
        self._session.on_frame(frame)
        while self._session.awaits_transcript():
            await anyio.sleep(POLL_SECONDS)
        await self._queue.send(frame)


@guarded
def attach(query: Any, *, from_start: bool) -> None:
    queue = internals.QUERY_QUEUE.of(query)
    if queue is None or isinstance(queue, _QueueTap):
        return
    if (transport := internals.QUERY_TRANSPORT.of(query)) is None:
        return
    launch = read_launch(transport)
    session = Session(launch if from_start else launch._replace(is_fresh=False))
    if diversion := diversion_of(transport):
        diversion.sink = session.on_frame
    undo: list[Callable[[], object]] = []
    taps: tuple[tuple[internals.Attribute, Any, Callable[[Any], Any]], ...] = (
        (internals.QUERY_QUEUE, query, lambda queue: _QueueTap(session, queue)),
        (internals.QUERY_CONTROL, query, lambda answer: functools.partial(control.answer, session, answer)),
        (internals.QUERY_CLOSE, query, lambda close: functools.partial(_close, session, close, undo)),
        (internals.TRANSPORT_WRITE, transport, lambda write: functools.partial(_write, session, write)),
    )
    undo += (attribute.replace(owner, wrap) for attribute, owner, wrap in taps)


async def _write(session: Session, write: AsyncCall, data: str) -> Any:
    prompt = session.on_written(data)
    try:
        return await write(data)
    except BaseException as error:
        if prompt:
            session.on_unsent(prompt, error)
        raise


async def _close(session: Session, close: AsyncCall, undo: list[Callable[[], object]]) -> Any:
    cause = sys.exception()
    try:
        return await close()
    finally:
        # Only now: a CLI that is left goes on with its turn, and its transcript has what that cost.
        session.close(Failure.of(cause) if cause and not isinstance(cause, GeneratorExit) else None)
        while undo:
            undo.pop()()
