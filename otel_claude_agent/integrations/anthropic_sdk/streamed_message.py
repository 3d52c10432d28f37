"""Put a message together from its stream events, doing as little as possible for each."""

from __future__ import annotations

import json
from collections.abc import Mapping
from time import time_ns
from typing import Any

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.genai import awaited_tools
from otel_claude_agent.genai.chat_attributes import INTERRUPTED
from otel_claude_agent.genai.records import Failure
from otel_claude_agent.genai.runtime import runtime
from otel_claude_agent.integrations.anthropic_sdk.exchange import Exchange

DELTA = "content_block_delta"
CUT_SHORT = "incomplete_stream"

# The field of a delta that holds its output, which is also the field of the block that it adds to.
_OUTPUT_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


class StreamedMessage:
    """The reader's loop counts deltas and, while `kept` is a list, appends them. The rest go to `read`."""

    __slots__ = (
        "_awaited",
        "_blocks",
        "_exchange",
        "_first_chunk_ns",
        "_keeps_text",
        "_message",
        "_usage",
        "chunks",
        "is_open",
        "kept",
        "last_ns",
        "quick_type",
    )

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._keeps_text = runtime.captures_content or bool(exchange.call.listeners)
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[Any, dict[str, Any]] = {}
        self._awaited: list[awaited_tools.AwaitedTool] = []
        self._first_chunk_ns: int | None = None
        self.quick_type: object = _NOTHING_YET
        """The type of event that needs no `read`: the delta, once the first output has been timed."""
        self.kept: list[Any] | None = [] if self._keeps_text else None
        self.chunks = 0
        self.last_ns = time_ns()
        self.is_open = True

    def read(self, event: Any) -> None:
        try:
            fields = fields_of(event)
            kind = fields.get("type")
            if kind == DELTA:
                self._read_delta(event, fields_of(fields.get("delta")))
            elif kind == "content_block_start":
                self._start_block(fields.get("index"), fields_of(fields.get("content_block")))
            elif kind == "content_block_stop":
                self._stop_block(fields.get("index"))
            elif kind == "message_start":
                self._message = dict(fields_of(fields.get("message")))
                # The count of output tokens at the start is a placeholder.
                self._usage = {**fields_of(self._message.get("usage")), "output_tokens": None}
            elif kind == "message_delta":
                self._message["stop_reason"] = fields_of(fields.get("delta")).get("stop_reason")
                revised = fields_of(fields.get("usage"))
                self._usage.update({key: value for key, value in revised.items() if value is not None})
            elif kind == "message_stop":
                self.end()
            elif kind == "error":
                error = fields_of(fields.get("error"))
                self.end(Failure(text_of(error.get("type")) or CUT_SHORT, text_of(error.get("message"))))
        except Exception:
            record_fault()

    def exhausted(self) -> None:
        if self.is_open:
            self.end(Failure(CUT_SHORT, "The stream ended before message_stop."))

    def failed(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            self.dropped()
        elif self.is_open:
            self.end(Failure.of(error))

    def dropped(self, failure: Failure | None = None) -> None:
        """Noticed at some later time, so it ends where the program last read."""
        self.end(failure, None if failure else self.last_ns)

    def end(self, failure: Failure | None = None, end_ns: int | None = None) -> None:
        if not self.is_open:
            return
        self.is_open = False
        message = self._message
        try:
            self._add_kept()
        except Exception:
            record_fault()
        self.kept = None
        message["usage"] = self._usage or None
        message["content"] = list(self._blocks.values())
        if failure is None and not message.get("stop_reason"):
            message["stop_reason"] = INTERRUPTED
        for tool in self._awaited:
            tool.asked_ns = end_ns or time_ns()
        self._exchange.call.chunks = self.chunks
        self._exchange.finish(message, failure, self._first_chunk_ns, end_ns)

    def _note_output(self) -> None:
        if self._first_chunk_ns is None:
            self._first_chunk_ns = time_ns()
            self.quick_type = DELTA

    def _read_delta(self, event: Any, delta: Mapping[str, Any]) -> None:
        if any(delta.get(field) for field in _OUTPUT_FIELDS.values()):
            self.chunks += 1
            self._note_output()
        if self.kept is not None:
            self.kept.append(event)

    def _start_block(self, index: Any, block: Mapping[str, Any]) -> None:
        if block.get("name") or block.get("text"):
            self._note_output()
        if type(index) is int and (self._keeps_text or block.get("type") == "tool_use"):
            self._blocks[index] = dict(block)
            if self.kept is None:
                self.kept = []

    def _stop_block(self, index: Any) -> None:
        self._add_kept()
        block = self._blocks.get(index) if type(index) is int else None
        if block is None:
            return
        if arguments := block.pop("partial_json", None):
            try:
                block["input"] = json.loads(arguments)
            except (ValueError, RecursionError):
                block["input"] = arguments
        # A program may run the tool now, while the stream is still open.
        if tool := awaited_tools.expect(self._exchange.call, block, self._exchange.profile.tracer):
            self._awaited.append(tool)

    def _add_kept(self) -> None:
        if not self.kept:
            return
        for (index, field), pieces in _grouped_output(self.kept).items():
            if (block := self._blocks.get(index)) is not None:
                block[field] = (text_of(block.get(field)) or "") + "".join(pieces)
        self.kept.clear()


_NOTHING_YET = object()


def _grouped_output(events: list[Any]) -> dict[tuple[int, str], list[str]]:
    try:
        # Nearly always these are the SDK's models, all text for one block.
        if events[0].index == events[-1].index:
            return {(events[0].index, "text"): ["".join([event.delta.text for event in events])]}
    except (AttributeError, TypeError):
        pass
    grouped: dict[tuple[int, str], list[str]] = {}
    for event in map(fields_of, events):
        delta, index = fields_of(event.get("delta")), event.get("index")
        field = _OUTPUT_FIELDS.get(text_of(delta.get("type")) or "")
        if field and type(index) is int and (piece := text_of(delta.get(field))):
            grouped.setdefault((index, field), []).append(piece)
    return grouped
