"""One span for each tool call that an MCP server in this process serves, on mcp 1.x and 2.x.

| Private part | Of | Without it |
|---|---|---|
| `server._otel.OpenTelemetryMiddleware.__call__` | mcp 2.x | The next is tried |
| `Server._handle_request` | mcp 1.x | A warning, and served calls are not traced |
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from types import TracebackType
from typing import Any

import wrapt
from opentelemetry import propagate, trace

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Patches
from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.spans import names
from otel_claude_agent.tracing import hosted_tools
from otel_claude_agent.tracing.awaited_tools import SAME_CALL, likeness
from otel_claude_agent.tracing.operations import ToolCall, reported_failure
from otel_claude_agent.tracing.origin import Origin, traced_origin

AsyncCall = Callable[..., Awaitable[Any]]


def apply(patches: Patches) -> None:
    if not patches.wrap("mcp.server._otel", "OpenTelemetryMiddleware.__call__", _in_place_of_middleware):
        lost = "the tool calls that it serves are not traced"
        patches.wrap("mcp.server.lowlevel.server", "Server._handle_request", _around_handler, without_it=lost)


async def _in_place_of_middleware(middleware: AsyncCall, _: Any, args: Any, kwargs: Any) -> Any:
    """On 2.x. The package's own span would count the call twice, so ours takes its attributes."""
    request, call_next = args if len(args) == 2 else (None, None)
    if call_next is None:
        return await middleware(*args, **kwargs)
    if (served := begin(request, request)) is None:
        return await (call_next(request) if _is_stray_housekeeping() else middleware(*args, **kwargs))
    with served:
        result = await call_next(request)
        served.answer(result)
        return result


def _is_stray_housekeeping() -> bool:
    """An agent's handshake with a server in its own process would make three traces of one span each."""
    has_parent = trace.get_current_span().get_span_context().is_valid
    return hosted_tools.asked_by_agent.get() and not has_parent and traced_origin() is not None


async def _around_handler(handle: AsyncCall, _: Any, args: Any, kwargs: Any) -> Any:
    """On 1.x, where the result is seen only as it is sent."""
    served = begin(args[1], args[0]) if len(args) > 1 else None
    if served is None:
        return await handle(*args, **kwargs)
    with served:
        return await handle(_Responder(args[0], served), *args[1:], **kwargs)


class _Responder(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Stands in for the responder of mcp 1.x, to see the tool's result as it is sent."""

    def __init__(self, responder: Any, served: ServedCall) -> None:
        super().__init__(responder)
        self._self_served = served

    async def respond(self, response: Any) -> Any:
        # First, as a client may stop the server once it has the answer.
        self._self_served.answer(response)
        return await self.__wrapped__.respond(response)


class ServedCall:
    """A tool call being served, whose span is current for a block. `own` is None when the caller ends it."""

    def __init__(self, inside: Origin, own: ToolCall | None) -> None:
        self._inside = inside.entered()
        self._own = own

    def __enter__(self) -> None:
        self._inside.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._inside.__exit__(None, None, None)
        self._end_unanswered(error)

    @guarded
    def answer(self, response: Any) -> None:
        if self._own is None:
            return
        fields = fields_of(response)
        fields = fields_of(fields.get("root", fields))
        content = fields.get("content")
        failure = self._refusal(self._own, fields)
        if fields.get("isError") or fields.get("is_error"):
            failure = reported_failure(content)
        self._own.finish(content, failure)

    @guarded
    def _end_unanswered(self, error: BaseException | None) -> None:
        if self._own is None or not self._own.is_open:
            return
        refusal = self._refusal(self._own, fields_of(getattr(error, "error", None)))
        self._own.finish(None, refusal or (Failure.of(error) if error else Failure("cancelled")))

    @staticmethod
    def _refusal(call: ToolCall, error: Mapping[str, Any]) -> Failure | None:
        """A JSON-RPC error."""
        if type(code := error.get("code")) is not int:
            return None
        call.record.extra[names.RPC_STATUS_CODE] = str(code)
        return Failure(str(code), text_of(error.get("message")))


@guarded
def begin(request: Any, envelope: Any) -> ServedCall | None:
    """None unless it is a tool call, and one to be traced. `envelope` has the request's id."""
    if getattr(request, "method", None) != names.MCP_TOOL_CALL:
        return None
    params = fields_of(request.params)
    meta = fields_of(params.get("_meta") or params.get("meta"))
    call_id = hosted_tools.call_id_in(meta)
    if call_id in hosted_tools.calls:
        agents = hosted_tools.calls[call_id]
        return ServedCall(_mark(agents, envelope).as_parent(), None) if agents else None
    if (origin := traced_origin()) is None:
        return None
    asked = ToolRequest(text_of(params.get("name")) or "unknown", call_id, params.get("arguments"))
    running = origin.operation
    if isinstance(running, ToolCall) and running.is_open and likeness(running.request, asked) == SAME_CALL:
        # A tool of the program's hands its call to a server in memory.
        return ServedCall(_mark(running, envelope).as_parent(), None)
    call = ToolCall(asked, _under_caller(origin, meta), is_served=True)
    return ServedCall(_mark(call, envelope).as_parent(), call)


def _mark(call: ToolCall, envelope: Any) -> ToolCall:
    call.record.extra[names.MCP_METHOD] = names.MCP_TOOL_CALL
    if (request_id := getattr(envelope, "request_id", None)) is not None:
        call.record.extra[names.JSONRPC_REQUEST_ID] = str(request_id)
    if version := text_of(getattr(envelope, "protocol_version", None)):
        call.record.extra[names.MCP_PROTOCOL_VERSION] = version
    return call


def _under_caller(origin: Origin, meta: Mapping[str, Any]) -> Origin:
    remote = propagate.extract({key: value for key, value in meta.items() if isinstance(value, str)})
    has_caller = trace.get_current_span(remote).get_span_context().is_valid
    return Origin(remote, origin.scope, origin.labels) if has_caller else origin
