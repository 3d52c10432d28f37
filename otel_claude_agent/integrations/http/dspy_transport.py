"""DSPy's own HTTP transport, which is written on sockets. All of it is private.

| Private part, in `dspy._vendor.lm15.transports` | Without it |
|---|---|
| `StdlibTransport.stream`, `StdlibAsyncTransport._do_stream` | A warning, and calls are not followed |
| `proxy_route_for` in `_sync` and `_async` | Redirected calls go to the program's proxy |
| A response's `_chunks` and `_release` | A warning, and a span with no usage |
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from otel_claude_agent.control.policies import redirect_url
from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.patching import Arguments, Keywords, Patches, Wrapper
from otel_claude_agent.integrations.redirecting import is_for_claude
from otel_claude_agent.integrations.wrappers import around_request
from otel_claude_agent.wire.routes import may_call_claude, route_of_url

if TYPE_CHECKING:
    from otel_claude_agent.integrations.http.calls import HttpExchange


def apply(patches: Patches) -> None:
    send, send_async = around_request(_begin, _follow)
    send, send_async = _redirecting(send), _redirecting(send_async)
    lost = "DSPy's calls are not traced"
    patches.wrap(patches.library, "StdlibTransport.stream", send, without_it=lost)
    patches.wrap(patches.library, "StdlibAsyncTransport._do_stream", send_async, without_it=lost)
    for module in ("_sync", "_async"):
        patches.wrap(f"{patches.library}.{module}", "proxy_route_for", _proxy_for)


def _redirecting(send: Wrapper) -> Wrapper:
    """The same wrapper, whose request gets the redirect's URL at the last moment if one is on."""

    def wrapper(wrapped: Any, transport: Any, args: Arguments, kwargs: Keywords) -> Any:
        url = redirect_url()
        if url is None:
            return send(wrapped, transport, args, kwargs)

        def send_redirected(request: Any) -> Any:
            if is_for_claude(route_of_url(request.url), request.body):
                request = dataclasses.replace(request, url=url + urlsplit(request.url).path)
            return wrapped(request)

        return send(send_redirected, transport, args, kwargs)

    return wrapper


def _proxy_for(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    url = redirect_url()
    is_redirected = url is not None and url == f"http://{args[0].host}:{args[0].port}"
    return None if is_redirected else wrapped(*args, **kwargs)


def _begin(transport: Any, args: Arguments, kwargs: Keywords) -> HttpExchange | None:
    request = args[0] if args else kwargs["request"]
    route = route_of_url(request.url)
    if route is None or request.method != "POST" or not may_call_claude(route, request.body):
        return None
    from otel_claude_agent.integrations.http import calls

    return calls.begin(calls.HttpExchange, route, request.url, calls.header_in(request.headers), request.body)


def _follow(exchange: HttpExchange, response: Any) -> None:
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
