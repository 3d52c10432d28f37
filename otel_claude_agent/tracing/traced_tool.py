"""`@traced_tool`: an `execute_tool` span around any function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import TracebackType
from typing import Any, TypeVar, cast, overload

from opentelemetry import context as otel_context

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.tracing import awaited_tools
from otel_claude_agent.tracing.generators import StepBlock, is_generator, wrap_generator
from otel_claude_agent.tracing.operations import ToolCall, reported_failure
from otel_claude_agent.tracing.origin import here, suppressed

F = TypeVar("F", bound=Callable[..., Any])


class RunningTool:
    """Keeps a tool's span current for a block, and ends it with the block's `result` or exception."""

    __slots__ = ("_call", "_error_type", "_token", "failed", "result")

    def __init__(self, call: ToolCall | None, error_type: str | None = None) -> None:
        self._call = call
        self._error_type = error_type
        self.result: Any = None
        self.failed = False
        """Set when `result` is the tool's own report of an error."""

    def __enter__(self) -> RunningTool:
        if self._call:
            self._token = otel_context.attach(self._call.context())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._call:
            # A coroutine that is collected gets this in some other context, where the token means nothing.
            if not isinstance(error, GeneratorExit):
                otel_context.detach(self._token)
            self._finish(self._call, error)

    @guarded
    def _finish(self, call: ToolCall, error: BaseException | None) -> None:
        failure = Failure.of(error) if error else reported_failure(self.result) if self.failed else None
        if failure and self._error_type and isinstance(error, Exception):
            failure.type = self._error_type
        call.finish(self.result, failure)


@guarded
def _start_function(name: str, arguments: dict[str, Any]) -> ToolCall | None:
    """A span for a function, unless a tool runner or an agent has already opened one for this very call."""
    origin = here()
    if suppressed(origin.context):
        return None
    request = ToolRequest(name, None, arguments)
    if running := awaited_tools.already_running(request, origin):
        running.has_function = True
        return None
    call = awaited_tools.start_tool(request, origin)
    call.has_function = True
    return call


@overload
def traced_tool(function: F, /) -> F: ...
@overload
def traced_tool(*, name: str | None = None) -> Callable[[F], F]: ...
def traced_tool(function: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Give each call of a function or a generator, sync or async, an `execute_tool` span."""
    if function is None:
        return lambda later: _wrap(later, name)
    return _wrap(function, name)


def _wrap(function: F, name: str | None) -> F:
    tool_name = name or getattr(function, "__name__", type(function).__name__)
    try:
        parameters = inspect.signature(function).parameters.values()
        positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    except ValueError:
        positional = []

    def start(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall | None:
        arguments = {
            key: value for key, value in zip(positional, args, strict=False) if key not in ("self", "cls")
        }
        if len(args) > len(positional):
            arguments["args"] = args[len(positional) :]
        return _start_function(tool_name, {**arguments, **kwargs})

    if is_generator(function):
        return cast(F, wrap_generator(function, lambda args, kwargs: _generating(start(args, kwargs))))

    @functools.wraps(function)
    def call_sync(*args: Any, **kwargs: Any) -> Any:
        with RunningTool(start(args, kwargs)) as tool:
            tool.result = function(*args, **kwargs)
            return tool.result

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with RunningTool(start(args, kwargs)) as tool:
            tool.result = await function(*args, **kwargs)
            return tool.result

    return cast(F, call_async if inspect.iscoroutinefunction(function) else call_sync)


@contextmanager
def _generating(call: ToolCall | None) -> Iterator[StepBlock]:
    if call is None:
        yield nullcontext
        return
    inside, failure = call.as_parent(), None

    @contextmanager
    def step() -> Iterator[None]:
        nonlocal inside
        with inside.entered():
            yield
            inside = here()  # A span or a label of the generator's own may last over several items.

    try:
        yield step
    except GeneratorExit:
        raise  # Its reader has had enough, which is no failure.
    except BaseException as error:
        failure = guarded(Failure.of)(error)
        raise
    finally:
        guarded(call.finish)(None, failure)
