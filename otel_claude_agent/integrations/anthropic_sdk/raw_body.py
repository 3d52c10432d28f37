"""Learn a message from the bytes of a raw response as the program reads them."""

from __future__ import annotations

import contextlib
import json
import re
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.integrations.anthropic_sdk.exchange import Exchange
from otel_claude_agent.integrations.anthropic_sdk.streamed_message import StreamedMessage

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
