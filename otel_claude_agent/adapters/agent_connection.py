"""One Claude CLI process: start it, ask it, take a question back, and end it."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import dataclasses
import functools
import logging
import os
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from otel_claude_agent import integrations
from otel_claude_agent.adapters import background
from otel_claude_agent.adapters.agent_setup import AgentSetup, sdk
from otel_claude_agent.adapters.agent_turn import AgentTurn
from otel_claude_agent.adapters.call import ChatCall
from otel_claude_agent.adapters.errors import AgentProcessError, UnsupportedFeatureError
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.adapters.reply import ChatReply
from otel_claude_agent.integrations.agent_sdk.internals import READER_LOGGER
from otel_claude_agent.integrations.agent_sdk.launch import Launch, launch_with
from otel_claude_agent.tracing.origin import here
from otel_claude_agent.wire.cli_totals import CliTotals

_INTERRUPT_SECONDS = 3
_INTERRUPT_AGAIN_SECONDS = 0.05
_HEALTH_CHECK_SECONDS = 2
_QUOTED_CHARACTERS = 300


def check_sendable(messages: list[Json]) -> None:
    if messages[-1]["role"] != "user" or any(message["role"] == "system" for message in messages):
        raise UnsupportedFeatureError(
            "an agent takes user and assistant messages that end with the user's: see AnthropicChatModel"
        )
    if any(block.get("cache_control") for message in messages for block in message["content"]):
        raise UnsupportedFeatureError("an agent places its own cache_control: see AnthropicChatModel")


@functools.cache
def _keep_quiet_at_exit() -> None:
    """The SDK ends each CLI at exit, and our loop, which still runs then, would log that as a crash.

    Call it once the SDK is imported, so that this handler runs before the SDK's.
    """
    reader = logging.getLogger(READER_LOGGER)
    atexit.register(reader.addFilter, lambda record: not background.is_on_our_loop())


class AgentConnection:
    """A connected `ClaudeSDKClient`, which answers one call at a time."""

    def __init__(self, client: sdk.ClaudeSDKClient) -> None:
        self._client = client
        self._call: ChatCall | None = None
        self._totals: CliTotals | None = None
        """Only for a process of our own: those of the caller's client may hold the caller's turns too."""
        self._reading: asyncio.Task[sdk.ResultMessage] | None = None
        self._last_stderr: deque[str] = deque(maxlen=1)

    @functools.cached_property
    def _launch(self) -> Launch:
        return launch_with(vars(self._client.options))

    @classmethod
    async def open(cls, setup: AgentSetup) -> Self:
        tools = await setup.toolbox.open()
        connection = cls(sdk.ClaudeSDKClient())
        # The CLI reads the file as it starts, so the prompt is on disk for no longer than that.
        with tempfile.TemporaryDirectory(prefix="otel-claude-") as folder:
            path = os.path.join(folder, "system.txt")
            with open(path, "w", encoding="utf-8", errors="replace", newline="") as file:
                file.write(setup.system_prompt())
            options = setup.options(path, tools, lambda: connection._call)
            stderr = options.stderr or connection._last_stderr.append
            connection._client.options = dataclasses.replace(options, stderr=stderr)
            connection._totals = CliTotals(starts_at_zero=connection._launch.is_fresh)
            return await connection.connect()

    async def connect(self) -> Self:
        integrations.install(keep=True)
        _keep_quiet_at_exit()
        origin = here()
        # Inside a scope, the integration prepares the process for being traced.
        with (
            self._typed_errors("did not start"),
            (origin if origin.scope else origin.with_listeners(())).entered(),
        ):
            await self._client.connect()
        return self

    async def is_alive(self) -> bool:
        try:
            async with asyncio.timeout(_HEALTH_CHECK_SECONDS):
                await self._client.get_mcp_status()
        except Exception:
            return False
        return True

    async def ask(self, messages: list[Json], call: ChatCall) -> ChatReply:
        """The earlier messages become turns of the session. Once cancelled, it has stopped the agent."""
        while not await self._withdraw():
            pass
        *history, question = messages
        for message in history:
            if message["role"] == "user":
                # The CLI would put the next assistant message first, were its receipt not waited for.
                await self._exchange(message, AgentTurn(call), shouldQuery=False)
            else:
                with self._typed_errors("stopped"):
                    await self._write({"type": "assistant", "message": message})
        turn = AgentTurn(call)
        self._call = call
        return turn.reply(
            await self._exchange(question, turn), self._client.options.model, self._launch.endpoint
        )

    async def close(self) -> None:
        try:
            await self._client.disconnect()
        finally:
            if self._reading:
                self._reading.cancel()

    async def _exchange(self, message: Json, turn: AgentTurn, **flags: Any) -> sdk.ResultMessage:
        # `client_composed` keeps `@file` and `/command` as text, on a client of the caller's too.
        frame = {"type": "user", "message": message, "uuid": turn.prompt_id, "client_composed": True, **flags}
        reading = self._reading = asyncio.create_task(self._read_turn(frame, turn))
        reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            await asyncio.wait([reading])
        except asyncio.CancelledError:
            self._call = None
            await self._withdraw()
            raise
        self._call = self._reading = None
        return reading.result()

    async def _read_turn(self, frame: Json, turn: AgentTurn) -> sdk.ResultMessage:
        with self._typed_errors("stopped"):
            await self._write(frame)
            received: Any = self._client.receive_messages()
            async with contextlib.aclosing(received):
                async for message in received:
                    if turn.read(message) and isinstance(message, sdk.ResultMessage):
                        if self._totals:
                            turn.billed = self._totals.read_result({"modelUsage": message.model_usage})
                        return message
            raise sdk.CLIConnectionError("its output ended before the answer")

    async def _write(self, frame: Json) -> None:
        async def frames() -> AsyncIterator[Json]:
            yield {**frame, "parent_tool_use_id": None}

        await self._client.query(frames())

    async def _withdraw(self) -> bool:
        """Stop the turn under way, if any, and read it to its end, so that no message is left over."""
        reading = self._reading
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_INTERRUPT_SECONDS):
                while reading and not reading.done():
                    with contextlib.suppress(Exception):
                        await self._client.interrupt()
                    # An interrupt is lost if it arrives before the turn has begun.
                    await asyncio.wait([reading], timeout=_INTERRUPT_AGAIN_SECONDS)
        return reading is None or reading.done()

    @contextlib.contextmanager
    def _typed_errors(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            quote = "".join(f" (its last line: {line[:_QUOTED_CHARACTERS]})" for line in self._last_stderr)
            raise AgentProcessError(f"the Claude CLI {what}: {cause}{quote}") from error
