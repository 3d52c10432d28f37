"""Cuts a stream of bytes into OTLP JSON documents, however it is laid out and wherever it was torn."""

import re
from collections.abc import Iterable, Iterator

from otel_claude_agent.core.errors import InputError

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
