"""Cuts a file of spans into its JSON documents, and gives each to the reader of the file's format."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from otel_claude_agent.core.steps import Step
from otel_claude_agent.importers import console_json, jaeger_json, otlp_json
from otel_claude_agent.importers.file_kinds import is_unrelated_json
from otel_claude_agent.importers.json_values import DAMAGE, MAX_DOCUMENT_BYTES, TooLargeError

MAX_PREAMBLE_BYTES = 16 * 2**20
"""A file with no document in this much of its start is not a trace."""

_LONGEST_START = 1024
_BETWEEN_DOCUMENTS = b" \t\r\n[],\xef\xbb\xbf"
"""Empty lines, byte order marks, and an array around the documents."""


class _Format(NamedTuple):
    start: re.Pattern[bytes]
    """It can stand neither in a JSON string, whose quotes are escaped, nor deeper in a document."""
    steps_of: Callable[[bytes | bytearray, Container[str]], Iterable[Step | None]]
    steps_of_lines: Callable[[bytes, Container[str]], list[Step] | None] = lambda lines, left_out: None
    """For a format that is saved with a document on each line. None if the lines are not all sound."""
    is_among_other_output: bool = False


_OTLP = _Format(
    re.compile(rb'\{\s*"(?:(?:result|trace)"\s*:\s*\{\s*")?(?:resource(?:Spans|Metrics|Logs)|batches)"'),
    otlp_json.steps_of,
    otlp_json.steps_of_lines,
)
_JAEGER_EXTRAS = rb'(?:\s*"(?:total|limit|offset|errors)"\s*:\s*\w+\s*,)*'
_JAEGER_DATA, _JAEGER_TRACE = rb'\s*"data"\s*:\s*\[\s*', rb'\s*"(?:traceID|spans|processes|warnings)"'
_FORMATS = (
    _OTLP,
    _Format(re.compile(rb"\{%b%b\{%b" % (_JAEGER_EXTRAS, _JAEGER_DATA, _JAEGER_TRACE)), jaeger_json.steps_of),
    _Format(re.compile(rb'\{\s*"traceID"\s*:\s*"\w+"\s*,\s*"spans"'), jaeger_json.steps_of),
    _Format(
        re.compile(rb'\{\s*"name"\s*:\s*"(?:[^"\\]|\\.){0,800}"\s*,\s*"context"\s*:\s*\{\s*"trace_id"'),
        console_json.steps_of,
        is_among_other_output=True,
    ),
)


def read_spans(
    blocks: Iterable[bytes], on_damage: Callable[[int], object], left_out: Container[str] = ()
) -> Iterator[Step]:
    """In the file's order, without the attributes in `left_out`. `on_damage` gets a line's number."""
    blocks = iter(blocks)
    start, span_format = _format_of(blocks)
    if span_format is None:
        return
    for line, steps in _decoded(chain((start,), blocks), span_format, left_out):
        for step in steps:
            if step is None:
                on_damage(line)
            else:
                yield step


def _decoded(
    blocks: Iterable[bytes], span_format: _Format, left_out: Container[str]
) -> Iterator[tuple[int, Iterable[Step | None]]]:
    """Each document's line and steps. Sound lines come many at a time, with no search for their starts."""
    cutter = _Cutter(span_format.start)
    for block in blocks:
        # The first line may have begun in the block before, and the last may go on in the next.
        start, end = block.find(b"\n") + 1, block.rfind(b"\n") + 1
        for line, piece in cutter.add(block[:start]):
            yield from _decode(line, piece, span_format, left_out)
        is_between = not cutter.pending or cutter.pending.endswith((b"}\n", b"}\r\n"))
        lines = block[start:end]
        steps = span_format.steps_of_lines(lines, left_out) if is_between else None
        if steps:
            yield from _decode(*cutter.rest(), span_format, left_out)
            yield cutter.line, steps
            cutter.line += len(io.BytesIO(lines).readlines())  # Several times quicker than `count`.
        for line, piece in cutter.add(block[end if steps else start :]):
            yield from _decode(line, piece, span_format, left_out)
    yield from _decode(*cutter.rest(), span_format, left_out)


def _format_of(blocks: Iterator[bytes]) -> tuple[bytes, _Format | None]:
    """By the first document. Also returns what had to be read."""
    start = bytearray()
    for block in blocks:
        searched = max(len(start) - _LONGEST_START, 0)
        start += block
        if found := {
            match.start(): each for each in _FORMATS if (match := each.start.search(start, searched))
        }:
            return bytes(start), found[min(found)]
        if len(start) > MAX_PREAMBLE_BYTES:
            return b"", None
    # Its documents may have another key first.
    return bytes(start), _OTLP


class _Cutter:
    """Cuts text into pieces, each with the number of its first line, that run up to the next document."""

    def __init__(self, starts: re.Pattern[bytes]) -> None:
        self.pending, self.line = bytearray(), 1
        self._starts, self._searched = starts, 0

    def add(self, text: bytes) -> Iterator[tuple[int, bytearray]]:
        pending, cut = self.pending, 0
        pending += text
        for start, end in [found.span() for found in self._starts.finditer(pending, self._searched)]:
            if start > cut:
                yield self.line, pending[cut:start]
                self.line += pending.count(b"\n", cut, start)
            cut, self._searched = start, end
        del pending[:cut]
        self._searched = max(self._searched - cut, len(pending) - _LONGEST_START)
        if len(pending) > MAX_DOCUMENT_BYTES:
            raise TooLargeError(
                f"line {self.line:,} starts a JSON document of more than {MAX_DOCUMENT_BYTES:,} bytes"
            )

    def rest(self) -> tuple[int, bytearray]:
        line, piece = self.line, self.pending
        self.pending, self.line, self._searched = bytearray(), line + piece.count(b"\n"), 0
        return line, piece


def _decode(
    line: int, piece: bytearray, span_format: _Format, left_out: Container[str]
) -> Iterator[tuple[int, Iterable[Step | None]]]:
    # In place, since one document may be most of the memory in use.
    while piece and piece[-1] in _BETWEEN_DOCUMENTS:
        del piece[-1]
    if not piece:
        return
    try:
        yield line, span_format.steps_of(piece, left_out)
        return
    except DAMAGE:
        pass
    if span_format.is_among_other_output:
        yield line, (None,) if span_format.start.match(piece) else ()
        return
    # A whole line may be followed by one that was torn too early to be known for a document.
    in_damage = False
    for number, text in enumerate(io.BytesIO(piece), line):
        if not (text := text.strip(_BETWEEN_DOCUMENTS)):
            continue
        steps = _line_of_steps(text, span_format, left_out)
        if steps is None and is_unrelated_json(text):
            continue
        if steps is not None or not in_damage:
            yield number, (None,) if steps is None else steps
        in_damage = steps is None


def _line_of_steps(
    text: bytes, span_format: _Format, left_out: Container[str]
) -> Iterable[Step | None] | None:
    try:
        return span_format.steps_of(text, left_out) if text.endswith(b"}") and text.startswith(b"{") else None
    except DAMAGE:
        return None
