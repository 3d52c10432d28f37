"""Redirects httpx and httpx2, and so most clients of Claude, whatever their proxy or transport.

| Private part | Without it |
|---|---|
| `Client._transport_for_url`, `AsyncClient._transport_for_url` | A warning, and calls are not redirected |
"""

from __future__ import annotations

import ssl
import sys
from typing import Any

from otel_claude_agent.control.policies import redirect_url
from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.integrations.redirecting import (
    DISCONNECTED,
    NO_ANSWER_HEADER,
    NOT_REDIRECTED,
    is_for_claude,
)
from otel_claude_agent.wire.routes import route_of

# Loopback needs no TLS, and a transport without this would load the certificates each time.
_UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def apply(patches: Patches) -> None:
    httpx = sys.modules[patches.library]

    def transport_for(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        usual, url = wrapped(*args, **kwargs), redirect_url()
        return _SwitchingTransport(httpx, httpx.URL(url), usual) if url else usual

    for client in ("Client", "AsyncClient"):
        patches.wrap(
            patches.library, f"{client}._transport_for_url", transport_for, without_it=NOT_REDIRECTED
        )


class _SwitchingTransport:
    """A transport for one request. It keeps no connection, as the next may be in another loop or process."""

    def __init__(self, httpx: Any, target: Any, usual: Any) -> None:
        self._httpx, self._target, self._usual = httpx, target, usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def handle_request(self, request: Any) -> Any:
        if route_of(request.url.path):
            request.read()
        if not _is_redirected(request):
            return self._usual.handle_request(request)
        with self._httpx.HTTPTransport(verify=_UNUSED_TLS) as transport:
            response = transport.handle_request(self._redirected(request, request.read()))
            return self._unread(response, response.read())

    async def handle_async_request(self, request: Any) -> Any:
        if route_of(request.url.path):
            await request.aread()
        if not _is_redirected(request):
            return await self._usual.handle_async_request(request)
        async with self._httpx.AsyncHTTPTransport(verify=_UNUSED_TLS) as transport:
            response = await transport.handle_async_request(self._redirected(request, await request.aread()))
            return self._unread(response, await response.aread())

    def _redirected(self, request: Any, content: bytes) -> Any:
        headers = {name: request.headers[name] for name in ("anthropic-beta",) if name in request.headers}
        # The replay may hold a call back for its turn, so the client's timeout does not apply.
        return self._httpx.Request(
            "POST", self._target.copy_with(raw_path=request.url.raw_path), headers=headers, content=content
        )

    def _unread(self, response: Any, content: bytes) -> Any:
        if kind := response.headers.get(NO_ANSWER_HEADER):
            error = self._httpx.ConnectError if kind == DISCONNECTED else self._httpx.ReadTimeout
            raise error("This call got no answer when it was recorded.")
        stream = self._httpx.ByteStream(content)
        return self._httpx.Response(response.status_code, headers=response.headers, stream=stream)


def _is_redirected(request: Any) -> bool:
    """Every request of Anthropic's SDK is, whatever it asks for. Other models keep their own endpoints."""
    if "anthropic-version" in request.headers or request.headers.get("user-agent", "").startswith(
        ("Anthropic", "AsyncAnthropic")
    ):
        return True
    route = route_of(request.url.path) if request.method == "POST" else None
    return route is not None and is_for_claude(route, request.content)
