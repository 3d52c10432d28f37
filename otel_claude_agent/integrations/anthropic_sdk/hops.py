"""The several requests, or hops, that a middleware may make for one call, such as a resumed or a refused one.

A middleware that joins streams tells their usage only at the end. So each is followed on its own, and what
the finished ones cost is known if a later one fails or the program leaves.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of
from otel_claude_agent.core.records import Failure
from otel_claude_agent.integrations.bodies import Body, Proxy, tap_httpx_response
from otel_claude_agent.wire.routes import MESSAGES
from otel_claude_agent.wire.streamed_message import StreamedMessage

joining: ContextVar[StreamedHops | None] = ContextVar("otel_claude_joined_stream", default=None)
"""The stream that is being read just now, if a middleware joins it. Its later hops are sent meanwhile."""


class StreamedHops:
    """Follows each of the responses that a middleware joins into one stream."""

    def __init__(self, first: Any, joined: Any) -> None:
        self._streams: list[StreamedMessage] = []
        self._messages: list[Mapping[str, Any]] = []
        self.follow(first)
        joined.stream = _JoinedStream(joined.stream, self)

    def follow(self, response: Any) -> None:
        """An httpx response that has not been read yet."""
        if response.status_code < 300:
            stream = StreamedMessage(self, keeps_text=False)
            self._streams.append(stream)
            tap_httpx_response(response, Body(stream, MESSAGES, True, 200, response.headers.get))

    def completed(self, joined: Mapping[str, Any]) -> Mapping[str, Any]:
        """The joined message. If it ended before its usage came, it gets that of the hops."""
        if fields_of(joined.get("usage")).get("output_tokens") is not None:
            return joined
        for stream in self._streams:
            stream.end()
        if not self._messages:
            return joined
        *earlier, last = self._messages
        billed = with_earlier_hops(last, earlier) if earlier else last
        # A refusal may be free, which the stop reason and its details decide.
        ending = last if last.get("stop_reason") == "refusal" else joined
        return {**ending, "content": joined.get("content"), "usage": billed["usage"]}

    def opened(self, message: Mapping[str, Any]) -> None: ...

    def block_ended(self, block: Mapping[str, Any]) -> None: ...

    def stream_ended(
        self, message: Mapping[str, Any], stream: StreamedMessage, failure: Failure | None, end_ns: int | None
    ) -> None:
        if message.get("usage"):
            self._messages.append(message)


class _JoinedStream(Proxy):  # type: ignore[misc]
    """The bytes of a joined stream, or an iterator over them. `joining` is set while a chunk is fetched."""

    def __init__(self, stream: Any, hops: StreamedHops) -> None:
        super().__init__(stream)
        self._self_hops = hops

    def __iter__(self) -> Any:
        return _JoinedStream(iter(self.__wrapped__), self._self_hops)

    def __aiter__(self) -> Any:
        return _JoinedStream(aiter(self.__wrapped__), self._self_hops)

    def __next__(self) -> Any:
        outer = joining.get()
        joining.set(self._self_hops)
        try:
            return next(self.__wrapped__)
        finally:
            joining.set(outer)

    async def __anext__(self) -> Any:
        outer = joining.get()
        joining.set(self._self_hops)
        try:
            return await anext(self.__wrapped__)
        finally:
            joining.set(outer)


def with_earlier_hops(message: Mapping[str, Any], hops: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """The message, with the usage of the earlier hops' messages among its iterations."""
    earlier = [each for hop in hops if hop.get("usage") for each in _iterations(hop)]
    own = _iterations(message)
    already_listed = len(own) > len(earlier) and all(
        listed.get(count) == hop.get(count)
        for listed, hop in zip(own, earlier, strict=False)
        for count in ("input_tokens", "output_tokens")
    )
    if already_listed:
        return message
    return {**message, "usage": {**fields_of(message.get("usage")), "iterations": earlier + own}}


def _iterations(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    usage = fields_of(message.get("usage"))
    entries = map(fields_of, list_of(usage.get("iterations")) or [usage])
    details = message.get("stop_details")
    return [
        {**entry, "model": entry.get("model") or message.get("model"), "stop_details": details}
        for entry in entries
    ]
