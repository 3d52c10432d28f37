"""From a path to UTF-8 bytes: folders, standard input, gzip and UTF-16."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.wording import file_name
from otel_claude_agent.importers.file_kinds import START_BYTES

STANDARD_INPUT = "-"

_BLOCK_BYTES = 2**16
_GZIP_MAGIC = b"\x1f\x8b"


def files_of(path: str) -> list[str]:
    """All of a folder's files at any depth; or the file, and those in the folder of its subagents."""
    if path == STANDARD_INPUT:
        return [path]
    if os.path.isdir(path):
        return sorted(_files_below(path))
    subagents = os.path.join(path.removesuffix(".gz").removesuffix(".jsonl"), "subagents")
    return [path, *sorted(_files_below(subagents) if os.path.isdir(subagents) else ())]


def _files_below(folder: str) -> Iterator[str]:
    """A folder that cannot be listed is given in place of its files, so that it is named as unreadable."""
    waiting, seen = [folder], set()
    while waiting:
        folder = waiting.pop()
        real_path = os.path.realpath(folder)
        if real_path in seen:
            continue
        seen.add(real_path)
        try:
            entries = list(os.scandir(folder))
        except OSError:
            yield folder
            continue
        folders = []
        for entry in entries:
            # The listing knows a plain file without asking the disk again.
            if entry.is_file(follow_symlinks=False) or os.path.isfile(entry):
                yield entry.path
            elif os.path.isdir(entry):
                folders.append(entry.path)
        waiting += sorted(folders)


def start_of(blocks: Iterator[bytes]) -> bytes:
    """Takes enough blocks to tell the kind of the file."""
    start = b""
    while len(start) < START_BYTES and (block := next(blocks, None)) is not None:
        start += block
    return start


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
