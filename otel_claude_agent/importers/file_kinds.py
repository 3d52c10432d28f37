"""Tells by its start what kind of file it is: one of Claude Code's, or something that cannot be read."""

import io
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_claude_agent.core.wording import visible

START_BYTES = 2**16

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_TRANSCRIPT_ROW = re.compile(rb'"(?:sessionId|parentUuid|leafUuid|messageId)"\s*:')
_LOG_ROW = re.compile(rb'"type"\s*:\s*"(?:system|assistant|user|result)"')
_SPAN_KEY = re.compile(rb'"(?:spanId|spanID|span_id)"\s*:')
_SIGN_OF_SPANS = re.compile(rb"(?i)spans|span_?id|batches|tokens")
_SESSION_ID = re.compile(rb'"sessionId"\s*:\s*"([^"]+)"')
_ARCHIVE = re.compile(
    rb"PK\x03\x04|\x28\xb5\x2f\xfd|BZh\d|\xfd7zXZ|7z\xbc\xaf|\x1f\x8b|.{257}ustar", re.DOTALL
)
_ARRAY_OF_OBJECTS = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{")
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08]")
_FIRST_KEY = re.compile(rb'(?:\[\s*)?\{\s*"([^"]*)')
_SIGN_OF_CALLS = re.compile(
    rb'gen_ai\.|llm\.token_count|service\.name|"cache_read_input_tokens".*"session_id"'
)


class WrongKind(NamedTuple):
    """What a file in which no span was found seems to be."""

    description: str
    may_hold_calls: bool = False


EMPTY = WrongKind("empty")


def is_transcript(start: bytes) -> bool:
    return any(_TRANSCRIPT_ROW.search(row) for row in _typed_rows(start, b'"parentUuid"'))


def is_stream_log(start: bytes) -> bool:
    """Whether it is what `claude -p` printed with `--output-format stream-json` or `json`."""
    rows = [start] if is_array(start) and not _SPAN_KEY.search(start) else _typed_rows(start, b'"session_id"')
    return any(b'"session_id"' in row and b'"parentUuid"' not in row and _LOG_ROW.search(row) for row in rows)


def is_array(start: bytes) -> bool:
    return _ARRAY_OF_OBJECTS.match(start) is not None


def _typed_rows(start: bytes, own_key: bytes) -> Iterator[bytes]:
    """A program's log lines may look like rows and stand among its spans, so a file of spans has none."""
    start = start[:START_BYTES].removeprefix(_BYTE_ORDER_MARK)
    first_row = start.find(own_key)
    if _SPAN_KEY.search(start, 0, len(start) if first_row < 0 else first_row):
        return
    for line in io.BytesIO(start):
        if line.lstrip().startswith(b"{") and b'"type"' in line:
            yield line


def sessions_in(start: bytes) -> set[bytes]:
    """The ids of the sessions whose rows a transcript begins with."""
    return set(_SESSION_ID.findall(start))


def wrong_kind_of(start: bytes) -> WrongKind:
    is_whole = len(start) < START_BYTES
    start = start[:START_BYTES].removeprefix(_BYTE_ORDER_MARK)
    text, has_signs = start.strip(), _SIGN_OF_CALLS.search(start) is not None
    if not text:
        return EMPTY
    if _ARCHIVE.match(start):
        return WrongKind("an archive; unpack it first", may_hold_calls=True)
    if _CONTROL_CHARACTER.search(start):
        return WrongKind("binary data; if it is OTLP in protobuf, export it as JSON", has_signs)
    first_key = _FIRST_KEY.match(text)
    if first_key and is_whole and not _begins_with_a_document(text):
        return WrongKind("JSON that is torn or damaged", has_signs or text.startswith(b'{"resource'))
    if first_key and first_key[1] == b"tape":
        return WrongKind("a tape, which is for run --replay")
    if first_key:
        key = visible(first_key[1].decode(errors="replace"), 40)
        return WrongKind(f'JSON of another kind, whose first key is "{key}"', has_signs)
    return WrongKind("JSON of another kind" if _begins_with_a_document(text) else "plain text")


def is_unrelated_json(line: bytes) -> bool:
    """Whether a line among spans is a whole object that has nothing of a span or a call, as a log line is."""
    if not line.startswith(b"{") or _SIGN_OF_SPANS.search(line) or _SIGN_OF_CALLS.search(line):
        return False
    try:
        return bool(json.loads(line))
    except (ValueError, RecursionError):
        return False


def _begins_with_a_document(text: bytes) -> bool:
    try:
        document, _ = json.JSONDecoder().raw_decode(text.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return isinstance(document, (dict, list))
