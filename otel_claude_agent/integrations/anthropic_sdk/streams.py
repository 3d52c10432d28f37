"""Follow a response whose body the program reads later, on the SDK's own objects."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.integrations.anthropic_sdk.bodies import read_body
from otel_claude_agent.integrations.anthropic_sdk.exchange import Exchange
from otel_claude_agent.integrations.anthropic_sdk.raw_body import RawBody
from otel_claude_agent.integrations.anthropic_sdk.streamed_message import StreamedMessage

_followed: dict[int, tuple[StreamedMessage, weakref.ref[Any]]] = {}
"""By the id of the HTTP response, for as long as that lives."""


def watch_stream(exchange: Exchange, stream: Any) -> None:
    _tap_events(stream, _follow(exchange, stream.response))


def watch_raw(exchange: Exchange, response: Any) -> None:
    """The program may ask the SDK to parse it, or read its bytes."""
    if not exchange.call.request.stream and response.is_closed:
        exchange.finish(read_body(response))
    else:
        RawBody(exchange, _follow(exchange, response)).tap(response)


def note_parsed(wrapped: Any, stream: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    if _followed:
        _tap_parsed(stream)


def note_helper(wrapped: Any, helper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    if _followed:
        _share_helper(helper)


def note_closed(wrapped: Any, holder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _followed:
        _end_closed(holder)
    return wrapped(*args, **kwargs)


@guarded
def _tap_parsed(stream: Any) -> None:
    if (followed := _followed.get(id(stream.response))) and RawBody.untap(stream.response):
        _tap_events(stream, followed[0])


@guarded
def _share_helper(helper: Any) -> None:
    if followed := _followed.get(id(helper.response)):
        followed[0].helper = weakref.ref(helper)


@guarded
def _end_closed(holder: Any) -> None:
    response = getattr(holder, "http_response", None) or holder.response
    if followed := _followed.get(id(response)):
        followed[0].end()


def _follow(exchange: Exchange, response: Any) -> StreamedMessage:
    exchange.let_go()
    message = StreamedMessage(exchange)
    exchange.call.on_abandon = message.end
    key, followed = id(response), _followed

    def collected(_: object) -> None:
        followed.pop(key, None)
        message.end()

    followed[key] = message, weakref.ref(response, collected)
    return message


def _tap_events(stream: Any, message: StreamedMessage) -> None:
    events = stream._iterator
    stream._iterator = (_read_async if hasattr(events, "__anext__") else _read)(events, message)


# These two loops are the whole cost of a stream. A function call for each delta would double it.


def _read(events: Iterator[Any], message: StreamedMessage) -> Iterator[Any]:
    quick_class, pieces, count = message.shortcut
    try:
        for event in events:
            try:
                if type(event) is quick_class:
                    if pieces is not None:
                        pieces.append(event.delta.text)
                    count += 1
                else:
                    quick_class, pieces, count = message.read(event, count)
            except AttributeError:
                quick_class, pieces, count = message.read(event, count)
            yield event
    except BaseException as error:
        message.failed(error)
        raise
    message.exhausted()


async def _read_async(events: AsyncIterator[Any], message: StreamedMessage) -> AsyncIterator[Any]:
    quick_class, pieces, count = message.shortcut
    try:
        async for event in events:
            try:
                if type(event) is quick_class:
                    if pieces is not None:
                        pieces.append(event.delta.text)
                    count += 1
                else:
                    quick_class, pieces, count = message.read(event, count)
            except AttributeError:
                quick_class, pieces, count = message.read(event, count)
            yield event
    except BaseException as error:
        message.failed(error)
        raise
    message.exhausted()
