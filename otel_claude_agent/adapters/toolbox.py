"""All the tools of an adapter: its functions, its MCP servers, and definitions that it only passes on."""

from __future__ import annotations

import asyncio
import copy
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from otel_claude_agent.adapters.mcp_config import McpConfig, read_mcp_config
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.adapters.tools import Tool, function_tool
from otel_claude_agent.core.errors import InputError, require_extra

if TYPE_CHECKING:
    from otel_claude_agent.adapters.mcp_server import McpServer


class Toolbox:
    def __init__(self, tools: Iterable[Any], mcp_servers: McpConfig | None) -> None:
        self.definitions: list[Json] = []
        self._functions: list[Tool] = []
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

    async def open(self) -> list[Tool]:
        """Start the servers that are not running. The order is always the same, as the cache needs."""
        listings = await asyncio.gather(*(server.tools() for server in self._servers))
        return [*self._functions, *(tool for listing in listings for tool in listing)]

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
