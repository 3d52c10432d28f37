"""httpx and httpx2, at their clients' public `send`. A transport is too low: a program may bring its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.integrations.wrappers import around_request, sdk_exchange
from otel_claude_agent.wire.routes import may_call_claude, route_of

if TYPE_CHECKING:
    from otel_claude_agent.integrations.http.calls import HttpxExchange


def apply(patches: Patches) -> None:
    send, send_async = around_request(_begin, lambda exchange, response: exchange.follow_response(response))
    patches.wrap(patches.library, "Client.send", send, without_it="its calls are not traced")
    patches.wrap(patches.library, "AsyncClient.send", send_async, without_it="its calls are not traced")


def _begin(client: Any, args: Arguments, kwargs: Keywords) -> HttpxExchange | None:
    if (above := sdk_exchange.get()) is not None and above.call.is_open:
        return None
    request: Any = args[0] if args else kwargs.get("request")
    is_post = getattr(request, "method", None) == "POST"
    route = route_of(request.url.raw_path.decode()) if is_post else None
    if route is None:
        return None
    try:
        content = request.content
    except RuntimeError:
        # Its body comes from an iterator, which is the client's alone to read.
        return None
    if not may_call_claude(route, content):
        return None
    from otel_claude_agent.integrations.http import calls

    return calls.begin_httpx(client, request, route)
