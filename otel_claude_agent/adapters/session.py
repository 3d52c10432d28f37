"""A conversation that an agent remembers, and the adapter that borrows one."""

from __future__ import annotations

import asyncio
import enum
import functools
import os
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from otel_claude_agent.adapters import background, models
from otel_claude_agent.adapters.agent_connection import AgentConnection, check_sendable
from otel_claude_agent.adapters.agent_setup import PARAMETERS, AgentSetup
from otel_claude_agent.adapters.call import CallWork, ChatCall
from otel_claude_agent.adapters.chat_model import Capability, ChatModel
from otel_claude_agent.adapters.errors import SessionStateError, UnsupportedFeatureError
from otel_claude_agent.adapters.mcp_config import McpConfig
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.adapters.reply import ChatReply
from otel_claude_agent.adapters.tools import Toolbox
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.tracing.listeners import ChatModelListener

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeSDKClient


class SessionState(enum.StrEnum):
    """Whether an `AgentSession` can take a call."""

    IDLE = "idle"
    ACTIVE = "active"
    """From a call until its caller has the reply, or has closed or dropped the stream."""
    CLOSED = "closed"


class AgentSession(ChatModel):
    """One Claude CLI process that keeps the conversation, and takes one call at a time.

    It connects on entering a `with` block, or else at the first call, and takes `ClaudeAgentChatModel`'s
    parameters. Or it wraps a `client`, which has its own options; one that is already connected stays on its
    event loop, and stays connected when the session closes.
    """

    supported_capabilities = frozenset({Capability.TOOLS})

    def __init__(
        self,
        client: ClaudeSDKClient | None = None,
        *,
        tools: Iterable[Any] = (),
        mcp_servers: McpConfig | None = None,
        timeout: float | None = models.DEFAULT_TIMEOUT_SECONDS,
        max_retries: int | None = None,
        options: Mapping[str, Any] | None = None,
        listeners: Iterable[ChatModelListener] = (),
        **parameters: Any,
    ) -> None:
        if client is None:
            usual = {"model": models.DEFAULT_MODEL, "cache_ttl": "5m"}
            super().__init__(listeners, timeout, {**usual, **parameters})
            self._refuse_all_but(PARAMETERS, self.default_request_parameters)
            toolbox = Toolbox(tools, mcp_servers)
            retries = models.DEFAULT_MAX_RETRIES if max_retries is None else max_retries
            self._connection = _SessionConnection(
                AgentSetup(self.default_request_parameters, toolbox, retries, options or {})
            )
            self._hold(self._connection.close, toolbox.close)
        elif not hasattr(client, "receive_messages"):
            raise InputError("an AgentSession wraps a ClaudeSDKClient; give a model's name as model=")
        elif tools or mcp_servers or options or parameters or max_retries is not None:
            raise UnsupportedFeatureError("a ClaudeSDKClient brings its own options: set them there")
        else:
            super().__init__(listeners, timeout, {"model": client.options.model})
            self._connection = _SessionConnection(client)
            self._hold(self._connection.close)
        self._active = threading.Lock()

    @property
    def state(self) -> SessionState:
        if self._closed:
            return SessionState.CLOSED
        return SessionState.ACTIVE if self._active.locked() else SessionState.IDLE

    def __enter__(self) -> Self:
        self._connect().result()
        return self

    async def __aenter__(self) -> Self:
        await self._connect().outcome()
        return self

    def _connect(self) -> background.Job[None]:
        self._refuse_if_closed()
        return background.Job(self._connect_or_close)

    async def _connect_or_close(self) -> None:
        try:
            await self._connection.connect()
        except BaseException:
            # No `__exit__` will follow.
            await self.aclose()
            raise

    def _plan(self, messages: list[Json], parameters: Json, call: ChatCall) -> CallWork:
        self._refuse_all_but((), parameters)
        if self._connection.is_the_parents:
            raise SessionStateError(
                "the session was connected before this process was forked: make a new one"
            )
        check_sendable(messages[-1:])
        if call.blocking and self._connection.callers_loop:
            background.refuse_to_block(self._connection.callers_loop)
        if not self._active.acquire(blocking=False):
            raise SessionStateError("the session is busy with another call")
        call.on_release = self._active.release
        return functools.partial(self._connection.ask, messages[-1])


class AgentSessionChatModel(ChatModel):
    """Chat in the caller's `AgentSession`, which it never closes. Only the latest message is sent."""

    supported_capabilities = AgentSession.supported_capabilities

    def __init__(
        self,
        session: AgentSession,
        *,
        timeout: float | None = None,
        listeners: Iterable[ChatModelListener] = (),
        **parameters: Any,
    ) -> None:
        if not isinstance(session, AgentSession):
            raise InputError(f"the session must be an AgentSession, not {type(session).__name__}")
        super().__init__(listeners, session.timeout if timeout is None else timeout, parameters)
        self._refuse_all_but((), self.default_request_parameters)
        self.session = session
        self.default_request_parameters = session.default_request_parameters

    def _audience(self) -> list[ChatModelListener]:
        return [*self.listeners, *(each for each in self.session.listeners if each not in self.listeners)]

    def _plan(self, messages: list[Json], parameters: Json, call: ChatCall) -> CallWork:
        self._refuse_all_but((), parameters)
        self.session._refuse_if_closed()
        return self.session._plan(messages, parameters, call)

    def _watch(self, call: ChatCall) -> None:
        super()._watch(call)
        self.session._watch(call)


class _SessionConnection:
    """The session's connection. A call waits here while an abandoned one is still being withdrawn."""

    def __init__(self, source: AgentSetup | ClaudeSDKClient) -> None:
        self._source = source
        self._turn = asyncio.Lock()
        self._connected_in = os.getpid()
        self._connection: AgentConnection | None = None
        self.callers_loop: asyncio.AbstractEventLoop | None = None
        # The SDK has no public way to tell whether a client is connected.
        if not isinstance(source, AgentSetup) and source._query is not None:
            self._connection, self.callers_loop = AgentConnection(source), background.running_loop()
            if self.callers_loop is None:
                raise InputError("wrap a connected ClaudeSDKClient on the event loop that connected it")

    @property
    def is_the_parents(self) -> bool:
        return self._connection is not None and self._connected_in != os.getpid()

    async def connect(self) -> None:
        async with self._turn:
            await self._connected()

    async def ask(self, question: Json, call: ChatCall) -> ChatReply:
        async with self._turn:
            connection = await self._connected()
            return await background.Job(lambda: connection.ask([question], call), self.callers_loop).outcome()

    async def close(self) -> None:
        async with self._turn:
            if self._connection and not self.callers_loop and not self.is_the_parents:
                await self._connection.close()

    async def _connected(self) -> AgentConnection:
        if self._connection is None:
            self._connected_in = os.getpid()
            if isinstance(self._source, AgentSetup):
                self._connection = await AgentConnection.open(self._source)
            else:
                self._connection = await AgentConnection(self._source).connect()
        return self._connection
