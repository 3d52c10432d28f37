"""One Claude CLI process: start it, ask it, take a question back, and end it."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
import tempfile
import uuid
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from otel_claude_agent import integrations
from otel_claude_agent.adapters import errors
from otel_claude_agent.adapters.agent_setup import AgentSetup, sdk
from otel_claude_agent.adapters.call import ChatCall
from otel_claude_agent.adapters.errors import AgentProcessError, UnsupportedFeatureError
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.adapters.reply import Charge, ChatReply, UsageReader, add_blocks, charge_for, total
from otel_claude_agent.core.records import ModelRequest, ModelResponse
from otel_claude_agent.tracing.origin import here
from otel_claude_agent.wire.cli_totals import CliTotals, as_requested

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


class AgentConnection:
    def __init__(self, client: sdk.ClaudeSDKClient) -> None:
        self._client = client
        self._call: ChatCall | None = None
        self._totals: CliTotals | None = None
        """Only for a process of our own: those of the caller's client may hold the caller's turns too."""
        self._reading: asyncio.Task[sdk.ResultMessage] | None = None
        self._last_stderr: deque[str] = deque(maxlen=1)

    @classmethod
    async def open(cls, setup: AgentSetup) -> Self:
        tools = await setup.toolbox.open()
        connection = cls(sdk.ClaudeSDKClient())
        connection._totals = CliTotals(
            starts_at_zero=not {"resume", "continue_conversation"} & {*setup.overrides}
        )
        # The CLI reads the file as it starts, so the prompt is on disk for no longer than that.
        with tempfile.TemporaryDirectory(prefix="otel-claude-") as folder:
            path = os.path.join(folder, "system.txt")
            with open(path, "w", encoding="utf-8", errors="replace", newline="") as file:
                file.write(setup.system_prompt())
            options = setup.options(path, tools, lambda: connection._call)
            stderr = options.stderr or connection._last_stderr.append
            connection._client.options = dataclasses.replace(options, stderr=stderr)
            return await connection.connect()

    async def connect(self) -> Self:
        integrations.install(keep=True)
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
        return turn.reply(await self._exchange(question, turn), self._client.options.model)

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


_BLOCK_TYPES = {
    "TextBlock": "text",
    "ThinkingBlock": "thinking",
    "ToolUseBlock": "tool_use",
    "ToolResultBlock": "tool_result",
}
_ERRORS_WITHOUT_STATUS = {"rate_limit": errors.RateLimitError, "invalid_request": errors.RequestRejectedError}


class AgentTurn:
    def __init__(self, call: ChatCall) -> None:
        self.prompt_id = str(uuid.uuid4())
        self._call = call
        self._messages: list[Any] = []
        self._model: str | None = None
        self._error: str | None = None
        self._streamed_id: str | None = None
        self._has_begun = False
        self._streams: list[UsageReader] = []
        self.billed: dict[str, Counter[str]] | None = None
        """The CLI's totals for the turn, by model. Only they include subagents and compaction."""

    def read(self, message: sdk.Message) -> bool:
        """True for the result that ends the turn."""
        # What comes before is left of an earlier prompt, or of a turn that a background task began.
        prompt_ids = getattr(message, "user_message_uuids", None) or ()
        self._has_begun = self._has_begun or self.prompt_id in prompt_ids
        if isinstance(message, sdk.ResultMessage):
            return self._has_begun or (message.is_error and not prompt_ids)
        if not self._has_begun or getattr(message, "parent_tool_use_id", None):
            return False
        if isinstance(message, sdk.StreamEvent):
            self._read_event(message.event)
        elif isinstance(message, sdk.AssistantMessage):
            self._read_answer(message)
        elif isinstance(message, sdk.UserMessage):
            self._read_results(message)
        return False

    def reply(self, result: sdk.ResultMessage, requested: str | None) -> ChatReply:
        if result.is_error:
            raise self._error_of(result)
        if self._model is None:
            raise errors.ChatModelError(
                f"the agent ended its turn without an answer: {result.result or 'no cause given'}"
            )
        usage, cost = total(self._charges(result, self._model, requested and as_requested(requested)))
        return ChatReply(self._messages, self._model, result.stop_reason, usage, cost)

    def _charges(self, result: sdk.ResultMessage, served: str, requested: str | None) -> list[Charge]:
        """One for each call that was streamed, and one for each model that the totals have more of."""
        totals, charges = CliTotals(starts_at_zero=True), []
        if self.billed:
            totals.add_billed(self.billed)
        else:
            totals.add_billed_to_main_agent(served, {"usage": result.usage})
        for response in map(UsageReader.response, self._streams):
            if response.usage:
                totals.add_traced(response.model or served, response.usage, failed=False)
                charges.append(charge_for(ModelRequest(requested, {}), response))
        for model, usage in totals.settle():
            charges.append(charge_for(ModelRequest(model, {}), ModelResponse(usage=usage)))
        return charges

    def _read_event(self, event: Json) -> None:
        if event["type"] == "message_start":
            self._streams.append(UsageReader())
            self._streamed_id = event["message"].get("id")
        elif event["type"] == "content_block_delta" and event["delta"]["type"] == "text_delta":
            self._call.emit(event["delta"]["text"])
        if self._streams:
            self._streams[-1].read(event)

    def _read_answer(self, message: sdk.AssistantMessage) -> None:
        if message.error or message.model == "<synthetic>":
            self._error = message.error
            return
        self._model = message.model
        blocks = _blocks(message.content)
        add_blocks(self._messages, "assistant", blocks)
        if message.message_id != self._streamed_id:
            self._call.emit("".join(block["text"] for block in blocks if block["type"] == "text"))

    def _read_results(self, message: sdk.UserMessage) -> None:
        """Any text here is the CLI's own, such as its request to go on with an answer that was cut."""
        if results := [block for block in _blocks(message.content) if block["type"] == "tool_result"]:
            add_blocks(self._messages, "user", results)
            self._call.end_paragraph()

    def _error_of(self, result: sdk.ResultMessage) -> errors.ChatModelError:
        said = result.result or "; ".join(result.errors or ()) or result.subtype
        if result.subtype == "error_max_turns":
            return errors.TurnLimitError(f"{said}; max_turns sets the limit")
        if self._error == "authentication_failed" and not result.api_error_status:
            return errors.AuthenticationError(
                "there is no API key or login; set ANTHROPIC_API_KEY, or log in with claude"
            )
        if result.api_error_status:
            return errors.error_for_status(result.api_error_status, said)
        return _ERRORS_WITHOUT_STATUS.get(self._error or "", errors.ChatModelError)(said)


def _blocks(content: Any) -> list[Json]:
    return [
        {
            "type": kind,
            **{key: value for key, value in dataclasses.asdict(block).items() if value is not None},
        }
        for block in content
        if (kind := _BLOCK_TYPES.get(type(block).__name__))
    ]
