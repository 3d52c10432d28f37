"""A connection to one MCP server, kept for the life of the adapter. Works with mcp 1 and 2."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import secrets
import tempfile
from typing import IO, Any, TextIO, cast

import anyio
import mcp
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from opentelemetry import propagate, trace

from otel_claude_agent.adapters.errors import McpServerError
from otel_claude_agent.adapters.mcp_config import ServerConfig
from otel_claude_agent.adapters.messages import Json, ToolOutput

START_SECONDS = 60
_PROBE_SECONDS = 5
_QUOTED_BYTES = 300
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class McpServer:
    """It starts when first needed, and again after it has died."""

    def __init__(self, config: ServerConfig) -> None:
        self.name = config.name
        self._config = config
        self._connection: _Connection | None = None

    async def definitions(self) -> list[Json]:
        return (await self._connected()).definitions

    async def run(self, name: str, arguments: Json) -> ToolOutput:
        return await (await self._connected()).call_tool(name, arguments)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and connection.is_ours:
            await connection.close()

    async def _connected(self) -> _Connection:
        if self._connection is None or not self._connection.is_ours or self._connection.task.done():
            self._connection = _Connection(self._config)
        connection = self._connection
        ends: list[asyncio.Future[Any]] = [connection.ready, connection.task]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if connection.task.done():
            raise connection.error("did not start")
        return connection


class _Connection:
    """The library's context managers must be left by the task that entered them, so one task holds them."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._cause: BaseException | None = None
        self._last_stderr = ""
        self.definitions: list[Json] = []
        self.ready: asyncio.Future[mcp.ClientSession] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._hold())

    @property
    def is_ours(self) -> bool:
        """False in a forked child."""
        return self.task.get_loop() is asyncio.get_running_loop()

    async def call_tool(self, name: str, arguments: Json) -> ToolOutput:
        trace_context: Any = {}
        propagate.inject(trace_context)
        request = asyncio.create_task(
            self.ready.result().call_tool(name, arguments, meta=trace_context or None)
        )
        watch = asyncio.create_task(self._keep_pinging())
        try:
            await asyncio.wait([request, self.task], return_when=asyncio.FIRST_COMPLETED)
            if request.done():
                return _output_of(_wire_form(request.result()))
        except Exception as error:
            if await self._still_answers():
                return ToolOutput(str(error), failed=True)
            self._cause = error
        finally:
            request.cancel()
            watch.cancel()
        await self.close()
        raise self.error("stopped")

    async def close(self) -> None:
        self._scope.cancel()
        await asyncio.wait([self.task])

    def error(self, what: str) -> McpServerError:
        cause = self._cause
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        said = (str(cause).partition("\n")[0] or type(cause).__name__) if cause else "it did not answer"
        if isinstance(cause, anyio.BrokenResourceError):
            said = "Connection closed"  # What mcp says when a read, not a write, finds the server gone.
        if response := getattr(cause, "response", None):
            said = f"HTTP {response.status_code}"  # The message has the URL, which may hold a key.
        quote = f" (its last line: {self._last_stderr})" if self._last_stderr else ""
        error = McpServerError(f"the MCP server {self._config.name!r} {what}: {said}{quote}")
        error.__cause__ = cause
        return error

    async def _keep_pinging(self) -> None:
        """mcp 1 learns that an HTTP server has gone only when it next sends it something."""
        with contextlib.suppress(Exception):
            while self._config.transport == "http":
                await asyncio.sleep(_PROBE_SECONDS)
                await self.ready.result().send_ping()

    async def _still_answers(self) -> bool:
        """A lost connection and a server's own refusal come as the same kind of error."""
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await self.ready.result().list_tools()
        except Exception:
            return False
        return True

    async def _hold(self) -> None:
        with tempfile.TemporaryFile() as log, _no_traces_of_its_own():
            try:
                async with contextlib.AsyncExitStack() as stack:
                    await self._serve(stack, log)
            except Exception as error:
                self._cause = self._cause or error
            self._last_stderr = _last_line(log)

    async def _serve(self, stack: contextlib.AsyncExitStack, log: IO[bytes]) -> None:
        read, write, *_ = await self._open_transport(stack, log)
        session = await stack.enter_async_context(mcp.ClientSession(read, write))
        with self._scope:
            await _shake_hands(session)
            self.definitions = await _list_tools(session)
            self._scope.deadline = float("inf")
            self.ready.set_result(session)
            await anyio.sleep_forever()

    async def _open_transport(self, stack: contextlib.AsyncExitStack, log: IO[bytes]) -> Any:
        config = self._config
        if config.transport == "sse":
            return await stack.enter_async_context(sse_client(config.target, config.headers))
        if config.transport == "http":
            http = await stack.enter_async_context(create_mcp_http_client(config.headers))
            return await stack.enter_async_context(streamable_http_client(config.target, http_client=http))
        process = mcp.StdioServerParameters(
            command=config.target, args=config.args, env=config.env, cwd=config.cwd
        )
        return await stack.enter_async_context(mcp.stdio_client(process, cast(TextIO, log)))


async def _shake_hands(session: mcp.ClientSession) -> None:
    """From revision 2026-07-28, `server/discover` replaces `initialize`.

    The older request goes first, since some older servers exit if it does not.
    """
    try:
        await session.initialize()
    except Exception as refusal:
        try:
            await session.discover()
        except Exception:
            # This includes mcp 1, which has no `discover`.
            raise refusal from None


async def _list_tools(session: mcp.ClientSession) -> list[Json]:
    pages = [_wire_form(await session.list_tools())]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(
            _wire_form(await session.list_tools(params=mcp.types.PaginatedRequestParams(cursor=cursor)))
        )
    return [
        {
            "name": tool["name"],
            "description": tool.get("description", ""),
            "input_schema": tool["inputSchema"],
        }
        for tool in sorted((tool for page in pages for tool in page["tools"]), key=lambda tool: tool["name"])
    ]


def _wire_form(result: Any) -> Json:
    """The same in both major versions, unlike the attribute names."""
    fields: Json = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return fields


def _output_of(result: Json) -> ToolOutput:
    blocks = [_block_of(item) for item in result["content"] if item.get("text", "-").strip()]
    structured = result.get("structuredContent")
    content = blocks or ("" if structured is None else json.dumps(structured))
    return ToolOutput(content, result.get("isError", False))


def _block_of(item: Json) -> Json:
    if item["type"] == "image" and item["mimeType"] in _IMAGE_TYPES:
        source = {"type": "base64", "media_type": item["mimeType"], "data": item["data"]}
        return {"type": "image", "source": source}
    held = item.get("resource", item)
    described = {key: value for key, value in held.items() if key not in ("data", "blob")}
    return {"type": "text", "text": held.get("text") or json.dumps(described)}


def _no_traces_of_its_own() -> contextlib.AbstractContextManager[object]:
    """With no parent, each request of the handshake would be a trace. An unsampled parent drops them."""
    if trace.get_current_span().get_span_context().is_valid:
        return contextlib.nullcontext()
    unsampled = trace.SpanContext(secrets.randbits(128), secrets.randbits(64), is_remote=False)
    return trace.use_span(trace.NonRecordingSpan(unsampled))


def _last_line(log: IO[bytes]) -> str:
    log.seek(max(log.seek(0, os.SEEK_END) - _QUOTED_BYTES, 0))
    return log.read().decode(errors="replace").strip().rpartition("\n")[2]
