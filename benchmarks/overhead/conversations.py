"""Endless series of requests that are new each time, with their replies. The scripted cache bills them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from benchmarks.overhead.prose import Prose
from otel_claude_agent.testing.prompt_cache import PromptCache, count_tokens

Json = dict[str, Any]

MODEL = "claude-sonnet-4-6"
# Shaped like an API key. It stands in one tool result of the long history.
SECRET = "sk-ant-api03-" + "Zx7Qm2Lp9Rt4" * 7 + "AA"
_MINIMUM_CACHED_TOKENS = 1024
_MARKER = {"cache_control": {"type": "ephemeral"}}
_CHATS, _TURNS_OF_A_CHAT = 8, 16


@dataclass(frozen=True)
class Exchange:
    """One use of a client: its request, the API's replies, and texts that content capture has to keep."""

    request: Json
    replies: list[Json]
    inputs: list[str]
    output: str


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _user(content: str | list[Json]) -> Json:
    return {"role": "user", "content": content}


def _assistant(content: list[Json]) -> Json:
    return {"role": "assistant", "content": content}


def _result(call: Json, text: str) -> Json:
    return _user([{"type": "tool_result", "tool_use_id": call["id"], "content": text}])


class Conversations:
    """Each public method is one kind of traffic."""

    def __init__(self) -> None:
        self._prose = Prose(seed=1)
        self._cache = PromptCache(_MINIMUM_CACHED_TOKENS)
        self._short_system = self._prose.text(2, 2)
        self._long_system = self._prose.characters(7000 * 4)

    def small(self) -> Iterator[Exchange]:
        while True:
            yield self._exchange([_user(self._prose.text(1, 2))])

    def chats(self) -> Iterator[Exchange]:
        """They take turns, and one that has grown long gives way to a new one."""
        chats: list[list[Json]] = [[] for _ in range(_CHATS)]
        for turn in count():
            for number, messages in enumerate(chats):
                if turn % _TURNS_OF_A_CHAT == number * _TURNS_OF_A_CHAT // _CHATS:
                    messages.clear()
                yield self._next_turn(messages, system=[_text(self._long_system) | _MARKER], **_MARKER)

    def unmarked_texts(self) -> Iterator[Exchange]:
        while True:
            yield self._exchange([_user(self._prose.about_words(1500))])

    def documents(self) -> Iterator[Exchange]:
        while True:
            messages = [_user(self._prose.about_words(1500))]
            yield self._exchange(messages, system=[_text(self._long_system) | _MARKER], **_MARKER)

    def misses(self) -> Iterator[Exchange]:
        """The system prompt begins with the time."""
        for second in count():
            now = datetime(2026, 3, 1) + timedelta(seconds=second)
            system = [_text(f"It is now {now.isoformat()}.\n{self._long_system}") | _MARKER]
            yield self._exchange([_user(self._prose.text(1, 2))], system=system)

    def long_history(self) -> Iterator[Exchange]:
        """It grows from 160 messages to 240, and then another begins."""
        system = [_text(self._prose.text(50, 50)) | _MARKER]
        tools = [self._tool(f"search_{number}") for number in range(20)]
        while True:
            messages = [message for number in range(40) for message in self._tool_round(number)]
            for _ in range(40):
                yield self._next_turn(messages, system=system, tools=tools, **_MARKER)

    def long_answers(self) -> Iterator[Exchange]:
        while True:
            yield self._exchange([_user(self._prose.text(1, 2))], answer=self._prose.characters(4000))

    def tool_loops(self) -> Iterator[Exchange]:
        """The model calls a tool twice, and then answers."""
        tools = [self._tool("search")]
        while True:
            question, answer = self._prose.text(1, 2), self._prose.text(2, 3)
            request = self._request([_user(question)])
            so_far, replies = request | {"tools": tools, "messages": [_user(question)]}, []
            for _ in range(2):
                call = self._tool_use("search")
                replies.append(self._reply(so_far, [_text(self._prose.text(1, 1)), call]))
                so_far["messages"] += [
                    _assistant(replies[-1]["content"]),
                    _result(call, call["input"]["query"]),
                ]
            yield Exchange(request, [*replies, self._reply(so_far, [_text(answer)])], [question], answer)

    def _next_turn(self, messages: list[Json], **more: Any) -> Exchange:
        messages.append(_user(self._prose.text(1, 3)))
        exchange = self._exchange([*messages], **more)
        messages.append(_assistant(exchange.replies[0]["content"]))
        return exchange

    def _exchange(self, messages: list[Json], answer: str = "", **more: Any) -> Exchange:
        request, answer = self._request(messages, **more), answer or self._prose.text(2, 4)
        questions = [message["content"] for message in messages if isinstance(message["content"], str)]
        return Exchange(request, [self._reply(request, [_text(answer)])], questions, answer)

    def _request(self, messages: list[Json], **more: Any) -> Json:
        return {
            "model": MODEL,
            "max_tokens": 4096,
            "system": self._short_system,
            "messages": messages,
            **more,
        }

    def _reply(self, request: Json, content: list[Json]) -> Json:
        output = {"output_tokens": sum(map(count_tokens, content)), "service_tier": "standard"}
        return {
            "id": self._prose.identifier("msg"),
            "type": "message",
            "role": "assistant",
            "model": MODEL,
            "content": content,
            "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
            "stop_sequence": None,
            "usage": self._cache.bill(request, "workspace", 0) | output,
        }

    def _tool(self, name: str) -> Json:
        properties = {
            "query": {"type": "string", "description": self._prose.text(1, 1)},
            "limit": {"type": "integer", "description": self._prose.text(1, 1)},
        }
        schema = {"type": "object", "properties": properties, "required": ["query"]}
        return {"name": name, "description": self._prose.text(1, 3), "input_schema": schema}

    def _tool_use(self, name: str) -> Json:
        arguments = {"query": self._prose.text(1, 1), "limit": 20}
        return {"type": "tool_use", "id": self._prose.identifier("toolu"), "name": name, "input": arguments}

    def _tool_round(self, number: int) -> list[Json]:
        prose, call = self._prose, self._tool_use(f"search_{number % 20}")
        rows = [{"id": prose.identifier("row"), "note": prose.text(1, 1)} for _ in range(1 + number % 5)]
        return [
            _user(prose.text(1, 3)),
            _assistant([_text(prose.text(1, 2)), call]),
            _result(call, f"ANTHROPIC_API_KEY={SECRET}" if number == 25 else json.dumps(rows)),
            _assistant([_text(prose.text(2, 6))]),
        ]
