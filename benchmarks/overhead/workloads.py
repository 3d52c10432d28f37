"""What a program does in each workload, sync and async."""

import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from anthropic import beta_async_tool, beta_tool

from benchmarks.overhead import formats
from benchmarks.overhead.conversations import Conversations, Exchange, Json
from benchmarks.overhead.subjects import BASE_URL

_URL = f"{BASE_URL}/v1/messages"
_HEADERS = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}


@beta_tool(name="search")
def _search(query: str, limit: int) -> str:
    """Search the order database."""
    return query


@beta_async_tool(name="search")
async def _search_async(query: str, limit: int) -> str:
    """Search the order database."""
    return query


def _create(client: Any, request: Json) -> None:
    client.messages.create(**request)


async def _create_async(client: Any, request: Json) -> None:
    await client.messages.create(**request)


def _read_stream(client: Any, request: Json) -> None:
    for _ in client.messages.create(**request, stream=True):
        pass


async def _read_stream_async(client: Any, request: Json) -> None:
    async for _ in await client.messages.create(**request, stream=True):
        pass


def _read_helper(client: Any, request: Json) -> None:
    with client.messages.stream(**request) as stream:
        for _ in stream:
            pass


async def _read_helper_async(client: Any, request: Json) -> None:
    async with client.messages.stream(**request) as stream:
        async for _ in stream:
            pass


def _finish_helper(client: Any, request: Json) -> None:
    with client.messages.stream(**request) as stream:
        stream.until_done()


async def _finish_helper_async(client: Any, request: Json) -> None:
    async with client.messages.stream(**request) as stream:
        await stream.until_done()


def _run_tools(client: Any, request: Json) -> None:
    client.beta.messages.tool_runner(**request, tools=[_search]).until_done()


async def _run_tools_async(client: Any, request: Json) -> None:
    await client.beta.messages.tool_runner(**request, tools=[_search_async]).until_done()


def _post(client: Any, request: Json) -> None:
    client.post(_URL, json=request, headers=_HEADERS).json()


async def _post_async(client: Any, request: Json) -> None:
    (await client.post(_URL, json=request, headers=_HEADERS)).json()


def _converse(client: Any, request: Json) -> None:
    client.converse(**request)


def _invoke_model(client: Any, request: Json) -> None:
    json.loads(client.invoke_model(**request)["body"].read())


@dataclass(frozen=True)
class Workload:
    """Some traffic, and the way in which a program sends it."""

    title: str
    traffic: Callable[[Conversations], Iterator[Exchange]]
    call: Callable[[Any, Json], None] = _create
    call_async: Callable[[Any, Json], Awaitable[None]] | None = _create_async
    format: Callable[[Exchange], formats.Call] = formats.messages
    library: str = "anthropic"
    batch: int = 8
    """How many calls are timed at once. They should take a few milliseconds."""

    @property
    def is_streamed(self) -> bool:
        return self.format is formats.streamed


def _streaming(title: str, call: Any, call_async: Any) -> Workload:
    return Workload(title, Conversations.long_answers, call, call_async, formats.streamed, batch=1)


WORKLOADS = {
    "small": Workload("A small call", Conversations.small),
    "chats": Workload("Eight chats", Conversations.chats),
    "unmarked": Workload("Unmarked texts", Conversations.unmarked_texts),
    "documents": Workload("New documents", Conversations.documents),
    "misses": Workload("A miss on each call", Conversations.misses),
    "history": Workload("A long history", Conversations.long_history, batch=3),
    "stream": _streaming("`create(stream=True)`", _read_stream, _read_stream_async),
    "helper": _streaming("`stream()`, iterated", _read_helper, _read_helper_async),
    "until-done": _streaming("`stream()`, `until_done()`", _finish_helper, _finish_helper_async),
    "tools": Workload("Tool runner", Conversations.tool_loops, _run_tools, _run_tools_async, batch=2),
    "converse": Workload(
        "boto3 `converse`, eight chats", Conversations.chats, _converse, None, formats.converse, "boto3", 4
    ),
    "invoke": Workload(
        "boto3 `invoke_model`, small", Conversations.small, _invoke_model, None, formats.invoke_model, "boto3"
    ),
    "httpx": Workload("httpx, eight chats", Conversations.chats, _post, _post_async, library="httpx"),
}
