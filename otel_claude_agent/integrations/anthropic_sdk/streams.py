"""Follow a response whose body the program reads later, on the SDK's own objects."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, Keywords
from otel_claude_agent.integrations.anthropic_sdk.exchange import SdkExchange, read_body
from otel_claude_agent.integrations.bodies import tap_httpx_response, untap_httpx_response
from otel_claude_agent.wire.streamed_message import StreamedMessage


@dataclass(slots=True)
class _Followed:
    """A response that is being read. The SDK's objects are held weakly, so that the program can drop them."""

    message: StreamedMessage
    response: weakref.ref[Any]
    events: weakref.ref[Any] | None = None
    """The SDK's own iterator."""


_followed: dict[int, _Followed] = {}
"""By the id of the HTTP response, for as long as that lives."""


def watch_stream(exchange: SdkExchange, stream: Any) -> None:
    exchange.note_stream(stream.response)
    _tap_events(stream, _follow(exchange.follow(), stream.response))


def watch_raw(exchange: SdkExchange, response: Any) -> None:
    """The program may ask the SDK to parse it, or read its bytes."""
    if not exchange.call.request.stream and response.is_closed:
        exchange.finish(read_body(response))
    else:
        if exchange.call.request.stream:
            exchange.note_stream(response)
        body = exchange.follow_body(response.status_code, response.headers.get)
        _follow(body.message, response)
        tap_httpx_response(response, body)


def note_parsed(wrapped: Any, stream: Any, args: Arguments, kwargs: Keywords) -> None:
    wrapped(*args, **kwargs)
    if _followed:
        _tap_parsed(stream)


def note_helper(wrapped: Any, helper: Any, args: Arguments, kwargs: Keywords) -> None:
    wrapped(*args, **kwargs)
    if _followed:
        _share_helper(helper)


def note_closed(wrapped: Any, holder: Any, args: Arguments, kwargs: Keywords) -> Any:
    if _followed:
        _end_closed(holder)
    return wrapped(*args, **kwargs)


@guarded
def _tap_parsed(stream: Any) -> None:
    if (followed := _followed.get(id(stream.response))) and untap_httpx_response(stream.response):
        _tap_events(stream, followed)


@guarded
def _share_helper(helper: Any) -> None:
    if followed := _followed.get(id(helper.response)):
        followed.message.helper = weakref.ref(helper)


@guarded
def _end_closed(holder: Any) -> None:
    response = getattr(holder, "http_response", None) or holder.response
    if followed := _followed.get(id(response)):
        followed.message.end()


def _follow(message: StreamedMessage, response: Any) -> _Followed:
    key, forget = id(response), _followed.pop

    def collected(_: object) -> None:
        forget(key, None)
        message.end()

    followed = _followed[key] = _Followed(message, weakref.ref(response, collected))
    return followed


def _tap_events(stream: Any, followed: _Followed) -> None:
    events, message = stream._iterator, followed.message
    stream._iterator = (_read_async if hasattr(events, "__anext__") else _read)(events, message)
    if isinstance(events, (GeneratorType, AsyncGeneratorType)):
        # The response is in a cycle, so this tells of a dropped stream sooner.
        followed.events = weakref.ref(events, lambda _: message.end())


# These two loops are the whole cost of a stream, so they share no body: that would be a call for each delta.
# They keep no state, since a program may leave one loop over a stream and begin another.


def _read(events: Iterator[Any], message: StreamedMessage) -> Iterator[Any]:
    was_thrown_in = False  # Such an exception is the program's own, and leaves the stream as it was.
    try:
        for event in events:
            if type(event) is message.delta_class:
                try:
                    if message.pieces is not None:
                        message.pieces.append(message.piece_of(event))
                    message.chunks += 1
                except AttributeError:
                    message.read(event)
            else:
                message.read(event)
            try:
                yield event
            except BaseException:
                was_thrown_in = True
                raise
    except BaseException as error:
        if not was_thrown_in:
            message.failed(error)
        raise
    message.exhausted()


async def _read_async(events: AsyncIterator[Any], message: StreamedMessage) -> AsyncIterator[Any]:
    was_thrown_in = False
    try:
        async for event in events:
            if type(event) is message.delta_class:
                try:
                    if message.pieces is not None:
                        message.pieces.append(message.piece_of(event))
                    message.chunks += 1
                except AttributeError:
                    message.read(event)
            else:
                message.read(event)
            try:
                yield event
            except BaseException:
                was_thrown_in = True
                raise
    except BaseException as error:
        if not was_thrown_in:
            message.failed(error)
        raise
    message.exhausted()
