"""Put a message together from its stream events, doing as little as possible for each."""

from __future__ import annotations

import contextlib
import json
import weakref
from collections.abc import Mapping
from operator import attrgetter
from time import time_ns
from typing import Any

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.core.records import INTERRUPTED, Failure
from otel_claude_agent.integrations.anthropic_sdk.exchange import Exchange
from otel_claude_agent.tracing import awaited_tools
from otel_claude_agent.wire.messages import read_message

CUT_SHORT = "incomplete_stream"

# The field of a delta that holds its output, which is also the field of the block that it adds to.
_OUTPUT_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}
_PIECE_GETTERS = {field: attrgetter(f"delta.{field}") for field in _OUTPUT_FIELDS.values()}


class StreamedMessage:
    """Nearly all events are deltas, so the reader's loop passes them with no call.

    It counts an event of `delta_class` in `chunks`, and adds `piece_of` it to `pieces` if that is a list.
    Every other event goes to `read`.
    """

    __slots__ = (
        "_awaited",
        "_blocks",
        "_built_by_helper",
        "_exchange",
        "_first_chunk_ns",
        "_keeps_text",
        "_message",
        "_pieces",
        "_usage",
        "chunks",
        "delta_class",
        "helper",
        "is_open",
        "only_counts",
        "piece_of",
        "pieces",
    )

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._keeps_text = exchange.call.wants_reply
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[int, dict[str, list[Any]]] = {}
        """For each block that is kept, what has arrived for each of its fields."""
        self._awaited: list[awaited_tools.AwaitedTool] = []
        self._first_chunk_ns: int | None = None
        self.chunks = 0
        self.delta_class: type | None = None
        self.pieces: list[Any] | None = None
        self.only_counts = False
        """Whether nothing but their number is wanted of the next deltas."""
        self.piece_of = _PIECE_GETTERS["text"]
        self.is_open = True
        self.helper: weakref.ref[Any] | None = None
        """The `messages.stream()` that reads these events. It joins the text itself, so we need not."""
        self._built_by_helper: dict[int, Any] = {}

    def read(self, event: Any) -> None:
        try:
            fields = fields_of(event)
            kind = fields.get("type")
            if kind == "content_block_delta":
                self._add_delta(type(event), fields.get("index"), fields_of(fields.get("delta")))
            elif kind == "content_block_start":
                self._start_block(fields.get("index"), fields_of(fields.get("content_block")))
            elif kind == "content_block_stop":
                self._stop_block(fields.get("index"))
            elif kind == "message_start":
                self._message = dict(fields_of(fields.get("message")))
                # The count of output tokens at the start is a placeholder.
                self._usage = {**fields_of(self._message.get("usage")), "output_tokens": None}
                self._exchange.call.progress(read_message({**self._message, "usage": self._usage}))
            elif kind == "message_delta":
                self._message["stop_reason"] = fields_of(fields.get("delta")).get("stop_reason")
                for counter, revised in fields_of(fields.get("usage")).items():
                    if revised is not None:
                        self._usage[counter] = revised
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
        if self.is_open:
            self.end(None if isinstance(error, GeneratorExit) else Failure.of(error))

    def end(self, failure: Failure | None = None) -> None:
        if not self.is_open:
            return
        self.is_open = False
        message = self._message
        while self._pieces:
            self._join(*self._pieces.popitem())
        message["usage"] = self._usage or None
        message["content"] = list(self._blocks.values())
        if failure is None and not message.get("stop_reason"):
            message["stop_reason"] = INTERRUPTED
        for tool in self._awaited:
            tool.asked_ns = time_ns()
        self._exchange.call.record.chunks = self.chunks
        self._exchange.finish(message, failure, self._first_chunk_ns)

    def _start_block(self, index: Any, block: Mapping[str, Any]) -> None:
        self.delta_class, self.only_counts = None, False
        if self._first_chunk_ns is None and (block.get("name") or block.get("text")):
            self._first_chunk_ns = time_ns()
        if type(index) is int and (self._keeps_text or block.get("type") == "tool_use"):
            self._blocks[index], self._pieces[index] = dict(block), {}

    def _add_delta(self, event_class: type, index: Any, delta: Mapping[str, Any]) -> None:
        field = _OUTPUT_FIELDS.get(text_of(delta.get("type")) or "")
        if field is None or not (piece := delta.get(field)):
            # Once output has begun, a signature or a citation is a chunk too, as in the reader's loop.
            self.chunks += self._first_chunk_ns is not None
            return
        self.chunks += 1
        self._first_chunk_ns = self._first_chunk_ns or time_ns()
        # The class is quicker to check than a pydantic field, but only the SDK's own is for deltas alone.
        delta_class = event_class if event_class.__name__.endswith("ContentBlockDeltaEvent") else None
        if not self._pieces:
            self.delta_class, self.pieces, self.only_counts = delta_class, None, True
        elif type(index) is int and index in self._pieces:
            pieces = self._pieces[index].setdefault(field, [])
            pieces.append(piece)
            if len(self._pieces) == 1:
                self.delta_class, self.piece_of = delta_class, _PIECE_GETTERS[field]
                self.pieces = None if field == "text" and self._leave_to_helper(index) else pieces

    def _leave_to_helper(self, index: int) -> bool:
        with contextlib.suppress(AssertionError, AttributeError, LookupError, TypeError):
            block = self.helper().current_message_snapshot.content[index]  # type: ignore[misc, union-attr]
            if isinstance(block.text, str):
                self._built_by_helper[index] = block
        return index in self._built_by_helper

    def _stop_block(self, index: Any) -> None:
        self.delta_class, self.only_counts = None, False
        if type(index) is int and index in self._pieces:
            block = self._join(index, self._pieces.pop(index))
            # A program may run the tool now, while the stream is still open.
            if tool := awaited_tools.expect(self._exchange.call, block):
                self._awaited.append(tool)

    def _join(self, index: int, fields: dict[str, list[Any]]) -> dict[str, Any]:
        block = self._blocks[index]
        for field, pieces in fields.items():
            try:
                joined = "".join(pieces)
            except TypeError:
                joined = "".join(filter(None, map(text_of, pieces)))
            block[field] = (text_of(block.get(field)) or "") + joined
        if index in self._built_by_helper:
            block["text"] = self._built_by_helper.pop(index).text
        if arguments := block.pop("partial_json", None):
            try:
                block["input"] = json.loads(arguments)
            except (TypeError, ValueError, RecursionError):
                block["input"] = arguments
        return block
