"""Tells by its start what kind of file it is: a transcript, or something that cannot be read."""

import re

from otel_claude_agent.core.wording import visible

_SAVE = "; --save writes a file that can be read"
_UNPACK = "; unpack it first"
_SIGNS = (
    (rb"\A\s*\Z", "empty"),
    (rb"\APK\x03\x04", "a zip archive" + _UNPACK),
    (rb"\A\x28\xb5\x2f\xfd", "compressed with zstd" + _UNPACK),
    (rb"\A(BZh\d|\xfd7zXZ|7z\xbc\xaf|\x1f\x8b)", "a compressed archive" + _UNPACK),
    (rb"\A.{257}ustar", "a tar archive" + _UNPACK),
    (rb"\A%PDF", "a PDF document"),
    (rb"\A(\x89PNG|\xff\xd8\xff|GIF8)", "an image"),
    (rb"\ASQLite format", "an SQLite database"),
    (rb"\A(\0..[^\0])?\n.{1,12}\n.{0,2000}?\x0cservice\.name\x12", "OTLP in protobuf; export it as JSON"),
    (rb"\A.{0,2000}?[\0-\x08]", "binary data"),
    (rb"\A\s*<(?i:!doctype html|html)", "an HTML page"),
    (rb"\A\s*<", "XML or HTML"),
    (rb'\{\s*"trace"\s*:\s*\{\s*"events"', "the output of --trace-format json" + _SAVE),
    (rb'\A\{"tape":', "a tape; otel-claude run --replay TAPE --save FILE makes a run of it"),
    (rb"LLM request|Trace summary:", "the text of a live trace" + _SAVE),
    (rb'\A\s*\{\s*"(summary|base)"\s*:\s*\{\s*"toolCalls"', "the output of report or compare"),
    (rb'"(resourceSpans|batches|data)"\s*:\s*(\[\s*\]|null)', "an export in which no trace was found"),
    (
        rb'"(resourceSpans|batches|operationName|span_id|resource_spans)"',
        "a file of spans that is torn or damaged",
    ),
    (rb'"resource(Metrics|_metrics)"', "OpenTelemetry metrics, with no spans"),
    (rb'"resourceLogs"|"severity_number"', "OpenTelemetry logs, with no spans"),
    (rb'"localEndpoint"', "spans in Zipkin's format; export them as OTLP JSON"),
    (rb'\A\s*\{\s*"log"\s*:\s*\{', "a browser's HAR recording"),
    (rb"\A(#!|\"\"\"|import |from \w+ import)", "a program; otel-claude run --save FILE records one"),
)
_FIRST_KEY = re.compile(rb'\s*(?:\[\s*)?\{\s*"([^"]{1,40})"')
_TABLE = re.compile(rb"[^\n,;\t]{0,40}([,;\t][^\n,;\t]{0,40})+\r?\n")
_TRANSCRIPT_KEY = re.compile(rb'"(?:sessionId|parentUuid|leafUuid|messageId)"\s*:')
_SPAN_KEY = re.compile(rb'"(?:spanId|spanID|span_id)"\s*:')
START_BYTES = 2**16


def is_transcript(start: bytes) -> bool:
    start = start[:START_BYTES].removeprefix(b"\xef\xbb\xbf")
    rows = (line for line in start.split(b"\n") if line.lstrip().startswith(b"{") and b'"type"' in line)
    # A program's log lines may look like rows and stand among its spans.
    first_span = found.start() if (found := _SPAN_KEY.search(start)) else None
    has_spans = first_span is not None and b'"parentUuid"' not in start[:first_span]
    return not has_spans and any(map(_TRANSCRIPT_KEY.search, rows))


def seems_to_be(start: bytes) -> str:
    start = start[:START_BYTES].removeprefix(b"\xef\xbb\xbf")
    for sign, description in _SIGNS:
        if re.search(sign, start, re.DOTALL):
            return description
    if key := _FIRST_KEY.match(start):
        return f'JSON of another kind, whose first key is "{visible(key[1].decode(errors="replace"))}"'
    if start.lstrip().startswith((b"{", b"[")):
        return "JSON of another kind"
    return "a table, such as CSV" if _TABLE.match(start) else "plain text"
