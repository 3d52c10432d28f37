"""DSPy's own HTTP transport."""

import dataclasses
from typing import Any
from urllib.parse import urlsplit

from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.replay.redirect import NOT_REDIRECTED
from otel_claude_agent.replay.redirect.calls import is_for_claude
from otel_claude_agent.wire.routes import route_of_url


def apply(patches: Patches, url: str) -> None:
    port = urlsplit(url).port

    def send(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        request = args[0] if args else kwargs["request"]
        if is_for_claude(route_of_url(request.url), request.body):
            request = dataclasses.replace(request, url=url + urlsplit(request.url).path)
        return wrapped(request)

    def proxy_for(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        return None if (args[0].host, args[0].port) == ("127.0.0.1", port) else wrapped(*args, **kwargs)

    for target in ("StdlibTransport.stream", "StdlibAsyncTransport._do_stream"):
        patches.wrap(patches.library, target, send, without_it=NOT_REDIRECTED)
    for module in ("_sync", "_async"):
        patches.wrap(f"{patches.library}.{module}", "proxy_route_for", proxy_for, without_it=NOT_REDIRECTED)
