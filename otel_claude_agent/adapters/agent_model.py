"""The adapter that gives each call an agent session of its own."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from otel_claude_agent.adapters import background, models
from otel_claude_agent.adapters.agent_connection import AgentConnection, check_sendable
from otel_claude_agent.adapters.agent_setup import PARAMETERS, AgentSetup
from otel_claude_agent.adapters.call import CallWork, ChatCall
from otel_claude_agent.adapters.chat_model import Capability, ChatModel
from otel_claude_agent.adapters.mcp_config import McpConfig
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.adapters.reply import ChatReply
from otel_claude_agent.adapters.tools import Toolbox
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.tracing.listeners import ChatModelListener

MAX_WARM = 64


class ClaudeAgentChatModel(ChatModel):
    """Chat through the Agent SDK: each call opens a session, asks once and closes it.

    `warm` sessions are kept connected ahead of time, for calls that change none of the parameters. `options`
    changes fields of the `ClaudeAgentOptions`, which otherwise allow no built-in tool and no local setting.
    """

    supported_capabilities = frozenset({Capability.TOOLS, Capability.HISTORY})

    def __init__(
        self,
        model: str = models.DEFAULT_MODEL,
        *,
        system: str | Iterable[Any] | None = None,
        tools: Iterable[Any] = (),
        mcp_servers: McpConfig | None = None,
        cache_ttl: str = "5m",
        warm: int = 0,
        timeout: float | None = models.DEFAULT_TIMEOUT_SECONDS,
        max_retries: int = models.DEFAULT_MAX_RETRIES,
        options: Mapping[str, Any] | None = None,
        listeners: Iterable[ChatModelListener] = (),
        **parameters: Any,
    ) -> None:
        super().__init__(
            listeners, timeout, {"model": model, "system": system, "cache_ttl": cache_ttl, **parameters}
        )
        self._refuse_all_but(PARAMETERS, self.default_request_parameters)
        if not isinstance(warm, int) or not 0 <= warm <= MAX_WARM:
            raise InputError(f"warm must be a number of sessions from 0 to {MAX_WARM}, not {warm!r}")
        toolbox = Toolbox(tools, mcp_servers)
        self._setup = AgentSetup(self.default_request_parameters, toolbox, max_retries, options or {})
        self._pool = WarmPool(self._setup, warm)
        self._hold(self._pool.close, toolbox.close)
        if warm:
            background.background_loop().call_soon_threadsafe(self._pool.fill)

    def wait_until_warm(self) -> None:
        """Block until all the warm sessions are connected. Raises what kept one from it."""
        background.Job(self._pool.wait_until_full).result()

    def _plan(self, messages: list[Json], parameters: Json, call: ChatCall) -> CallWork:
        self._refuse_all_but((*PARAMETERS, "tools"), parameters)
        check_sendable(messages)
        pool, usual = self._pool, self._setup
        if any(usual.parameters.get(name) != value for name, value in parameters.items()):
            toolbox = usual.toolbox.plus(parameters.pop("tools", ()))
            pool = WarmPool(
                dataclasses.replace(usual, parameters={**usual.parameters, **parameters}, toolbox=toolbox), 0
            )
        return functools.partial(self._ask_once, pool, pool.setup.with_history_marked(messages))

    async def _ask_once(self, pool: WarmPool, messages: list[Json], call: ChatCall) -> ChatReply:
        # Starting the next process any sooner would take the CPU from this answer.
        call.on_first_text = pool.fill
        try:
            connection = await pool.take()
            try:
                return await connection.ask(messages, call)
            finally:
                await _to_the_end(asyncio.create_task(connection.close()))
        finally:
            if not self._closed:
                pool.fill()


async def _to_the_end(closing: asyncio.Task[None]) -> None:
    """A timeout that comes now is too late to cost the caller an answer, or to leave a process."""
    try:
        await asyncio.shield(closing)
    except asyncio.CancelledError:
        await closing


class WarmPool:
    """Every method runs on the background loop."""

    def __init__(self, setup: AgentSetup, size: int) -> None:
        self.setup = setup
        self._size = size
        self._spares: list[asyncio.Task[AgentConnection]] = []

    def fill(self) -> None:
        self._forget_the_parents()
        while len(self._spares) < self._size:
            # A spare belongs to no call yet, and so to no trace.
            spare = asyncio.create_task(AgentConnection.open(self.setup), context=contextvars.Context())
            spare.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._spares.append(spare)

    async def wait_until_full(self) -> None:
        self._spares = [spare for spare in self._spares if not spare.done() or _is_connected(spare)]
        self.fill()
        await asyncio.gather(*map(asyncio.shield, self._spares))

    async def take(self) -> AgentConnection:
        """A spare that is still alive, or else a new session."""
        self._forget_the_parents()
        while self._spares:
            spare = self._spares.pop(0)
            if spare.done() and not _is_connected(spare):
                continue
            try:
                connection = await asyncio.shield(spare)
                if await connection.is_alive():
                    return connection
            except asyncio.CancelledError:
                self._spares.insert(0, spare)
                raise
            await connection.close()
        return await AgentConnection.open(self.setup)

    async def close(self) -> None:
        self._forget_the_parents()
        spares, self._spares, self._size = self._spares, [], 0
        await asyncio.gather(*map(_discard, spares))

    def _forget_the_parents(self) -> None:
        """After a fork, the spares from before it are not this process's to use."""
        self._spares = [spare for spare in self._spares if spare.get_loop() is asyncio.get_running_loop()]


def _is_connected(spare: asyncio.Task[AgentConnection]) -> bool:
    return not spare.cancelled() and spare.exception() is None


async def _discard(spare: asyncio.Task[AgentConnection]) -> None:
    spare.cancel()
    await asyncio.wait([spare])
    if _is_connected(spare):
        await spare.result().close()
