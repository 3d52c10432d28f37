"""Clients of the real SDK whose transport answers from memory with the replies queued for it."""

import json
from collections import deque
from typing import Any

import anthropic
import httpx2

from benchmarks.overhead.conversations import SHARED_DELTAS, SHARED_TEXT, Exchange, Json


def _delta(text: str) -> Json:
    return {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}


def _encode(events: list[Json]) -> bytes:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


SHARED_EVENTS = [_delta(text) for text in SHARED_DELTAS]
_SHARED_BYTES = _encode(SHARED_EVENTS)


def opening_events(reply: Json) -> list[Json]:
    """What a streamed reply sends ahead of the deltas that all of them share."""
    started = reply | {"content": [], "stop_reason": None, "usage": reply["usage"] | {"output_tokens": 1}}
    return [
        {"type": "message_start", "message": started},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        _delta(reply["content"][0]["text"].removesuffix(SHARED_TEXT)),
    ]


def closing_events(reply: Json) -> list[Json]:
    stop = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    counts = {name: count for name, count in reply["usage"].items() if name.endswith("_tokens")}
    return [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": counts},
        {"type": "message_stop"},
    ]


class Wire:
    def __init__(self) -> None:
        self._replies: deque[Json] = deque()
        self._streamed = False
        self.last_reply: Json = {}

    def expect(self, exchange: Exchange) -> None:
        if self._replies:
            raise RuntimeError("The previous call made fewer requests than its script has replies.")
        self._replies.extend(exchange.replies)
        self._streamed = exchange.streamed

    def client(self, style: str, *, sdk_tracing: bool) -> Any:
        transport = httpx2.MockTransport(self._answer)
        options: Json = {} if sdk_tracing else {"open_telemetry": False}
        if style == "sync":
            return anthropic.Anthropic(http_client=httpx2.Client(transport=transport), **options)
        return anthropic.AsyncAnthropic(http_client=httpx2.AsyncClient(transport=transport), **options)

    def _answer(self, request: httpx2.Request) -> httpx2.Response:
        reply = self.last_reply = self._replies.popleft()
        if self._streamed:
            kind = "text/event-stream"
            body = _encode(opening_events(reply)) + _SHARED_BYTES + _encode(closing_events(reply))
        else:
            kind, body = "application/json", json.dumps(reply).encode()
        headers = {"content-type": kind, "request-id": reply["id"].replace("msg", "req")}
        return httpx2.Response(200, headers=headers, stream=httpx2.ByteStream(body))
