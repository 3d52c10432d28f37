"""Follow a response whose body the program reads later, on the SDK's own objects."""

from __future__ import annotations

import contextlib
import json
import re
import weakref
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, Keywords
from otel_claude_agent.integrations.anthropic_sdk.exchange import Exchange, read_body
from otel_claude_agent.integrations.anthropic_sdk.streamed_message import StreamedMessage


@dataclass(slots=True)
class _Followed:
    """It holds the SDK's objects weakly, so that they go when the program drops them."""

    message: StreamedMessage
    response: weakref.ref[Any]
    events: weakref.ref[Any] | None = None
    """The SDK's own iterator."""


_followed: dict[int, _Followed] = {}
"""By the id of the HTTP response, for as long as that lives."""


def watch_stream(exchange: Exchange, stream: Any) -> None:
    _tap_events(stream, _follow(exchange, stream.response))


def watch_raw(exchange: Exchange, response: Any) -> None:
    """The program may ask the SDK to parse it, or read its bytes."""
    if not exchange.call.request.stream and response.is_closed:
        exchange.finish(read_body(response))
    else:
        RawBody(exchange, _follow(exchange, response).message).tap(response)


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
    if (followed := _followed.get(id(stream.response))) and RawBody.untap(stream.response):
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


def _follow(exchange: Exchange, response: Any) -> _Followed:
    exchange.let_go()
    message = StreamedMessage(exchange)
    exchange.call.on_abandon = message.end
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


_DATA_LINE = re.compile(rb'^data: ?((\{"type": ?"content_block_delta")?.*)', re.MULTILINE)


class RawBody:
    """Every way of reading a response goes through `iter_bytes` or `aiter_bytes`, after decompression."""

    def __init__(self, exchange: Exchange, message: StreamedMessage) -> None:
        self._exchange = exchange
        self._message = message
        self._is_stream = exchange.call.request.stream
        self._unread = bytearray()

    def tap(self, response: Any) -> None:
        # Held weakly, so that a response that is dropped goes at once.
        self._response = weakref.ref(response)
        self._is_binary = "amazon.eventstream" in response.headers.get("content-type", "")
        response.iter_bytes, response.aiter_bytes = self._iter_bytes, self._aiter_bytes

    @staticmethod
    def untap(response: Any) -> bool:
        vars(response).pop("aiter_bytes", None)
        return vars(response).pop("iter_bytes", None) is not None

    def _untapped(self) -> Any:
        response = self._response()
        self.untap(response)
        return response

    def _iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._read(self._untapped().iter_bytes(*args, **kwargs))

    def _aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        return self._read_async(self._untapped().aiter_bytes(*args, **kwargs))

    def _read(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        with self._reading():
            for chunk in chunks:
                self._feed(chunk)
                yield chunk

    async def _read_async(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        with self._reading():
            async for chunk in chunks:
                self._feed(chunk)
                yield chunk

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._message.failed(error)
            raise
        if self._is_binary:
            self._exchange.finish({})
        elif self._is_stream:
            self._feed(b"\n")
            self._message.exhausted()
        else:
            self._exchange.finish(fields_of(_parse(self._unread)))

    @guarded
    def _feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if not (self._is_stream and b"\n" in chunk):
            return
        message, complete = self._message, self._unread.rfind(b"\n")
        for data, is_delta in _DATA_LINE.findall(self._unread, 0, complete):
            if is_delta and message.only_counts:
                message.chunks += 1
            else:
                message.read(_parse(data))
        del self._unread[: complete + 1]


def _parse(content: bytes | bytearray) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None
