"""Reads the Agent SDK's messages for one prompt into streamed text and a reply."""

from __future__ import annotations

import dataclasses
import uuid
from typing import Any

from otel_claude_agent.adapters import errors
from otel_claude_agent.adapters.call import Call
from otel_claude_agent.adapters.lazy_sdk import sdk
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.adapters.reply import ChatReply, add_blocks, charge_for

_BLOCK_TYPES = {
    "TextBlock": "text",
    "ThinkingBlock": "thinking",
    "ToolUseBlock": "tool_use",
    "ToolResultBlock": "tool_result",
}
_ERRORS_WITHOUT_STATUS = {"rate_limit": errors.RateLimitError, "invalid_request": errors.RequestRejectedError}


class AgentTurn:
    def __init__(self, call: Call) -> None:
        self.prompt_id = str(uuid.uuid4())
        self._call = call
        self._messages: list[Any] = []
        self._model: str | None = None
        self._error: str | None = None
        self._streamed_id: str | None = None
        self._has_begun = False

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

    def reply(self, result: sdk.ResultMessage) -> ChatReply:
        if result.is_error:
            raise self._error_of(result)
        if self._model is None:
            raise errors.ChatModelError(
                f"the agent ended its turn without an answer: {result.result or 'no cause given'}"
            )
        usage, cost = self._call.bill(lambda: [charge_for(result.usage, self._model)])
        return ChatReply(self._messages, self._model, result.stop_reason, usage, cost)

    def _read_event(self, event: Json) -> None:
        if event["type"] == "message_start":
            self._streamed_id = event["message"].get("id")
        elif event["type"] == "content_block_delta" and event["delta"]["type"] == "text_delta":
            self._call.emit(event["delta"]["text"])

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
