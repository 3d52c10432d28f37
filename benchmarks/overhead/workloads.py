"""What an application does with the SDK in each workload, sync and async."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from anthropic import Anthropic, AsyncAnthropic, beta_async_tool, beta_tool

from benchmarks.overhead import conversations
from benchmarks.overhead.conversations import TOOL_RESULT, Exchange, Json


@beta_tool(name="search")
def _search(query: str, limit: int) -> str:
    """Search the order database."""
    return f"{query}\n{TOOL_RESULT}"


@beta_async_tool(name="search")
async def _asearch(query: str, limit: int) -> str:
    """Search the order database."""
    return _search.func(query, limit)


def _create(client: Anthropic, request: Json) -> None:
    client.messages.create(**request)


async def _acreate(client: AsyncAnthropic, request: Json) -> None:
    await client.messages.create(**request)


def _read_stream(client: Anthropic, request: Json) -> None:
    for _ in client.messages.create(**request, stream=True):
        pass


async def _aread_stream(client: AsyncAnthropic, request: Json) -> None:
    async for _ in await client.messages.create(**request, stream=True):
        pass


def _step_stream(client: Anthropic, request: Json) -> None:
    stream = client.messages.create(**request, stream=True)
    # One peer's stand-in for the stream is no iterator.
    events = stream if hasattr(type(stream), "__next__") else iter(stream)
    while next(events, None) is not None:
        pass


async def _astep_stream(client: AsyncAnthropic, request: Json) -> None:
    stream = await client.messages.create(**request, stream=True)
    events = stream if hasattr(type(stream), "__anext__") else aiter(stream)
    while await anext(events, None) is not None:
        pass


def _read_helper(client: Anthropic, request: Json) -> None:
    with client.messages.stream(**request) as stream:
        for _ in stream:
            pass


async def _aread_helper(client: AsyncAnthropic, request: Json) -> None:
    async with client.messages.stream(**request) as stream:
        async for _ in stream:
            pass


def _finish_helper(client: Anthropic, request: Json) -> None:
    with client.messages.stream(**request) as stream:
        stream.until_done()


async def _afinish_helper(client: AsyncAnthropic, request: Json) -> None:
    async with client.messages.stream(**request) as stream:
        await stream.until_done()


def _run_tools(client: Anthropic, request: Json) -> None:
    client.beta.messages.tool_runner(**request, tools=[_search]).until_done()


async def _arun_tools(client: AsyncAnthropic, request: Json) -> None:
    await client.beta.messages.tool_runner(**request, tools=[_asearch]).until_done()


@dataclass(frozen=True)
class Workload:
    exchange: Callable[[], Exchange]
    call: Callable[[Anthropic, Json], None]
    acall: Callable[[AsyncAnthropic, Json], Awaitable[None]]


WORKLOADS = {
    "small": Workload(conversations.small, _create, _acreate),
    "history": Workload(conversations.long_history, _create, _acreate),
    "stream": Workload(conversations.long_answer, _read_stream, _aread_stream),
    "stepped": Workload(conversations.long_answer, _step_stream, _astep_stream),
    "helper": Workload(conversations.long_answer, _read_helper, _aread_helper),
    "until-done": Workload(conversations.long_answer, _finish_helper, _afinish_helper),
    "tools": Workload(conversations.tool_loop, _run_tools, _arun_tools),
}
