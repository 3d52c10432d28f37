"""The SDK's tool runners: an `invoke_agent` span for the loop and an `execute_tool` span for each tool."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from types import SimpleNamespace, TracebackType
from typing import Any

from opentelemetry import context as otel_context

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, Keywords
from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.integrations.anthropic_sdk.clients import profile_of
from otel_claude_agent.tracing import awaited_tools
from otel_claude_agent.tracing.operations import TOOL_ERROR, AgentRun, ToolCall
from otel_claude_agent.tracing.origin import is_tracing, traced_origin
from otel_claude_agent.tracing.traced_tool import RunningTool

_DONE = object()
_UNTRACED_CLIENT = SimpleNamespace(_tracer=None)


class _Loop:
    """The runner's span. It is current while the runner works, never while the program holds a message."""

    def __init__(self, runner: Any) -> None:
        self._agent = _start_agent(runner)
        self._context = self._agent and self._agent.context()
        self._last_step_ns = 0
        if self._agent:
            self._agent.on_abandon = self.end

    def __enter__(self) -> None:
        if self._context:
            self._token = otel_context.attach(self._context)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._agent and not isinstance(error, GeneratorExit):
            otel_context.detach(self._token)
            self._last_step_ns = time_ns()
            if error:
                self._agent.finish(Failure.of(error))

    def end(self, failure: Failure | None = None) -> None:
        if self._agent:
            # A runner that is dropped is collected at some later time.
            self._agent.finish(failure, max(self._last_step_ns, self._agent.totals.last_child_end_ns))


def run(wrapped: Any, runner: Any, args: Arguments, kwargs: Keywords) -> Iterator[Any]:
    steps = wrapped(*args, **kwargs)
    loop = _Loop(runner)
    try:
        while True:
            with loop:
                step = next(steps, _DONE)
            if step is _DONE:
                return
            yield step
    finally:
        try:
            steps.close()
        finally:
            loop.end()


async def run_async(wrapped: Any, runner: Any, args: Arguments, kwargs: Keywords) -> AsyncIterator[Any]:
    steps = wrapped(*args, **kwargs)
    loop = _Loop(runner)
    try:
        while True:
            with loop:
                step = await anext(steps, _DONE)
            if step is _DONE:
                return
            yield step
    finally:
        try:
            # The event loop closes the generator of a dropped runner itself, and the two would race.
            if getattr(runner, "_closed", False):
                await steps.aclose()
        finally:
            loop.end()


@guarded
def _start_agent(runner: Any) -> AgentRun | None:
    origin, profile = traced_origin(), profile_of(runner._client)
    if origin is None or profile.opted_out:
        return None
    params = runner._thread.params if hasattr(runner, "_thread") else runner._params
    model = text_of(params.get("model"))
    return AgentRun(origin, model=model, tracer=profile.tracer, conversation_id=profile.conversation_id)


def skip_native_span(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    return None if is_tracing() else wrapped(*args, **kwargs)


class _ToolSpan(RunningTool):
    """Stands in for the SDK's `tool_use_span`. The runner puts the result on the object that it yields."""

    __slots__ = ("_native", "_run")

    def __init__(self, native: Any, call: ToolCall | None) -> None:
        RunningTool.__init__(self, call, TOOL_ERROR)
        self._native = native

    def __enter__(self) -> Any:
        self._run = self._native.__enter__()
        RunningTool.__enter__(self)
        return self._run

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> Any:
        result = fields_of(getattr(self._run, "result", None))
        self.result, self.failed = result.get("content"), bool(result.get("is_error"))
        RunningTool.__exit__(self, kind, error, traceback)
        return self._native.__exit__(kind, error, traceback)


def tool_span(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    if not is_tracing() or not args:
        return wrapped(*args, **kwargs)
    return _ToolSpan(wrapped(_UNTRACED_CLIENT, *args[1:], **kwargs), _start_tool(args, kwargs))


@guarded
def _start_tool(args: Arguments, details: Keywords) -> ToolCall | None:
    client, tool = args
    origin, profile = traced_origin(), profile_of(client)
    if origin is None or profile.opted_out:
        return None
    description = text_of(getattr(tool, "description", None))
    request = ToolRequest(details["tool_name"], details["tool_use_id"], details["input"], description)
    conversation_id = profile.conversation_id or details.get("conversation_id") or details.get("session_id")
    return awaited_tools.start_tool(request, origin, profile.tracer, conversation_id)


# Before 1.14 a runner calls its tools with nothing around them, so the tools themselves are wrapped.


def call_tool(wrapped: Any, tool: Any, args: Arguments, kwargs: Keywords) -> Any:
    with RunningTool(_start_called_tool(tool, args, kwargs), TOOL_ERROR) as running:
        running.result = wrapped(*args, **kwargs)
        return running.result


async def call_tool_async(wrapped: Any, tool: Any, args: Arguments, kwargs: Keywords) -> Any:
    with RunningTool(_start_called_tool(tool, args, kwargs), TOOL_ERROR) as running:
        running.result = await wrapped(*args, **kwargs)
        return running.result


@guarded
def _start_called_tool(tool: Any, args: Arguments, kwargs: Keywords) -> ToolCall | None:
    origin = traced_origin()
    if origin is None:
        return None
    arguments = args[0] if args else kwargs.get("input")
    request = ToolRequest(tool.name, None, arguments, text_of(getattr(tool, "description", None)))
    return (
        None if awaited_tools.already_running(request, origin) else awaited_tools.start_tool(request, origin)
    )
