"""One answer of the model, put together from its rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import NO_FIELDS, code_of, fields_of, text_of
from otel_claude_agent.core.records import Failure
from otel_claude_agent.core.usage import first_pass
from otel_claude_agent.importers.transcripts.calls import Call
from otel_claude_agent.importers.transcripts.rows import ContentBlock, Message, Row
from otel_claude_agent.importers.transcripts.sizes import GrowingPrompt, size_reply
from otel_claude_agent.wire.messages import INPUT_COUNTERS, read_message

_NO_MODEL = "<synthetic>"
_COUNTERS = (*INPUT_COUNTERS, "output_tokens")
_MOST_TOKENS = 10**12
_USUAL_BLOCKS = ("text", "thinking", "tool_use")


def is_model_call(row: Row, message: Message) -> bool:
    """False for the CLI's own remark, and for the copy of a message that it keeps past a compaction."""
    if row.is_api_error_message:
        return True
    if message.model == _NO_MODEL or message.usage is None:
        return False
    _check_counts(message.usage)
    return any(map(message.usage.get, INPUT_COUNTERS))


class Answer:
    """Fills in a call. `add` each of its rows, the first too, and then `end` it."""

    def __init__(self, call: Call, row: Row, message: Message, prompt: GrowingPrompt) -> None:
        self.call = call
        call.answer_id = message.id or str(row.uuid)
        self._first_row, self._first, self._stop = row, message, message
        self._usage = message.usage if message.model != _NO_MODEL else None
        self._length = 0
        self._other_blocks: list[dict[str, Any]] = []
        """Those of server tools and fallbacks, which bear on the price."""
        self._prompt = prompt
        if row.is_api_error_message:
            status = row.api_error_status if type(row.api_error_status) is int else None
            call.record.failure = Failure(code_of(row.error) or "api_error", None, status)
        self._sent = prompt.send() if self._usage else None

    def goes_on_in(self, row: Row, message: Message) -> bool:
        first_row = self._first_row
        if message.id != self._first.id or message.id is None or message.model != self._first.model:
            return False
        # A gateway may give every answer one id.
        if row.request_ref or row.request_id:
            return row.request_ref == first_row.request_ref and row.request_id == first_row.request_id
        return _inputs_of(message) == _inputs_of(self._first)

    def add(self, message: Message, time_ns: int) -> list[ContentBlock]:
        """Returns the calls of tools in this row."""
        record = self.call.record
        record.end_ns = max(time_ns, record.start_ns)
        if message.stop_reason:
            self._stop = message
        usage = message.usage
        if usage and self._usage and usage != self._usage:
            _check_counts(usage)
            if _output_of(usage) >= _output_of(self._usage):
                self._usage = usage
        tool_calls = []
        for block in message.content if isinstance(message.content, list) else ():
            self._length += len(block.text) + len(block.input) + len(block.thinking)
            if block.type == "tool_use":
                tool_calls.append(block)
            elif block.type not in _USUAL_BLOCKS:
                self._other_blocks.append({"type": block.type, "trigger": block.trigger})
        return tool_calls

    def add_end_of_stream(self, message_delta: Mapping[str, Any]) -> None:
        """A log's rows have the usage as the stream began. With partial messages it has the end too."""
        delta, final = fields_of(message_delta.get("delta")), fields_of(message_delta.get("usage"))
        if self._usage and not self._stop.stop_reason:
            self._usage = self._usage | {name: count for name, count in final.items() if count is not None}
            self._stop = Message(
                stop_reason=text_of(delta.get("stop_reason")), stop_details=delta.get("stop_details")
            )

    def end(self) -> None:
        record, first = self.call.record, self._first
        if self._usage:
            record.response = read_message(
                {
                    "id": first.id,
                    "model": first.model,
                    "usage": self._usage,
                    "diagnostics": first.diagnostics,
                    "stop_reason": self._stop.stop_reason,
                    "stop_details": self._stop.stop_details,
                    "content": self._other_blocks,
                }
            )
            record.response.message = NO_FIELDS
            record.response.request_id = self._first_row.request_id
            record.request.model = record.request.model or first.model
        if self._sent and (usage := record.response.usage):
            new_messages, reply = self._sent
            self.call.prompt = self._prompt.measure(new_messages, first_pass(usage))
            size_reply(reply, self._length, usage.output_tokens or 0)
        record.response.retries = len(self.call.retries)


def _check_counts(usage: Mapping[str, Any]) -> None:
    """A count that is no number would otherwise pass for 0."""
    for count in map(usage.get, _COUNTERS):
        if count is not None and not (type(count) is int and 0 <= count < _MOST_TOKENS):
            raise ValueError("a count of tokens that is no whole number")


def _inputs_of(message: Message) -> list[object]:
    return list(map((message.usage or {}).get, INPUT_COUNTERS))


def _output_of(usage: Mapping[str, Any]) -> int:
    count = usage.get("output_tokens")
    return count if type(count) is int else 0
