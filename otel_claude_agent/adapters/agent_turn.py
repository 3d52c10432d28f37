"""The messages that answer one prompt to an agent, as a reply and its cost."""

from __future__ import annotations

import dataclasses
import uuid
from collections import Counter
from typing import Any

from otel_claude_agent.adapters import errors
from otel_claude_agent.adapters.agent_setup import sdk
from otel_claude_agent.adapters.call import ChatCall
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.adapters.reply import Charge, ChatReply, UsageReader, add_blocks, charge_for, total
from otel_claude_agent.core.records import Endpoint, ModelRequest, ModelResponse
from otel_claude_agent.wire.cli_totals import CliTotals, as_requested

_BLOCK_TYPES = {
    "TextBlock": "text",
    "ThinkingBlock": "thinking",
    "ToolUseBlock": "tool_use",
    "ToolResultBlock": "tool_result",
}
_ERRORS_WITHOUT_STATUS = {"rate_limit": errors.RateLimitError, "invalid_request": errors.RequestRejectedError}


class AgentTurn:
    """One prompt to an agent, and the messages that have answered it so far."""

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

    def reply(self, result: sdk.ResultMessage, requested: str | None, endpoint: Endpoint) -> ChatReply:
        if result.is_error:
            raise self._error_of(result)
        if self._model is None:
            raise errors.ChatModelError(
                f"the agent ended its turn without an answer: {result.result or 'no cause given'}"
            )
        request = ModelRequest(requested and as_requested(requested), {}, endpoint)
        charge = total(self._charges(result, self._model, request))
        return ChatReply.of(self._messages, self._model, result.stop_reason, charge)

    def _charges(self, result: sdk.ResultMessage, served: str, request: ModelRequest) -> list[Charge]:
        """One for each call that was streamed, and one for each model that the totals have more of."""
        totals, charges = CliTotals(starts_at_zero=True), []
        if self.billed:
            totals.add_billed(self.billed)
        else:
            totals.add_billed_to_main_agent(served, {"usage": result.usage})
        for response in map(UsageReader.response, self._streams):
            if response.usage:
                totals.add_traced(response.model or served, response.usage, failed=False)
                charges.append(charge_for(request, response))
        for model, usage in totals.settle():
            charges.append(charge_for(ModelRequest(model, {}, request.endpoint), ModelResponse(usage=usage)))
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
