"""Put a message together from its stream events, doing as little as possible for each."""

from __future__ import annotations

import contextlib
import json
import weakref
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, Protocol

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.fields import code_of, fields_of, list_of, text_of
from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.core.records import INTERRUPTED, Failure, error_code_in
from otel_claude_agent.wire.events import DELTA_FIELDS
from otel_claude_agent.wire.messages import INPUT_COUNTERS
from otel_claude_agent.wire.reported import bedrock_metrics

CUT_SHORT = "incomplete_stream"

_PIECE_GETTERS = {field: attrgetter(f"delta.{field}") for field in DELTA_FIELDS.values()}


class StreamListener(Protocol):
    """Hears of a streamed message as it is put together."""

    def opened(self, message: Mapping[str, Any]) -> None:
        """The message as `message_start` gave it, with the usage of the server's first pass."""

    def block_ended(self, block: Mapping[str, Any]) -> None:
        """Text and thinking are heard of only if the text is kept."""

    def stream_ended(
        self, message: Mapping[str, Any], stream: StreamedMessage, failure: Failure | None, end_ns: int | None
    ) -> None:
        """Called once."""


class _Nobody:
    def opened(self, *_: Any) -> None: ...

    block_ended = stream_ended = opened


class StreamedMessage:
    """One message, put together from its stream's events.

    Nearly all events are deltas, so the reader's loop passes them with no call.
    It counts an event of `delta_class` in `chunks`, and adds `piece_of` it to `pieces` if that is a list.
    Every other event goes to `read`.
    """

    __slots__ = (
        "_blocks",
        "_built_by_helper",
        "_keeps_text",
        "_listener",
        "_message",
        "_opening_output",
        "_pieces",
        "_usage",
        "chunks",
        "delta_class",
        "first_chunk_ns",
        "helper",
        "is_open",
        "only_counts",
        "piece_of",
        "pieces",
    )

    def __init__(self, listener: StreamListener, keeps_text: bool) -> None:
        self._listener = listener
        self._keeps_text = keeps_text
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[int, dict[str, list[Any]]] = {}
        """For each block that is kept, what has arrived for each of its fields."""
        self._opening_output: Any = None
        self.first_chunk_ns: int | None = None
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
                self._open(fields_of(fields.get("message")))
                self._revise(fields.get("usage"))
            elif kind == "message_delta":
                delta = fields_of(fields.get("delta"))
                for name in ("stop_reason", "stop_details", "stop_sequence", "container"):
                    self._message[name] = delta.get(name) or self._message.get(name)
                self._revise(delta.get("usage"))
                self._revise(fields.get("usage"))
            elif kind == "message_stop":
                self._revise(fields.get("usage") or fields_of(fields.get("message")).get("usage"))
                # Bedrock's own counts fill gaps only: they leave out what the server's tools did.
                metrics = bedrock_metrics(fields)
                self._revise({name: count for name, count in metrics.items() if not self._usage.get(name)})
                self._settle_output()
                self.end()
            elif kind == "error":
                error = fields_of(fields.get("error"))
                kind = code_of(error.get("type")) or CUT_SHORT
                self.end(Failure(kind, text_of(error.get("message")), error_code=error_code_in(error)))
        except Exception:
            record_fault()

    def exhausted(self) -> None:
        if self.is_open:
            self.end(Failure(CUT_SHORT, "The stream ended before the message did."))

    def failed(self, error: BaseException) -> None:
        if self.is_open:
            self.end(None if isinstance(error, GeneratorExit) else Failure.of(error))

    def end(self, failure: Failure | None = None, end_ns: int | None = None) -> None:
        if not self.is_open:
            return
        self.is_open = False
        message = self._message
        while self._pieces:
            block = self._join(index := next(iter(self._pieces)), self._pieces.pop(index))
            if message.get("stop_reason") == "tool_use":
                self._listener.block_ended(block)
        message["usage"] = self._usage or None
        message["content"] = list(self._blocks.values())
        if failure is None and not message.get("stop_reason"):
            message["stop_reason"] = INTERRUPTED
        self._tell_of_end(message, failure, end_ns)

    def end_as(self, whole: Mapping[str, Any], failure: Failure | None, end_ns: int | None) -> None:
        """For a message that came in one piece after all."""
        if self.is_open:
            self.is_open = False
            for block in list_of(whole.get("content")) if whole.get("stop_reason") == "tool_use" else ():
                self._listener.block_ended(block)
            self._tell_of_end(whole, failure, end_ns)

    def _tell_of_end(self, message: Mapping[str, Any], failure: Failure | None, end_ns: int | None) -> None:
        # This lives as long as the response, which the listener holds through a failure's traceback.
        listener, self._listener = self._listener, _Nobody()
        listener.stream_ended(message, self, failure, end_ns)

    def _open(self, message: Mapping[str, Any]) -> None:
        self._message = dict(message)
        if usage := fields_of(message.get("usage")):
            # The count of output tokens at the start is a placeholder, unless the message is already whole.
            self._opening_output = usage.get("output_tokens")
            self._usage = {
                **usage,
                "output_tokens": self._opening_output if message.get("stop_reason") else None,
            }
            self._listener.opened({**message, "usage": self._usage})
        for index, block in enumerate(list_of(message.get("content"))):
            self._start_block(index, fields_of(block))
            self._stop_block(index)

    def _revise(self, later: Any) -> None:
        if later := fields_of(later):
            self._usage = revised_usage(self._usage, later)

    def _settle_output(self) -> None:
        """Some endpoints count the output at the start alone. A placeholder is no more than the deltas."""
        if self.chunks and self._usage and not self._usage.get("output_tokens"):
            count = self._opening_output
            self._usage["output_tokens"] = count if type(count) is int and count > self.chunks else None

    def _start_block(self, index: Any, block: Mapping[str, Any]) -> None:
        self.delta_class, self.only_counts = None, False
        kind = block.get("type")
        if kind == "fallback" and (model := text_of(fields_of(block.get("to")).get("model"))):
            self._message["model"] = model
        if self.first_chunk_ns is None and (block.get("name") or block.get("text")):
            self.first_chunk_ns = time_ns()
        if type(index) is int and (self._keeps_text or kind not in ("text", "thinking")):
            self._blocks[index], self._pieces[index] = dict(block), {}

    def _add_delta(self, event_class: type, index: Any, delta: Mapping[str, Any]) -> None:
        field = DELTA_FIELDS.get(text_of(delta.get("type")) or "")
        if field is None or not (piece := delta.get(field)):
            # Once output has begun, a signature or a citation is a chunk too, as in the reader's loop.
            self.chunks += self.first_chunk_ns is not None
            if type(index) is int and index in self._pieces:
                _annotate(self._blocks[index], delta)
            return
        self.chunks += 1
        self.first_chunk_ns = self.first_chunk_ns or time_ns()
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
            self._listener.block_ended(self._join(index, self._pieces.pop(index)))

    def _join(self, index: int, fields: dict[str, list[Any]]) -> dict[str, Any]:
        block = self._blocks[index]
        for field, pieces in fields.items():
            try:
                joined = "".join(pieces)
            except TypeError:
                joined = "".join(filter(None, map(text_of, pieces)))
            block[field] = (text_of(block.get(field)) or "") + joined
        if index in self._built_by_helper:
            built = self._built_by_helper.pop(index)
            block["text"], block["citations"] = built.text, getattr(built, "citations", None)
        if arguments := block.pop("partial_json", None):
            try:
                block["input"] = json.loads(arguments)
            except (TypeError, ValueError, RecursionError):
                block["input"] = arguments
        return block


