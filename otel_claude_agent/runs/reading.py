"""Opens the files and folders that a command was given as one run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import read_variable
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import counted, file_name, listed
from otel_claude_agent.importers.file_kinds import START_BYTES, is_transcript, seems_to_be
from otel_claude_agent.importers.files import blocks_of, files_of
from otel_claude_agent.importers.json_values import TooLargeError
from otel_claude_agent.importers.span_files import read_spans
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.runs.building import build_run
from otel_claude_agent.runs.run import Run
from otel_claude_agent.spans.attribute_values import CONTENT

if TYPE_CHECKING:
    from otel_claude_agent.importers.transcripts import Transcripts

_FIRST_STAMP = re.compile(rb'"timestamp"\s*:\s*"([^"]+)"')


def open_run(
    paths: Iterable[str],
    *,
    prices: str | None = None,
    left_out: Container[str] = CONTENT,
    asked_for: Container[str] = (),
    on_progress: Callable[[int], object] = lambda size: None,
    **options: Any,
) -> Run:
    """`options` are those of `build_run`.

    The attributes in `left_out` are not read. A transcript holds content that nobody chose to save, and
    so it gives only the attributes in `asked_for`.
    """
    price_file = prices or read_variable("prices")
    own_rates = Prices(price_file) if price_file else None
    reader = _Reader(own_rates, left_out, asked_for, on_progress)
    run = build_run(reader.steps(paths), prices=own_rates, **options)
    run.warnings[:0] = reader.warnings
    run.damaged_lines = reader.damaged_lines
    return run


class _Reader:
    def __init__(
        self,
        prices: Prices | None,
        left_out: Container[str],
        asked_for: Container[str],
        on_progress: Callable[[int], object],
    ) -> None:
        self.warnings: list[str] = []
        self.damaged_lines = 0
        self._prices, self._left_out, self._asked_for = prices, left_out, asked_for
        self._on_progress = on_progress
        self._waiting: list[tuple[bytes, str, str]] = []
        """The transcripts, each with its first time and the path that led to it."""
        self._read_paths: set[str] = set()
        self._streams: dict[str, Iterator[bytes]] = {}

    def steps(self, paths: Iterable[str]) -> Iterator[tuple[str, Step]]:
        """Each with the path that led to it."""
        paths = list(dict.fromkeys(paths))
        for path in paths:
            others = []
            for file in files_of(path):
                if (start := (yield from self._spans_of(path, file))) is None:
                    continue
                if file == path:
                    raise InputError(f"{file_name(file)} is not a trace: it seems to be {seems_to_be(start)}")
                others.append(file_name(os.path.relpath(file, path)))
            if others:
                left = counted(len(others), "file is not a trace", "files are not traces")
                self.warnings.append(f"{file_name(path)}: {left} ({listed(others)}); the rest was read")
        transcripts = self._transcripts() if self._waiting else None
        for path in paths:
            if path not in self._read_paths:
                held = "saved run or transcript with a call, in a .json or .jsonl file"
                raise InputError(
                    f"{file_name(path)} holds no {held if os.path.isdir(path) else 'model call'}"
                )
        if transcripts:
            yield from transcripts.steps()

    def _spans_of(self, path: str, file: str) -> Generator[tuple[str, Step], None, bytes | None]:
        """Returns the start of a file that is no trace. A transcript waits for the others."""
        if os.path.isfile(file):
            start = _start_of(blocks_of(file, lambda size: None, START_BYTES))
            blocks = blocks_of(file, self._on_progress)
        else:
            rest = blocks_of(file, self._on_progress)
            start = _start_of(rest)
            blocks = self._streams[file] = chain((start,), rest)
        if is_transcript(start):
            stamp = _FIRST_STAMP.search(start)
            self._waiting.append((stamp[1] if stamp else b"", file, path))
            return None
        damaged: dict[int, None] = {}
        step = None
        with _named(file):
            for step in read_spans(blocks, damaged.setdefault, self._left_out):
                yield path, step
        if step is None:
            return start
        self._read_paths.add(path)
        self._note_damage(file, list(damaged))
        return None

    def _transcripts(self) -> Transcripts:
        from otel_claude_agent.importers.transcripts import Transcripts

        transcripts = Transcripts(self._prices or Prices(), self._asked_for)
        has_calls: dict[str, bool] = {}
        for _, file, path in sorted(self._waiting):
            if (real := os.path.realpath(file)) not in has_calls:
                damaged: list[int] = []
                blocks = self._streams.get(file) or blocks_of(file, self._on_progress)
                with _named(file):
                    has_calls[real] = transcripts.add(path, file, blocks, damaged.append)
                self._note_damage(file, damaged)
            if has_calls[real]:
                self._read_paths.add(path)
        return transcripts

    def _note_damage(self, file: str, lines: list[int]) -> None:
        if lines:
            self.damaged_lines += len(lines)
            self.warnings.append(f"{file_name(file)}: {_describe(lines)}; the rest was read")


def _start_of(blocks: Iterator[bytes]) -> bytes:
    start = b""
    while len(start) < START_BYTES and (block := next(blocks, None)) is not None:
        start += block
    return start


@contextmanager
def _named(file: str) -> Iterator[None]:
    try:
        yield
    except TooLargeError as error:
        raise InputError(f"{file_name(file)}: {error}") from None


def _describe(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]:,} is torn or damaged"
    return f"{counted(len(lines), 'line')} are torn or damaged ({listed(lines)})"
