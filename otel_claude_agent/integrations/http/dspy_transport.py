"""DSPy's own HTTP transport, which is written on sockets. All of it is private.

| Private part, in `dspy._vendor.lm15.transports` | Without it |
|---|---|
| `StdlibTransport.stream`, `StdlibAsyncTransport._do_stream` | A warning, and no span |
| A response's `_chunks` and `_release` | A warning, and a span with no usage |
"""

from typing import Any

from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.integrations.wrappers import around_request
from otel_claude_agent.wire.routes import may_call_claude, route_of_url


def apply(patches: Patches) -> None:
    send, send_async = around_request(_begin, _follow)
    lost = "DSPy's calls are not traced"
    patches.wrap(patches.library, "StdlibTransport.stream", send, without_it=lost)
    patches.wrap(patches.library, "StdlibAsyncTransport._do_stream", send_async, without_it=lost)


def _begin(transport: Any, args: Arguments, kwargs: Keywords) -> Any:
    request = args[0] if args else kwargs["request"]
    route = route_of_url(request.url)
    if route is None or request.method != "POST" or not may_call_claude(route, request.body):
        return None
    from otel_claude_agent.integrations.http import calls

    return calls.begin(route, request.url, calls.header_in(request.headers), request.body)


def _follow(exchange: Any, response: Any) -> None:
    from otel_claude_agent.integrations.bodies import TappedIterator

    body = exchange.body_of(response.status, response.header)
    if not (hasattr(response, "_chunks") and hasattr(response, "_release")):
        warn_once("this version of DSPy reads a response in a new way, so its calls have no usage")
        body.closed()
        return
    release = response._release

    def close(*args: Any) -> Any:
        body.closed()
        return release(*args)

    response._chunks, response._release = TappedIterator(response._chunks, body), close
    body.ends_with(response)
