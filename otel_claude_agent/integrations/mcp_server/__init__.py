"""One span for each tool call that an MCP server in this process serves, on mcp 1.x and 2.x."""

from collections.abc import Awaitable, Callable
from typing import Any

import wrapt
from opentelemetry import trace

from otel_claude_agent.core.patching import Patches
from otel_claude_agent.genai import hosted_tools
from otel_claude_agent.genai.origin import traced_origin
from otel_claude_agent.integrations.mcp_server import served_call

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
    if (served := served_call.begin(request, request)) is None:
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
    served = served_call.begin(args[1], args[0]) if len(args) > 1 else None
    if served is None:
        return await handle(*args, **kwargs)
    with served:
        return await handle(_Responder(args[0], served), *args[1:], **kwargs)


class _Responder(wrapt.BaseObjectProxy):  # type: ignore[type-arg]
    def __init__(self, responder: Any, served: served_call.ServedCall) -> None:
        super().__init__(responder)
        self._self_served = served

    async def respond(self, response: Any) -> Any:
        # First, as a client may stop the server once it has the answer.
        self._self_served.answer(response)
        return await self.__wrapped__.respond(response)
