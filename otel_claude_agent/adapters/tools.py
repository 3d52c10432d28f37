"""The tools that an adapter runs: Python functions, and those of MCP servers."""

from __future__ import annotations

import asyncio
import copy
import inspect
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import anthropic
import pydantic
import pydantic_core

from otel_claude_agent.adapters.call import ChatCall
from otel_claude_agent.adapters.mcp_config import McpConfig, read_mcp_config
from otel_claude_agent.adapters.messages import Json, ToolOutput
from otel_claude_agent.core.errors import InputError, require_extra

if TYPE_CHECKING:
    from otel_claude_agent.adapters.mcp_server import McpServer

FUNCTIONS = "functions"
"""The source of the tools that are Python functions. Any other source is the name of an MCP server."""

_RESULT_BLOCKS = {"text": "text", "image": "source", "document": "source", "search_result": "source"}


class RunnableTool(NamedTuple):
    """A tool's definition for the model, with the function that runs it."""

    source: str
    definition: Json
    run: Callable[[Json, ChatCall], Awaitable[ToolOutput]]

    @property
    def name(self) -> str:
        return str(self.definition["name"])


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def is_sdk_tool(candidate: Any) -> bool:
    """Whether it was made by `anthropic.beta_tool` or the like."""
    return not isinstance(candidate, type) and hasattr(candidate, "to_dict") and hasattr(candidate, "call")


def function_tool(function: Any) -> RunnableTool:
    if is_sdk_tool(function):
        described, invoke = function, function.call
    else:
        # Unlike the older SDKs' wrapper, this tells the model which argument was wrong.
        described, validated = _describe(function), pydantic.validate_call(function)
        invoke = lambda arguments: validated(**arguments)  # noqa: E731

    async def run(arguments: Json, call: ChatCall) -> ToolOutput:
        runner = call.run_coroutine if inspect.iscoroutinefunction(described.call) else call.run_function
        try:
            return ToolOutput(_content_of(await runner(lambda: invoke(arguments))))
        except Exception as error:
            return ToolOutput(f"{type(error).__name__}: {error}", failed=True)

    return RunnableTool(FUNCTIONS, dict(described.to_dict()), run)


def _describe(function: Any) -> Any:
    if not inspect.isroutine(function) or safe_name(function.__name__) != function.__name__:
        raise InputError(f"a tool is a function with a name in ASCII, not {function!r}")
    describe: Any = (
        anthropic.beta_async_tool if inspect.iscoroutinefunction(function) else anthropic.beta_tool
    )
    try:
        described = describe(function)
    except (pydantic.PydanticUserError, NameError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the parameters of {function.__name__} have no JSON schema: {cause}") from error
    if described.input_schema.get("type") != "object":
        raise InputError(f"the parameters of {function.__name__} must all be ones that can be passed by name")
    return described


def _content_of(result: Any) -> str | list[Json]:
    if isinstance(result, str):
        return result
    if isinstance(result, list) and result and all(map(_is_block, result)):
        return result
    return pydantic_core.to_json(result, serialize_unknown=True).decode()


def _is_block(item: Any) -> bool:
    kind = item.get("type") if isinstance(item, dict) else None
    return isinstance(kind, str) and kind in _RESULT_BLOCKS and _RESULT_BLOCKS[kind] in item


def _server_tool(server: McpServer, definition: Json) -> RunnableTool:
    return RunnableTool(
        server.name, definition, lambda arguments, _: server.run(definition["name"], arguments)
    )


class Toolbox:
    """All the tools of an adapter: its functions, its MCP servers, and definitions that it only passes on."""

    def __init__(self, tools: Iterable[Any], mcp_servers: McpConfig | None) -> None:
        self.definitions: list[Json] = []
        self._functions: list[RunnableTool] = []
        self._servers: list[McpServer] = []
        self._add(tools)
        if configs := read_mcp_config(mcp_servers or {}):
            require_extra("mcp", "mcp")
            from otel_claude_agent.adapters import mcp_server

            self._servers = [mcp_server.McpServer(config) for config in configs]

    @property
    def runs_tools(self) -> bool:
        return bool(self._functions or self._servers)

    def plus(self, tools: Iterable[Any]) -> Toolbox:
        """With more tools for one call. The servers are shared."""
        more = copy.copy(self)
        more._add(tools)
        return more

    async def open(self) -> list[RunnableTool]:
        """Start the servers that are not running. The order is always the same, as the cache needs."""
        listings = await asyncio.gather(*(server.definitions() for server in self._servers))
        served = (
            _server_tool(server, definition)
            for server, listing in zip(self._servers, listings, strict=True)
            for definition in listing
        )
        return [*self._functions, *served]

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))

    def _add(self, tools: Iterable[Any]) -> None:
        tools = list(tools)
        self.definitions = [*self.definitions, *(dict(tool) for tool in tools if isinstance(tool, Mapping))]
        added = (function_tool(tool) for tool in tools if not isinstance(tool, Mapping))
        self._functions = [*self._functions, *added]
        for name, count in Counter(tool.name for tool in self._functions).items():
            if count > 1:
                raise InputError(f"two tools are named {name}")
