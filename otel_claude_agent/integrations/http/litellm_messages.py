"""LiteLLM's Messages route, whose requests its Rust extension sends. Its other routes go through httpx.

The extension shows LiteLLM's logger each request as it goes on the wire. An answer from LiteLLM's own cache
has no request, and so no span. A callback of ours would be public, but the program would see it in its
list, and it is told of a stream only after the end.

| Private part | Without it |
|---|---|
| `messages.dispatch.native_acall_hook`, `native_call_hook` | Nothing: older versions have no extension |
| An answer's `_hidden_params` | No request id and no rate limit |
| `Logging.pre_call` | A warning, and no span |
| `rust_bridge.execution.AsyncStream` | A warning, and a stream has no usage |
"""

from __future__ import annotations

import dataclasses
import json
import weakref
from typing import TYPE_CHECKING, Any

from otel_claude_agent.control.policies import redirect_url
from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.integrations.http.native_call import NativeCall, current_call
from otel_claude_agent.wire.routes import is_claude, may_call_claude, route_of_url

if TYPE_CHECKING:
    from otel_claude_agent.integrations.bodies import Body
    from otel_claude_agent.integrations.routed import RoutedExchange

_LOGGING = "litellm.litellm_core_utils.litellm_logging"
_EXECUTION = "litellm.rust_bridge.execution"


_bodies: weakref.WeakKeyDictionary[Any, Body] = weakref.WeakKeyDictionary()
"""For each of the extension's streams."""


def apply(patches: Patches) -> None:
    if not patches.wrap(patches.library, "native_acall_hook", _call_extension):
        return
    patches.wrap(patches.library, "native_call_hook", _call_extension_sync)
    no_usage = "streams on its Messages route have no usage"
    patches.wrap(_LOGGING, "Logging.pre_call", _note_request, without_it="its Messages route is not traced")
    patches.wrap(_EXECUTION, "AsyncStream.__init__", _note_stream, without_it=no_usage)
    patches.wrap(_EXECUTION, "AsyncStream.__anext__", _read_chunk, without_it=no_usage)
    patches.wrap(_EXECUTION, "AsyncStream.aclose", _note_closed)


def _redirected(args: Arguments) -> Arguments:
    """The arguments of a call into the extension, with the redirect's URL if one is on."""
    url = redirect_url()
    if url is None:
        return args
    hook, call, *rest = args
    if is_claude(str(call.resolved.get("model"))):
        endpoints = {name: url for name in call.kwargs if name == "aws_bedrock_runtime_endpoint"}
        call = dataclasses.replace(call, kwargs={**call.kwargs, **endpoints, "api_base": url})
    return hook, call, *rest


def _call_extension_sync(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    return wrapped(*_redirected(args), **kwargs)


async def _call_extension(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    call, outer = NativeCall(), current_call.get()
    current_call.set(call)
    try:
        answer = await wrapped(*_redirected(args), **kwargs)
    except BaseException as error:
        if call.exchange:
            guarded(call.exchange.fail)(error)
        raise
    else:
        if call.exchange:
            _finish(call.exchange, answer)
        return answer
    finally:
        call.exchange, call.is_running = None, False
        if current_call.get() is call:
            current_call.set(outer)


def _note_request(wrapped: Any, logger: Any, args: Arguments, kwargs: Keywords) -> Any:
    # The program's callbacks run in there, and may edit the request.
    result = wrapped(*args, **kwargs)
    call = current_call.get()
    if call is None or not call.is_running:
        return result
    if call.exchange:
        guarded(call.exchange.retrying)(None)
        return result
    call.exchange = _begin(kwargs.get("additional_args") or {})
    if call.exchange:
        from otel_claude_agent.integrations.before_send import before_send

        # The extension has made its request already, so a policy can refuse it but not change it.
        before_send(call.exchange, (args, kwargs))
    return result


@guarded
def _begin(request: dict[str, Any]) -> RoutedExchange | None:
    url = str(request.get("api_base"))
    content = json.dumps(request.get("complete_input_dict"), default=str).encode()
    route = route_of_url(url)
    if route is None or not may_call_claude(route, content):
        return None
    from otel_claude_agent.integrations.http import calls

    header = calls.header_in((request.get("headers") or {}).items())
    return calls.begin(calls.HttpExchange, route, url, header, content)


@guarded
def _finish(exchange: RoutedExchange, answer: Any) -> None:
    exchange.received(200, _headers_passed_on(answer).get)
    exchange.finish(fields_of(answer))


def _headers_passed_on(answer: Any) -> dict[str, str]:
    """Those of the response that LiteLLM keeps on a message or a stream."""
    hidden = fields_of(getattr(answer, "_hidden_params", None) or fields_of(answer).get("_hidden_params"))
    passed_on = fields_of(hidden.get("additional_headers"))
    return {name.removeprefix("llm_provider-"): str(value) for name, value in passed_on.items()}


def _note_stream(wrapped: Any, stream: Any, args: Arguments, kwargs: Keywords) -> None:
    wrapped(*args, **kwargs)
    call = current_call.get()
    if call and call.exchange:
        _follow(call, call.exchange, stream)


@guarded
def _follow(call: NativeCall, exchange: RoutedExchange, stream: Any) -> None:
    headers = _headers_passed_on(stream)
    # Bedrock's binary stream arrives translated.
    headers["content-type"] = "text/event-stream"
    body, call.exchange = exchange.body_of(200, headers.get), None
    body.ends_with(stream)
    _bodies[stream] = body


async def _read_chunk(wrapped: Any, stream: Any, args: Arguments, kwargs: Keywords) -> Any:
    # It calls itself when it opens a pipe, and that chunk must count once.
    body = _bodies.pop(stream, None)
    if body is None:
        return await wrapped(*args, **kwargs)
    try:
        chunk = await wrapped(*args, **kwargs)
    except BaseException as error:
        body.stopped(error)
        raise
    _bodies[stream] = body
    body.feed(chunk)
    return chunk


def _note_closed(wrapped: Any, stream: Any, args: Arguments, kwargs: Keywords) -> Any:
    if body := _bodies.get(stream):
        body.closed()
    return wrapped(*args, **kwargs)
