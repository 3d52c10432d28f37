"""The patches that send each Python client's calls to the replay."""

from __future__ import annotations

import dataclasses
import ssl
import sys
from typing import Any, TypedDict, cast
from urllib.parse import unquote, urlsplit

import msgspec

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.replay.recording import DISCONNECTED
from otel_claude_agent.replay.redirect import NO_ANSWER_HEADER, NOT_REDIRECTED
from otel_claude_agent.wire.framing import parse_json
from otel_claude_agent.wire.routes import (
    Route,
    hides_model,
    is_claude,
    may_call_claude,
    route_of,
    route_of_url,
)

_CLOUDS = ("Bedrock", "BedrockMantle", "Vertex", "AWS", "GoogleCloud")
# Loopback needs no TLS, and a transport without this would load the certificates each time.
_UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def patch_httpx(patches: Patches, url: str) -> None:
    """httpx and httpx2, and so the `anthropic` SDK and most frameworks, whatever their proxy or transport."""
    httpx = sys.modules[patches.library]

    def transport_for(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> _SwitchingTransport:
        return _SwitchingTransport(httpx, httpx.URL(url), wrapped(*args, **kwargs))

    for client in ("Client", "AsyncClient"):
        patches.wrap(
            patches.library, f"{client}._transport_for_url", transport_for, without_it=NOT_REDIRECTED
        )


class _SwitchingTransport:
    """A transport for one request. It keeps no connection, as the next may be in another loop or process."""

    def __init__(self, httpx: Any, replay: Any, usual: Any) -> None:
        self._httpx, self._replay, self._usual = httpx, replay, usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def handle_request(self, request: Any) -> Any:
        if route_of(request.url.path):
            request.read()
        if not _belongs_to_replay(request):
            return self._usual.handle_request(request)
        with self._httpx.HTTPTransport(verify=_UNUSED_TLS) as transport:
            response = transport.handle_request(self._redirected(request, request.read()))
            return self._unread(response, response.read())

    async def handle_async_request(self, request: Any) -> Any:
        if route_of(request.url.path):
            await request.aread()
        if not _belongs_to_replay(request):
            return await self._usual.handle_async_request(request)
        async with self._httpx.AsyncHTTPTransport(verify=_UNUSED_TLS) as transport:
            response = await transport.handle_async_request(self._redirected(request, await request.aread()))
            return self._unread(response, await response.aread())

    def _redirected(self, request: Any, content: bytes) -> Any:
        headers = {name: request.headers[name] for name in ("anthropic-beta",) if name in request.headers}
        # The replay may hold a call back for its turn, so the client's timeout does not apply.
        return self._httpx.Request(
            "POST", self._replay.copy_with(raw_path=request.url.raw_path), headers=headers, content=content
        )

    def _unread(self, response: Any, content: bytes) -> Any:
        if kind := response.headers.get(NO_ANSWER_HEADER):
            error = self._httpx.ConnectError if kind == DISCONNECTED else self._httpx.ReadTimeout
            raise error("This call got no answer when it was recorded.")
        stream = self._httpx.ByteStream(content)
        return self._httpx.Response(response.status_code, headers=response.headers, stream=stream)


def _belongs_to_replay(request: Any) -> bool:
    """Every request of Anthropic's SDK is, whatever it asks for. Other models keep their own endpoints."""
    if "anthropic-version" in request.headers or request.headers.get("user-agent", "").startswith(
        ("Anthropic", "AsyncAnthropic")
    ):
        return True
    route = route_of(request.url.path) if request.method == "POST" else None
    return route is not None and _is_for_claude(route, request.content)


def patch_anthropic(patches: Patches, url: str) -> None:
    """Its clients would look for a key, an AWS signature or a Google token."""
    for prefix, skip in (("", _skip), ("Async", _skip_async)):
        for cloud in ("", "Foundry", *_CLOUDS):
            patches.wrap("anthropic", f"{prefix}Anthropic{cloud}._validate_headers", _skip)
        for cloud in _CLOUDS:
            patches.wrap("anthropic", f"{prefix}Anthropic{cloud}._prepare_request", skip)


def _skip(*_: Any) -> None:
    pass


async def _skip_async(*_: Any) -> None:
    pass


def patch_botocore(patches: Patches, url: str) -> None:
    """botocore and aiobotocore. A request to Claude gets the replay's URL in place of a signature."""

    def sign(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        return None if _redirect_to_replay(url, *args, **kwargs) else wrapped(*args, **kwargs)

    async def sign_async(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        return None if _redirect_to_replay(url, *args, **kwargs) else await wrapped(*args, **kwargs)

    def proxy_for(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        return None if str((*args, *kwargs.values())[0]).startswith(f"{url}/") else wrapped(*args, **kwargs)

    if patches.library.startswith("aio"):
        patches.wrap(patches.library, "AioRequestSigner.sign", sign_async, without_it=NOT_REDIRECTED)
        return
    patches.wrap(patches.library, "RequestSigner.sign", sign, without_it=NOT_REDIRECTED)
    sessions = "botocore.httpsession"
    patches.after_import(
        sessions, lambda: patches.wrap(sessions, "ProxyConfiguration.proxy_url_for", proxy_for)
    )


def _redirect_to_replay(url: str, operation_name: str, request: Any, *_: Any, **__: Any) -> bool:
    """False if it is not for Claude."""
    path = urlsplit(request.url).path
    called = unquote(path).removesuffix("/count-tokens") + "/invoke" * (operation_name == "CountTokens")
    route = route_of(called)
    if not (route and route.is_bedrock and _is_for_claude(route, _aws_body(request))):
        return False
    request.url = url + path
    return True


def _aws_body(request: Any) -> bytes:
    data = request.data
    if hasattr(data, "read"):
        position, content = data.tell(), data.read()
        data.seek(position)
        data = content
    return data.encode() if isinstance(data, str) else bytes(data or b"")


def patch_dspy(patches: Patches, url: str) -> None:
    """DSPy has an HTTP transport of its own."""
    port = urlsplit(url).port

    def send(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        request = args[0] if args else kwargs["request"]
        if _is_for_claude(route_of_url(request.url), request.body):
            request = dataclasses.replace(request, url=url + urlsplit(request.url).path)
        return wrapped(request)

    def proxy_for(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        return None if (args[0].host, args[0].port) == ("127.0.0.1", port) else wrapped(*args, **kwargs)

    for target in ("StdlibTransport.stream", "StdlibAsyncTransport._do_stream"):
        patches.wrap(patches.library, target, send, without_it=NOT_REDIRECTED)
    for module in ("_sync", "_async"):
        patches.wrap(f"{patches.library}.{module}", "proxy_route_for", proxy_for, without_it=NOT_REDIRECTED)


def patch_litellm(patches: Patches, url: str) -> None:
    """Only LiteLLM's Rust extension sends its Messages route."""

    def call_extension(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        hook, call, *rest = args
        if is_claude(str(call.resolved.get("model"))):
            endpoints = {name: url for name in call.kwargs if name == "aws_bedrock_runtime_endpoint"}
            call = dataclasses.replace(call, kwargs={**call.kwargs, **endpoints, "api_base": url})
        return wrapped(hook, call, *rest, **kwargs)

    # Older versions have no extension.
    for target in ("native_call_hook", "native_acall_hook"):
        patches.wrap(patches.library, target, call_extension)


class _Naming(TypedDict, total=False):
    model: Any
    anthropic_version: Any


def _is_for_claude(route: Route | None, content: bytes) -> bool:
    """Behind one of Bedrock's opaque ARNs, only the body tells that the model is Claude."""
    if route is None or not may_call_claude(route, content):
        return False
    if route.model and is_claude(route.model):
        return True
    try:
        # Most of a body is its messages, and this skips them.
        body = msgspec.json.decode(content, type=_Naming)
    except (ValueError, RecursionError):
        body = cast(_Naming, fields_of(parse_json(content)))
    model = route.model or text_of(body.get("model")) or ""
    return is_claude(model) or (hides_model(model) and "anthropic_version" in body)
