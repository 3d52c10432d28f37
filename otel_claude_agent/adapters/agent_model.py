"""The adapter that gives each call an agent session of its own."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from otel_claude_agent.adapters import background, defaults
from otel_claude_agent.adapters.agent_connection import check_sendable
from otel_claude_agent.adapters.agent_setup import PARAMETERS, AgentSetup
from otel_claude_agent.adapters.call import Call, Work
from otel_claude_agent.adapters.chat_model import Capability, ChatModel
from otel_claude_agent.adapters.mcp_config import McpConfig
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.adapters.reply import ChatReply
from otel_claude_agent.adapters.toolbox import Toolbox
from otel_claude_agent.adapters.warm_pool import WarmPool
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.genai.listeners import ChatModelListener

MAX_WARM = 64


class ClaudeAgentChatModel(ChatModel):
    """Chat through the Agent SDK: each call opens a session, asks once and closes it.

    `warm` sessions are kept connected ahead of time, for calls that change none of the parameters. `options`
    changes fields of the `ClaudeAgentOptions`, which otherwise allow no built-in tool and no local setting.
    """

    supported_capabilities = frozenset({Capability.TOOLS, Capability.HISTORY})

    def __init__(
        self,
        model: str = defaults.MODEL,
        *,
        system: str | Iterable[Any] | None = None,
        tools: Iterable[Any] = (),
        mcp_servers: McpConfig | None = None,
        cache_ttl: str = "5m",
        warm: int = 0,
        timeout: float | None = defaults.TIMEOUT_SECONDS,
        max_retries: int = defaults.MAX_RETRIES,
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

    def _plan(self, messages: list[Json], parameters: Json, call: Call) -> Work:
        self._refuse_all_but((*PARAMETERS, "tools"), parameters)
        check_sendable(messages)
        pool, usual = self._pool, self._setup
        if any(usual.parameters.get(name) != value for name, value in parameters.items()):
            toolbox = usual.toolbox.plus(parameters.pop("tools", ()))
            pool = WarmPool(
                dataclasses.replace(usual, parameters={**usual.parameters, **parameters}, toolbox=toolbox), 0
            )
        return functools.partial(self._ask_once, pool, messages)

    async def _ask_once(self, pool: WarmPool, messages: list[Json], call: Call) -> ChatReply:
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
