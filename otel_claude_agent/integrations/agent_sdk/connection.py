"""The places on one connection where its session is told what passes. Only a policy changes what passes."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import anyio

from otel_claude_agent.control import policies
from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.errors import RequestRefusedError
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.integrations.agent_sdk import internals
from otel_claude_agent.integrations.agent_sdk.launch import is_on, read_launch
from otel_claude_agent.integrations.agent_sdk.session import CliSession
from otel_claude_agent.integrations.agent_sdk.steering import (
    Steering,
    error_frame,
    write_in_background,
    writes_in_background,
)
from otel_claude_agent.spans import names
from otel_claude_agent.tracing import hosted_tools
from otel_claude_agent.tracing.operations import ToolCall
from otel_claude_agent.wire.transcripts import BRIEF_WAIT_NS, POLL_SECONDS

AsyncCall = Callable[..., Awaitable[Any]]

_PARTIAL_MESSAGES_FLAG = "--include-partial-messages"


class _QueueTap:
    """Stands in for the SDK's queue, so that a frame is heard as it arrives, however late it is read."""

    def __init__(self, session: CliSession, steering: Steering, queue: Any) -> None:
        self._session = session
        self._steering = steering
        self._queue = queue

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    async def send(self, frame: Any) -> None:
        self._session.on_frame(frame)
        while self._session.awaits_transcript():
            await anyio.sleep(POLL_SECONDS)
        await self._queue.send(self._steering.for_the_program(frame))


@guarded
def attach(query: Any, *, from_start: bool) -> None:
    queue = internals.QUERY_QUEUE.of(query)
    if queue is None or isinstance(queue, _QueueTap):
        return
    if (transport := internals.QUERY_TRANSPORT.of(query)) is None:
        return
    launch = read_launch(transport)
    steering = Steering(query, launch)
    session = CliSession(launch if from_start else launch._replace(is_fresh=False), steering)
    if diversion := _diversion_of(transport):
        diversion.sink = session.on_frame
    undo: list[Callable[[], object]] = []

    def tap(attribute: internals.Attribute, owner: Any, stand_in: Callable[..., Any], *bound: Any) -> None:
        """`stand_in` is called with `bound`, then the original, then the SDK's own arguments."""
        undo.append(attribute.replace(owner, lambda original: functools.partial(stand_in, *bound, original)))

    undo.append(internals.QUERY_QUEUE.replace(query, lambda queue: _QueueTap(session, steering, queue)))
    tap(internals.QUERY_CONTROL, query, _answer_control_request, session)
    tap(internals.QUERY_CLOSE, query, _close, session, undo)
    tap(internals.TRANSPORT_WRITE, transport, _write, session, queue)
    if policies.active():
        # `query()` would close the CLI's input after the prompt, and an interrupt goes through there.
        tap(internals.QUERY_KEEPS_INPUT_OPEN, query, lambda original: True)
        tap(internals.QUERY_STREAM_INPUT, query, write_in_background)


async def _write(session: CliSession, queue: Any, write: AsyncCall, data: str) -> Any:
    prompt = session.on_written(data)
    try:
        if prompt:
            session.before_send(prompt)
        return await write(data)
    except BaseException as error:
        if prompt:
            session.on_unsent(prompt, error)
        if isinstance(error, RequestRefusedError) and writes_in_background.get():
            await queue.send(error_frame(error))
        raise


async def _close(session: CliSession, undo: list[Callable[[], object]], close: AsyncCall) -> Any:
    cause = sys.exception()
    try:
        return await close()
    finally:
        # Only now: a CLI that is left goes on with its turn, and its transcript has what that cost.
        session.close(Failure.of(cause) if cause and not isinstance(cause, GeneratorExit) else None)
        while undo:
            undo.pop()()


class _Diversion:
    """Stands in for a transport's `read_messages`. What the flag added goes to `sink` alone."""

    def __init__(self, read: Callable[[], AsyncIterator[Any]]) -> None:
        self.read = read
        self.sink: Callable[[Any], object] = lambda frame: None

    def __call__(self) -> _Remainder:
        return _Remainder(self)


class _Remainder:
    """The frames that the program would have got without the flag for partial messages."""

    # Not a generator: the event loop would have one more of them to finalise.
    def __init__(self, diversion: _Diversion) -> None:
        self._diversion = diversion
        self._frames = diversion.read()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._frames, name)

    def __aiter__(self) -> _Remainder:
        return self

    async def __anext__(self) -> Any:
        while True:
            frame = await anext(self._frames)
            kind = frame.get("type") if type(frame) is dict else None
            if kind != "stream_event" and (kind != "system" or frame.get("status") != "requesting"):
                return frame
            self._diversion.sink(frame)


@guarded
def with_partial_messages(transport: Any, command: list[str]) -> list[str] | None:
    """The command with the flag, or None if the program has asked for partial messages itself."""
    if _PARTIAL_MESSAGES_FLAG in command or is_on(
        internals.environment_of(transport), "CLAUDE_CODE_INCLUDE_PARTIAL_MESSAGES"
    ):
        return None
    if _diversion_of(transport) is None:
        internals.TRANSPORT_READ.replace(transport, _Diversion)
    return [*command, _PARTIAL_MESSAGES_FLAG] if _diversion_of(transport) else None


def _diversion_of(transport: Any) -> _Diversion | None:
    read = getattr(transport, internals.TRANSPORT_READ.name, None)
    return read if isinstance(read, _Diversion) else None


async def _answer_control_request(session: CliSession, handle: AsyncCall, frame: Any) -> Any:
    """Each request is answered in a task of its own."""
    hosted_tools.asked_by_agent.set(True)
    request = fields_of(fields_of(frame).get("request"))
    message = fields_of(request.get("message"))
    params = fields_of(message.get("params"))
    if request.get("subtype") == "can_use_tool" and (call_id := text_of(request.get("tool_use_id"))):
        asked = ToolRequest(text_of(request.get("tool_name")) or "unknown", call_id, request.get("input"))
        call = await _find_call(session, asked, text_of(request.get("agent_id")))
        return await (_await_permission(call, handle, frame) if call else handle(frame))
    if message.get("method") == "tools/call" and (call_id := hosted_tools.call_id_in(params.get("_meta"))):
        call = await _find_call(session, _as_the_model_asked(request, params, call_id), None)
        with hosted_tools.running(call_id, call):
            return await handle(frame)
    return await handle(frame)


def _as_the_model_asked(request: Mapping[str, Any], params: Mapping[str, Any], call_id: str) -> ToolRequest:
    name = f"mcp__{request.get('server_name')}__{params.get('name')}"
    return ToolRequest(name, call_id, params.get("arguments"))


async def _find_call(session: CliSession, asked: ToolRequest, agent_id: str | None) -> ToolCall | None:
    """A nested subagent sends no frames. When several could be the caller, only their transcripts tell."""
    deadline_ns = time_ns() + BRIEF_WAIT_NS
    while (call := session.running_tool(asked, agent_id)) is None and session.has_subagents:
        if time_ns() > deadline_ns or not session.transcripts.expected:
            return session.running_tool(asked, agent_id, guess=True)
        await anyio.sleep(POLL_SECONDS)
    return call


async def _await_permission(call: ToolCall, handle: AsyncCall, frame: Any) -> Any:
    began_ns = time_ns()
    guarded(call.add_event)(names.PERMISSION_REQUESTED_EVENT, {})
    try:
        return await handle(frame)
    finally:
        waited = {names.PERMISSION_WAIT_MS: round((time_ns() - began_ns) / 1e6)}
        guarded(call.add_event)(names.PERMISSION_ANSWERED_EVENT, waited)
