"""The rows of a transcript or of a `stream-json` log, with only the fields that are read.

Most of a file is text of which only the length is needed. Such a field is `Raw`, and is never decoded.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.importers.file_kinds import is_array
from otel_claude_agent.importers.files import start_of
from otel_claude_agent.importers.json_values import (
    DAMAGE,
    MAX_DOCUMENT_BYTES,
    TooLargeError,
    decode_leniently,
)

_ABSENT = Raw()
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_TYPES_WITH_FIGURES = ("user", "assistant", "cost-state", "result")
"""A row of any other type can be left out without a call or a dollar being lost."""


class ContentBlock(Struct, gc=False):
    """A block of a message."""

    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Raw = _ABSENT
    text: Raw = _ABSENT
    thinking: Raw = _ABSENT
    tool_use_id: str | None = None
    content: Raw = _ABSENT
    is_error: bool | None = None
    trigger: Any = None


class Message(Struct, gc=False):
    """What the user said, or some blocks of an answer with its usage so far."""

    id: str | None = None
    model: str | None = None
    content: str | list[ContentBlock] | None = None
    stop_reason: str | None = None
    stop_details: Any = None
    usage: dict[str, Any] | None = None
    diagnostics: Any = None


class ToolOutcome(Struct, gc=False, rename="camel"):
    """The CLI's own account of a tool's result."""

    agent_id: Any = None
    """The subagent that the tool started."""


class Row(Struct, gc=False, rename="camel"):
    """A line of a transcript. Which of the fields it has depends on its `type`."""

    parent_uuid: str | None = None
    is_sidechain: bool | None = None
    """Whether it is a subagent's."""
    cwd: str | None = None
    session_id: str | None = None
    git_branch: str | None = None
    agent_id: str | None = None
    type: str = ""
    message: Message | None = None
    request_id: str | None = None
    uuid: str | None = None
    timestamp: datetime | None = None
    tool_use_result: ToolOutcome | list[Raw] | str | float | bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    parent_tool_use_id: str | None = field(default=None, name="parentToolUseID")
    rendered: Raw = _ABSENT
    """What an attachment adds to the prompt."""
    data: Raw = _ABSENT
    """A report of progress."""

    # Of the CLI versions that save their requests.
    id: Any = None
    request_ref: str | None = None
    """The `id` of the request that an answer belongs to."""
    requested_model: str | None = None
    params: Raw = _ABSENT
    shape_hash: str | None = None
    shape: Raw = _ABSENT
    tool_use_id: str | None = None

    # Of errors, notices and totals.
    subtype: str | None = None
    is_api_error_message: bool | None = None
    api_error_status: Any = None
    error: Any = None
    retry_attempt: Any = None
    compact_metadata: Any = None
    start_time: Any = None
    model_usage: Any = None


class LogRow(Row):
    """A line of a `stream-json` log. It has other names for much the same fields."""

    session_id: str | None = field(default=None, name="session_id")
    request_id: str | None = field(default=None, name="request_id")
    parent_tool_use_id: str | None = field(default=None, name="parent_tool_use_id")
    retry_attempt: Any = field(default=None, name="attempt")
    compact_metadata: Any = field(default=None, name="compact_metadata")
    written_at: datetime | None = field(default=None, name="written_at")
    subagent_type: str | None = field(default=None, name="subagent_type")
    error_status: Any = field(default=None, name="error_status")
    event: Any = field(default=None, name="event")
    usage_since_last_result: Any = field(default=None, name="model_usage_since_last_result")

    def __post_init__(self) -> None:
        self.timestamp = self.timestamp or self.written_at
        self.agent_id, self.is_sidechain = self.parent_tool_use_id, self.parent_tool_use_id is not None
        self.is_api_error_message = self.type == "assistant" and self.error is not None
        if self.subtype == "api_retry":
            self.subtype, self.error = "api_error", {"status": self.error_status}
        elif self.subtype == "compact_boundary":
            get = fields_of(self.compact_metadata).get
            sizes = {"preTokens": get("pre_tokens"), "postTokens": get("post_tokens")}
            self.compact_metadata = {"trigger": get("trigger"), **sizes}


class _Progress(Struct, rename="camel"):
    type: Any = None
    agent_id: Any = None
    message: Raw = _ABSENT


class _AnyRow(Struct):
    type: Any = None


_decode_row = msgspec.json.Decoder(Row).decode
_decode_log_row = msgspec.json.Decoder(LogRow).decode
_decode_progress = msgspec.json.Decoder(_Progress | None).decode
_decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_any_row = msgspec.json.Decoder(_AnyRow).decode


def row_of(line: bytes, is_log: bool) -> Row | None:
    """None for an empty line, and for a row of no interest. Damage raises one of `DAMAGE`."""
    decode = _decode_log_row if is_log else _decode_row
    try:
        return decode(line)
    except msgspec.DecodeError:
        line = line.removeprefix(_BYTE_ORDER_MARK).strip()
    if not line:
        return None
    try:
        return decode_leniently(decode, line)
    except msgspec.ValidationError:
        # The CLI keeps adding types of rows, in which a field may have another meaning.
        if decode_leniently(_decode_any_row, line).type in _TYPES_WITH_FIGURES:
            raise
        return None


def relayed_row(progress: Row) -> tuple[Row, bytes] | None:
    """The subagent's row that a `progress` row holds, as its own file would have it, and its JSON."""
    data = _decode_progress(progress.data) if progress.data else None
    if data is None or data.type != "agent_progress":
        return None
    line = bytes(data.message)
    row = row_of(line, is_log=False)
    if row is None:
        return None
    row.session_id, row.cwd, row.git_branch = progress.session_id, progress.cwd, progress.git_branch
    row.is_sidechain, row.agent_id = True, str(data.agent_id or progress.parent_tool_use_id)
    row.parent_tool_use_id = progress.parent_tool_use_id
    row.timestamp = row.timestamp or progress.timestamp
    return row, line


def lines_of(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The JSON of each row. `claude -p --output-format json --verbose` prints its rows as one array."""
    blocks = iter(blocks)
    start = start_of(blocks)
    blocks = chain((start,), blocks)
    return _items_of(blocks) if is_array(start) else _lines_of(blocks)


def _items_of(blocks: Iterable[bytes]) -> Iterator[bytes]:
    document = bytearray()
    for block in blocks:
        document += block
        if len(document) > MAX_DOCUMENT_BYTES:
            raise TooLargeError(f"it is a JSON document of more than {MAX_DOCUMENT_BYTES:,} bytes")
    try:
        yield from map(bytes, _decode_array(document.removeprefix(_BYTE_ORDER_MARK)))
    except DAMAGE:
        yield bytes(document)


def _lines_of(blocks: Iterable[bytes]) -> Iterator[bytes]:
    unended: list[bytes] = []
    for block in blocks:
        lines = io.BytesIO(block).readlines()
        last = [lines.pop()] if lines and not block.endswith(b"\n") else []
        if lines:
            lines[0], unended = b"".join((*unended, lines[0])), []
        yield from lines
        unended += last
        if sum(map(len, unended)) > MAX_DOCUMENT_BYTES:
            raise TooLargeError(f"it has a line of more than {MAX_DOCUMENT_BYTES:,} bytes")
    if unended:
        yield b"".join(unended)
