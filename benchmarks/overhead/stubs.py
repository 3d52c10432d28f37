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
from pydantic import BaseModel

from benchmarks.overhead.conversations import SHARED_DELTAS, Json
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


_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def _clone(model: BaseModel) -> Any:
    """What `copy` allocates for a model, in a fraction of its time."""
    clone = object.__new__(type(model))
    _set_fields(clone, model.__dict__.copy())
    _set_given(clone, model.__pydantic_fields_set__.copy())
    _set_extra(clone, {})
    _set_private(clone, None)
    return clone


class _DecodedEvent:
    """Stands in for a server-sent event, and holds the model that the SDK would build from it."""

    data = "decoded"

    def __init__(self, event: Json) -> None:
        self.event = event["type"]
        self.model = construct_type(type_=RawMessageStreamEvent, value=event)

    def json(self) -> object:
        return self.model


class _SharedDelta(_DecodedEvent):
    """Hands out a new copy each time, so that a subject that holds on to events pays the collector for it."""

    def __init__(self, event: Json) -> None:
        super().__init__(event)
        self._delta = self.model.delta

    def json(self) -> object:
        event = _clone(self.model)
        event.__dict__["delta"] = _clone(self._delta)
        return event


class _Replay:
    """Stands in for the SSE decoder. It reads the body last, since the body's end can end a span."""

    def __init__(self, reply: Json, shared: list[_SharedDelta]) -> None:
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


def _replay_text_events() -> None:
    """`messages.stream()` follows each delta with an event of its own, which is built once as well."""
    build_events = _messages.build_events
    built = {text: TextEvent(type="text", text=text, snapshot="") for text in SHARED_DELTAS}

    def events_of(*, event: Any, message_snapshot: Any) -> Any:
        if event.type == "content_block_delta" and (text_event := built.get(event.delta.text)):
            return [event, text_event]
        return build_events(event=event, message_snapshot=message_snapshot)

    _messages.build_events = events_of


def install_stubs(clock: Clock, wire: Wire) -> None:
    """Call this ahead of any subject's patches, so that those lie on top."""
    client = _base_client.BaseClient
    shared = [_SharedDelta(event) for event in SHARED_EVENTS]
    _replay_text_events()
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
