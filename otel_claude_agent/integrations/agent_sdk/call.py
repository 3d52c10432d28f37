"""What is known so far of one model call."""

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.billing.usage import read_usage
from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.genai.model_call import ModelCall
from otel_claude_agent.genai.records import ModelResponse
from otel_claude_agent.integrations.agent_sdk.clock import LATE_NS

_LARGEST_PLACEHOLDER = 32
_MOST_CHARACTERS_IN_A_TOKEN = 16


class Call:
    def __init__(self, span: ModelCall, retries: int) -> None:
        self.span = span
        self.response = ModelResponse(retries=retries)
        self.end_ns: int | None = None
        """When its last block was complete."""
        self.is_streaming = False
        self.sent_blocks: list[Any] = []
        self.saved_blocks: list[Any] = []
        self._opening_usage: Mapping[str, Any] = {}

    @property
    def is_final(self) -> bool:
        return self.response.stop_reason is not None

    def update(self, usage: Any, stop_reason: Any) -> None:
        """Until there is a stop reason, the output count is a placeholder."""
        if self.is_final:
            return
        self.response.stop_reason = text_of(stop_reason)
        known = {key: value for key, value in fields_of(usage).items() if value is not None}
        if not self.is_final:
            known.pop("output_tokens", None)
        if known:
            self.response.usage = read_usage({**self._opening_usage, **known})
            self._opening_usage = self._opening_usage or known

    def add_blocks(self, entry: Mapping[str, Any], at: int, *, saved: bool) -> None:
        response = self.response
        if self.end_ns is None and response.first_chunk_ns and response.first_chunk_ns > at:
            was_read_late = response.first_chunk_ns > at + LATE_NS
            response.first_chunk_ns = None if was_read_late else at
        self.end_ns = max(self.end_ns or 0, at)
        blocks = self.saved_blocks if saved else self.sent_blocks
        blocks += list_of(fields_of(entry.get("message")).get("content"))
        response.request_id = response.request_id or request_id_of(entry)

    def drop_made_up_ending(self) -> bool:
        """A stream that broke is saved with a stop reason and the placeholder, too small for its blocks."""
        usage = self.response.usage
        if usage is None or usage.output_tokens is None or usage.output_tokens > _LARGEST_PLACEHOLDER:
            return False
        blocks = map(fields_of, self.saved_blocks)
        written = sum(len(str(block.get(key, ""))) for block in blocks for key in ("text", "id", "input"))
        if written <= usage.output_tokens * _MOST_CHARACTERS_IN_A_TOKEN:
            return False
        usage.output_tokens = self.response.stop_reason = None
        return True


def request_id_of(entry: Mapping[str, Any]) -> str | None:
    return text_of(entry.get("request_id") or entry.get("requestId"))
