"""From a path to UTF-8 bytes: folders, standard input, gzip and UTF-16."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.wording import file_name

STANDARD_INPUT = "-"

_BLOCK_BYTES = 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_JSON_FILE = re.compile(r"(?<!\.meta)\.(nd)?jsonl?(\.\d+)?(\.gz)?$", re.IGNORECASE)


def files_of(path: str) -> list[str]:
    """A folder's JSON files at any depth; or the file, and for a transcript those of its subagents."""
    if path == STANDARD_INPUT:
        return [path]
    if os.path.isdir(path):
        return _json_files(path)
    return [path, *_json_files(os.path.join(path.removesuffix(".jsonl"), "subagents"))]


def _json_files(folder: str) -> list[str]:
    found = (Path(above, name) for above, _, names in os.walk(folder) for name in names)
    return sorted(str(path) for path in found if _JSON_FILE.search(path.name) and path.is_file())


def blocks_of(path: str, on_progress: Callable[[int], object], size: int = _BLOCK_BYTES) -> Iterator[bytes]:
    """A compressed file that was cut short gives as much as there is, and ends in a torn line."""
    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))
            stream: Any = io.BufferedReader(_Counted(raw, on_progress), size)
            if stream.peek(2).startswith(_GZIP_MAGIC):
                stream = stack.enter_context(gzip.open(stream))
            encoding = json.detect_encoding(stream.peek(4)[:4])
            blocks = _until_cut(stream, size)
            if encoding.startswith("utf-8"):
                yield from blocks
            else:
                yield from (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))
    except (OSError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or f"its compression is damaged ({error})"
        raise InputError(f"cannot read {file_name(path)}: {reason}") from None
    except EOFError:
        raise InputError(f"cannot read {file_name(path)}: its compression is cut short") from None


def _until_cut(stream: io.BufferedIOBase, size: int) -> Iterator[bytes]:
    try:
        yield from iter(lambda: stream.read1(size), b"")
    except EOFError:
        yield b"{ "


class _Counted(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase, on_progress: Callable[[int], object]) -> None:
        self._stream, self._on_progress = stream, on_progress

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(buffer)
        self._on_progress(size)
        return size
