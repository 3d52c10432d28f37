"""Takes the SDK's work below every traced layer out of the measurement, where it would only be noise.

Copying and encoding the request, sending it and parsing the reply still happen on every call, with the
clock stopped, so a subject sees the objects that it would see in a real program. A stream's deltas are
too many to stop the clock for, so they are decoded once and replayed.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import wraps
from time import process_time_ns
from typing import Any

import httpx2
from anthropic import _base_client
from anthropic._models import construct_type
from anthropic.lib.streaming import TextEvent, _messages
from anthropic.types import RawMessageStreamEvent

from benchmarks.overhead.conversations import Json
from benchmarks.overhead.wire import SHARED_EVENTS, Wire, closing_events, opening_events


class Clock:
    """This process's CPU time, less what it spent in the functions that were excluded."""

    def __init__(self) -> None:
        self._excluded_ns = 0

    def now_ns(self) -> int:
        return process_time_ns() - self._excluded_ns

    def exclude(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def excluded(*args: Any, **kwargs: Any) -> Any:
            start = process_time_ns()
            result = function(*args, **kwargs)
            self._excluded_ns += process_time_ns() - start
            return result

        return excluded

    def exclude_async(self, function: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
        @wraps(function)
        async def excluded(*args: Any, **kwargs: Any) -> Any:
            start = process_time_ns()
            result = await function(*args, **kwargs)
            self._excluded_ns += process_time_ns() - start
            return result

        return excluded


class _DecodedEvent:
    """Stands in for a server-sent event, and holds the model that the SDK would build from it."""

    data = "decoded"

    def __init__(self, event: Json) -> None:
        self.event = event["type"]
        self.model = construct_type(type_=RawMessageStreamEvent, value=event)

    def json(self) -> object:
        return self.model


class _Replay:
    """Stands in for the SSE decoder. It reads the body last, since the body's end can end a span."""

    def __init__(self, reply: Json, shared: list[_DecodedEvent]) -> None:
        opening, closing = opening_events(reply), closing_events(reply)
        self._events = [*map(_DecodedEvent, opening), *shared, *map(_DecodedEvent, closing)]

    def iter_bytes(self, body: Iterator[bytes]) -> Iterator[_DecodedEvent]:
        yield from self._events
        for _ in body:
            pass

    async def aiter_bytes(self, body: AsyncIterator[bytes]) -> AsyncIterator[_DecodedEvent]:
        for event in self._events:
            yield event
        async for _ in body:
            pass


def _replay_text_events(shared: list[_DecodedEvent]) -> None:
    """`messages.stream()` follows each delta with an event of its own, which is built once as well."""
    build_events = _messages.build_events
    built = {
        id(each.model): [each.model, TextEvent(type="text", text=each.model.delta.text, snapshot="")]
        for each in shared
    }

    def events_of(*, event: Any, message_snapshot: Any) -> Any:
        return built.get(id(event)) or build_events(event=event, message_snapshot=message_snapshot)

    _messages.build_events = events_of


def install_stubs(clock: Clock, wire: Wire) -> None:
    """Call this ahead of any subject's patches, so that those lie on top."""
    client = _base_client.BaseClient
    shared = [_DecodedEvent(event) for event in SHARED_EVENTS]
    _replay_text_events(shared)
    build_model = clock.exclude(client._process_response_data)

    def model_of(self: Any, *, data: object, cast_to: Any, response: Any) -> Any:
        if type(data) is not dict:
            return data
        return build_model(self, data=data, cast_to=cast_to, response=response)

    client._process_response_data = model_of
    client._make_sse_decoder = clock.exclude(lambda *_: _Replay(wire.last_reply, shared))
    client._build_request = clock.exclude(client._build_request)
    _base_client.prepare_request_data = clock.exclude(_base_client.prepare_request_data)
    _base_client.async_prepare_request_data = clock.exclude_async(_base_client.async_prepare_request_data)
    httpx2.Client.send = clock.exclude(httpx2.Client.send)
    httpx2.AsyncClient.send = clock.exclude_async(httpx2.AsyncClient.send)
