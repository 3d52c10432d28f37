"""Follow a response's body while the program reads it. Nothing is read on the program's behalf.

| Private part | Of | Without it |
|---|---|---|
| `Response._get_content_decoder` | httpx, httpx2 | A warning, and a compressed stream has no usage |
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import wrapt

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.guard import guarded, warn_once
from otel_claude_agent.core.records import Failure
from otel_claude_agent.wire.reported import Header
from otel_claude_agent.wire.responses import ResponseReader
from otel_claude_agent.wire.streamed_message import StreamedMessage

Proxy: Any = wrapt.ObjectProxy
"""It passes for what it wraps, also to `isinstance`. Its own attributes begin with `_self_`."""


class Body:
    """A response's body, which is told what the program reads and how the reading ends. It never raises."""

    def __init__(
        self, message: StreamedMessage, format: str, is_stream: bool, status: int, header: Header
    ) -> None:
        self.message = message
        self._reader = ResponseReader(message, format, is_stream, status, header)
        self._last_read_ns = time_ns()
        self.decompress: Callable[[bytes], Any] | None = None

    @guarded
    def feed(self, chunk: bytes | str) -> None:
        self._last_read_ns = time_ns()
        content: Any = chunk.encode(errors="replace") if isinstance(chunk, str) else chunk
        if self.decompress:
            try:
                content = self.decompress(content)
                content = content if isinstance(content, bytes) else b"".join(content)
            except Exception as error:
                # The program's own decoder is about to raise the same.
                self.failed(error)
                return
        self._reader.feed(content)

    @guarded
    def feed_frame(self, frame: Any) -> None:
        """One of botocore's messages of an event stream."""
        self._last_read_ns = time_ns()
        self._reader.read_frame(frame.headers, frame.payload)

    @guarded
    def exhausted(self) -> None:
        self._reader.exhausted()

    @guarded
    def failed(self, error: BaseException) -> None:
        self._reader.end(None if isinstance(error, GeneratorExit) else Failure.of(error))

    def stopped(self, error: BaseException) -> None:
        """An iterator over it raised this."""
        if isinstance(error, (StopIteration, StopAsyncIteration)):
            self.exhausted()
        else:
            self.failed(error)

    @guarded
    def closed(self, failure: Failure | None = None) -> None:
        self._reader.end(failure)

    def ends_with(self, holder: object) -> None:
        """What the program drops may be collected much later, so the call then ends at its last read."""
        weakref.finalize(holder, self._dropped).atexit = False

    @guarded
    def _dropped(self) -> None:
        self._reader.end(end_ns=self._last_read_ns)


class TappedIterator(Proxy):  # type: ignore[misc]
    """A sync or async iterator that shows each item to a `Body`.

    A generator of ours would be closed at other moments than the library's own is.
    """

    def __init__(self, items: Any, body: Body, feed: Callable[[Any], object] | None = None) -> None:
        super().__init__(items)
        self._self_body = body
        self._self_feed = feed or body.feed

    def __iter__(self) -> Any:
        return self

    def __aiter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        try:
            item = next(self.__wrapped__)
        except BaseException as error:
            self._self_body.stopped(error)
            raise
        self._self_feed(item)
        return item

    async def __anext__(self) -> Any:
        try:
            item = await anext(self.__wrapped__)
        except BaseException as error:
            self._self_body.stopped(error)
            raise
        self._self_feed(item)
        return item


class _TappedByteStream(Proxy):  # type: ignore[misc]
    """Every way of reading or closing an httpx response goes through its `stream`."""

    def __init__(self, stream: Any, body: Body) -> None:
        super().__init__(stream)
        self._self_body = body

    def __iter__(self) -> Any:
        return TappedIterator(iter(self.__wrapped__), self._self_body)

    def __aiter__(self) -> Any:
        return TappedIterator(aiter(self.__wrapped__), self._self_body)

    def close(self) -> None:
        self._self_body.closed()
        self.__wrapped__.close()

    async def aclose(self) -> None:
        self._self_body.closed()
        await self.__wrapped__.aclose()


def headers_of(response: Any) -> Header:
    """Those of an httpx response. Its own `get` searches them all each time, and we ask for many."""
    return dict(response.headers.multi_items()).get


def tap_httpx_response(response: Any, body: Body) -> None:
    """For httpx and httpx2 alike."""
    if response.is_closed:
        # A hook of the program's may have closed it unread.
        with contextlib.suppress(RuntimeError):
            body.feed(response.content)
        body.exhausted()
        return
    if response.headers.get("content-encoding", "identity") != "identity":
        twin = type(response)(response.status_code, headers=response.headers, stream=response.stream)
        if hasattr(twin, "_get_content_decoder"):
            body.decompress = twin._get_content_decoder().decode
        else:
            warn_once(
                "this version of httpx has no _get_content_decoder, so a compressed stream has no usage"
            )
    response.stream = _TappedByteStream(response.stream, body)
    body.ends_with(response)


def untap_httpx_response(response: Any) -> bool:
    """Whether it was tapped, and has not been read yet."""
    if type(response.stream) is not _TappedByteStream or response.is_stream_consumed:
        return False
    response.stream = response.stream.__wrapped__
    return True