def _annotate(block: dict[str, Any], delta: Mapping[str, Any]) -> None:
    if signature := delta.get("signature"):
        block["signature"] = signature
    elif citation := delta.get("citation"):
        block["citations"] = [*list_of(block.get("citations")), citation]


def gives_final_usage(event: Mapping[str, Any]) -> bool:
    """Whether the event has the stop reason and every count. A gateway may keep some for a later event."""
    if event.get("type") != "message_delta" or not fields_of(event.get("delta")).get("stop_reason"):
        return False
    usage = fields_of(event.get("usage"))
    has_each_counter = all(type(usage.get(name)) is int for name in INPUT_COUNTERS)
    return has_each_counter and bool(_input_total(usage) and usage.get("output_tokens"))


def revised_usage(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Counts are cumulative, so a later one replaces an earlier one, and a later 0 says nothing."""
    usage = _revised(earlier, later)
    if _input_total(later) == _input_total(earlier) > 0:
        # The same total under other counters: here a 0 does mean that tokens have moved.
        usage.update({name: later.get(name) or 0 for name in INPUT_COUNTERS})
    return usage


def _revised(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    usage = dict(earlier)
    for name, value in later.items():
        if value is None:
            continue
        if (known := usage.get(name)) and (parts := fields_of(known)):
            usage[name] = _revised(parts, fields_of(value))
        elif value or not known:
            usage[name] = value
    return usage


def _input_total(usage: Mapping[str, Any]) -> int:
    return sum(count for name in INPUT_COUNTERS if type(count := usage.get(name)) is int)
