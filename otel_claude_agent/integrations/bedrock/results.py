"""Follow the part of a result that the program reads later. The program keeps botocore's own objects."""

from __future__ import annotations

from typing import Any

from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.integrations.bodies import Body, Proxy, TappedIterator, tap_httpx_response

_UNKNOWN = "this version of botocore reads a response in a new way, so a call may have no usage"


def tap_event_stream(stream: Any, body: Body) -> None:
    if not hasattr(stream, "_event_generator"):
        _give_up(stream, body)
        return
    stream._event_generator = TappedIterator(stream._event_generator, body, body.feed_frame)
    stream._raw_stream = _Closable(stream._raw_stream, body)
    body.ends_with(stream)


def tap_streaming_body(streaming_body: Any, body: Body, length: str | None) -> None:
    # Before version 3, aiobotocore's body is itself a proxy.
    name = "_raw_stream" if hasattr(streaming_body, "_raw_stream") else "__wrapped__"
    raw = getattr(streaming_body, name, None)
    if raw is None:
        _give_up(streaming_body, body)
    elif hasattr(raw, "aiter_raw"):
        tap_httpx_response(raw, body)
    else:
        kind = _File if hasattr(raw, "readinto") else _AiohttpResponse
        tapped = kind(raw, body, int(length) if length and length.isdecimal() else None)
        setattr(streaming_body, name, tapped)
        body.ends_with(tapped)


def _give_up(result: Any, body: Body) -> None:
    # A program's tests may put anything there.
    if type(result).__module__.startswith(("botocore", "aiobotocore")):
        warn_once(_UNKNOWN)
    body.closed()


class _Closable(Proxy):  # type: ignore[misc]
    """Stands in for an HTTP library's response, and ends the call when that is closed or read to its end."""

    def __init__(self, raw: Any, body: Body, length: int | None = None) -> None:
        super().__init__(raw)
        self._self_body = body
        self._self_unread = length

    def close(self) -> Any:
        self._self_body.closed()
        return self.__wrapped__.close()

    def _self_got(self, chunk: bytes, is_last: bool) -> None:
        self._self_body.feed(chunk)
        if self._self_unread is not None:
            self._self_unread -= len(chunk)
        if is_last or self._self_unread == 0:
            self._self_body.exhausted()


class _File(_Closable):
    """urllib3's response, which `with body as file` hands to the program."""

    def read(self, amt: int | None = None, *args: Any, **kwargs: Any) -> Any:
        chunk = self._self_try(self.__wrapped__.read, amt, *args, **kwargs)
        self._self_got(chunk, _is_last(amt, chunk))
        return chunk

    def readinto(self, buffer: Any) -> Any:
        count = self._self_try(self.__wrapped__.readinto, buffer)
        self._self_got(memoryview(buffer).tobytes()[:count], not count and len(buffer) > 0)
        return count

    def readlines(self, *args: Any) -> Any:
        lines = self._self_try(self.__wrapped__.readlines, *args)
        self._self_got(b"".join(lines), not args)
        return lines

    def __iter__(self) -> Any:
        return TappedIterator(iter(self.__wrapped__), self._self_body)

    def _self_try(self, read: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return read(*args, **kwargs)
        except BaseException as error:
            self._self_body.failed(error)
            raise


class _AiohttpResponse(_Closable):
    """aiohttp's response, under aiobotocore."""

    @property
    def content(self) -> Any:
        return _AiohttpContent(self.__wrapped__.content, self)


class _AiohttpContent(Proxy):  # type: ignore[misc]
    """The reader of an aiohttp response's body."""

    def __init__(self, content: Any, response: _AiohttpResponse) -> None:
        super().__init__(content)
        self._self_response = response

    async def read(self, n: int = -1) -> Any:
        try:
            chunk = await self.__wrapped__.read(n)
        except BaseException as error:
            self._self_response._self_body.failed(error)
            raise
        self._self_response._self_got(chunk, _is_last(n, chunk))
        return chunk


def _is_last(wanted: int | None, chunk: bytes) -> bool:
    return wanted is None or wanted < 0 or (wanted > 0 and not chunk)
