"""Reads the spans of a saved run: from `--save`, the Collector's file exporter, or Jaeger's v3 API."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Container, Iterable, Iterator

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.steps import Step
from otel_claude_agent.runs.otlp_json import DAMAGE, steps_of
from otel_claude_agent.runs.wording import counted, visible

_LISTED_LINES = 5
_LONGEST_NAME = 300


def read_steps(
    name: str, blocks: Iterable[bytes], warn: Callable[[str], object], left_out: Container[str] = ()
) -> Iterator[Step]:
    """The steps in a file's bytes, in its order and without the attributes in `left_out`.

    What is torn or damaged is skipped, with one warning at the end. A file without spans is an `InputError`.
    """
    name = visible(name, _LONGEST_NAME)
    damaged_lines: dict[int, None] = {}
    has_spans = False
    try:
        for first_line, piece in documents(blocks):
            for line, steps in _decode(first_line, piece, left_out):
                for step in steps:
                    if step is None:
                        damaged_lines[line] = None
                    else:
                        has_spans = True
                        yield step
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    if not has_spans:
        raise InputError(f"{name} is not a trace: it holds no complete span in OTLP JSON (UTF-8)")
    if damaged_lines:
        warn(f"{name}: {_describe(list(damaged_lines))}; the rest was read")


def _decode(
    line: int, piece: bytearray, left_out: Container[str]
) -> Iterator[tuple[int, Iterable[Step | None]]]:
    # In place, since one document may be most of the memory in use.
    while piece and piece[-1] in BETWEEN_DOCUMENTS:
        del piece[-1]
    if not piece:
        return
    try:
        yield line, steps_of(piece, left_out)
        return
    except DAMAGE:
        pass
    # A whole line may be followed by one that was torn too early to be known for a document.
    in_damage = False
    for number, text in enumerate(io.BytesIO(piece), line):
        if not (text := text.strip(BETWEEN_DOCUMENTS)):
            continue
        steps = _line_of_steps(text, left_out)
        if steps is not None or not in_damage:
            yield number, (None,) if steps is None else steps
        in_damage = steps is None


def _line_of_steps(text: bytes, left_out: Container[str]) -> Iterable[Step | None] | None:
    try:
        return steps_of(text, left_out) if text.endswith(b"}") and text.startswith(b"{") else None
    except DAMAGE:
        return None


def _describe(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]:,} is torn or damaged"
    listed = ", ".join(map(str, lines[:_LISTED_LINES])) + (", …" if len(lines) > _LISTED_LINES else "")
    return f"{counted(len(lines), 'line')} are torn or damaged ({listed})"


MAX_DOCUMENT_BYTES = 1024 * 2**20
MAX_PREAMBLE_BYTES = 16 * 2**20
"""A file with no document in this much of its start is not a trace."""

# This can stand neither in a JSON string, whose quotes are escaped, nor deeper in a document.
_START = re.compile(rb'\{\s*"res(?:ult"\s*:\s*\{\s*"res)?ource(?:Spans|Metrics|Logs)"')
_LONGEST_START = 256
BETWEEN_DOCUMENTS = b" \t\r\n[],\xef\xbb\xbf"
"""Empty lines, byte order marks, and an array around the documents."""


def documents(blocks: Iterable[bytes]) -> Iterator[tuple[int, bytearray]]:
    """Each piece with the number of its first line. It runs up to the start of the next document."""
    pending, line, searched, started = bytearray(), 1, 0, False
    for block in blocks:
        pending += block
        cut = 0
        for start, end in [found.span() for found in _START.finditer(pending, searched)]:
            if start > cut:
                yield line, pending[cut:start]
                line += pending.count(b"\n", cut, start)
            cut, searched, started = start, end, True
        del pending[:cut]
        searched = max(searched - cut, len(pending) - _LONGEST_START)
        if not started and len(pending) > MAX_PREAMBLE_BYTES:
            return
        if len(pending) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"line {line:,} starts a JSON document of more than {MAX_DOCUMENT_BYTES:,} bytes"
            )
    yield line, pending
