"""LiteLLM's Messages route, whose requests its Rust extension sends. Its other routes go through httpx.

The extension shows LiteLLM's logger each request as it goes on the wire. An answer from LiteLLM's own cache
has no request, and so no span. A callback of ours would be public, but the program would see it in its
list, and it is told of a stream only after the end.

| Private part | Without it |
|---|---|
| `messages.dispatch.native_acall_hook` | Older versions have no extension, and need none of this |
| `Logging.pre_call` | A warning, and no span |
| `rust_bridge.execution.AsyncStream` | A warning, and a stream has no usage |
"""

from __future__ import annotations

import json
import weakref
from typing import Any

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.integrations.http.native_call import NativeCall, current_call, waiting_call
from otel_claude_agent.wire.routes import may_call_claude, route_of_url

_LOGGING = "litellm.litellm_core_utils.litellm_logging"
_EXECUTION = "litellm.rust_bridge.execution"


_bodies: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
"""For each of the extension's streams."""


def apply(patches: Patches) -> None:
    if not patches.wrap(patches.library, "native_acall_hook", _call_extension):
        return
    no_usage = "streams on its Messages route have no usage"
    patches.wrap(_LOGGING, "Logging.pre_call", _note_request, without_it="its Messages route is not traced")
    patches.wrap(_EXECUTION, "AsyncStream.__init__", _note_stream, without_it=no_usage)
    patches.wrap(_EXECUTION, "AsyncStream.__anext__", _read_chunk, without_it=no_usage)
    patches.wrap(_EXECUTION, "AsyncStream.aclose", _note_closed)


async def _call_extension(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    call, outer = NativeCall(), current_call.get()
    current_call.set(call)
    try:
        answer = await wrapped(*args, **kwargs)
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
    if (call := current_call.get()) and call.is_running:
        _begin(call, kwargs.get("additional_args") or {})
    return result


@guarded
def _begin(call: NativeCall, request: dict[str, Any]) -> None:
    if call.exchange:
        call.exchange.retrying(None)
        return
    url = str(request.get("api_base"))
    content = json.dumps(request.get("complete_input_dict"), default=str).encode()
    if (route := route_of_url(url)) and may_call_claude(route, content):
        from otel_claude_agent.integrations.http import calls

        call.exchange = calls.begin(
            route, url, calls.header_in((request.get("headers") or {}).items()), content
        )


@guarded
def _finish(exchange: Any, answer: Any) -> None:
    exchange.received(200, lambda name: None)
    exchange.finish(fields_of(answer))


def _note_stream(wrapped: Any, stream: Any, args: Arguments, kwargs: Keywords) -> None:
    wrapped(*args, **kwargs)
    if call := waiting_call():
        _follow(call, stream)


@guarded
def _follow(call: NativeCall, stream: Any) -> None:
    passed_on = getattr(stream, "_hidden_params", {}).get("additional_headers", {})
    headers = {name.removeprefix("llm_provider-"): value for name, value in passed_on.items()}
    # Bedrock's binary stream arrives translated.
    headers["content-type"] = "text/event-stream"
    body, call.exchange = call.exchange.body_of(200, headers.get), None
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
