"""Opens the files and folders that a command was given as one run."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain
from typing import Any

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import read_variable
from otel_claude_agent.core.steps import Step
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.runs.attributes import CONTENT
from otel_claude_agent.runs.files import blocks_of, files_of
from otel_claude_agent.runs.json_values import TooLargeError
from otel_claude_agent.runs.other_files import seems_to_be
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.span_files import read_spans
from otel_claude_agent.runs.wording import counted, file_name, listed

_START_BYTES = 2**16


def open_run(
    paths: Iterable[str],
    *,
    prices: str | None = None,
    left_out: Container[str] = CONTENT,
    on_progress: Callable[[int], object] = lambda size: None,
    **options: Any,
) -> Run:
    """The attributes in `left_out` are not read. `options` are those of `Run`."""
    price_file = prices or read_variable("prices")
    own_rates = Prices(price_file) if price_file else None
    reader = _Reader(left_out, on_progress)
    run = Run(reader.steps(paths), prices=own_rates, **options)
    run.warnings[:0] = reader.warnings
    run.damaged_lines = reader.damaged_lines
    return run


class _NotATraceError(InputError):
    pass


class _Reader:
    def __init__(self, left_out: Container[str], on_progress: Callable[[int], object]) -> None:
        self.warnings: list[str] = []
        self.damaged_lines = 0
        self._left_out, self._on_progress = left_out, on_progress

    def steps(self, paths: Iterable[str]) -> Iterator[tuple[str, Step]]:
        """Each with the path that led to it."""
        for path in dict.fromkeys(paths):
            files, skipped = files_of(path), []
            for file in files:
                try:
                    for step in self._steps_of(file):
                        yield path, step
                except _NotATraceError:
                    if file == path:
                        raise
                    skipped.append(file_name(os.path.relpath(file, path)))
            if len(skipped) == len(files):
                raise InputError(
                    f"{file_name(path)} holds no saved run or transcript in a .json or .jsonl file"
                )
            if skipped:
                left = counted(len(skipped), "file is not a trace", "files are not traces")
                self.warnings.append(f"{file_name(path)}: {left} ({listed(skipped)}); the rest was read")

    def _steps_of(self, file: str) -> Iterator[Step]:
        blocks, start = blocks_of(file, self._on_progress), b""
        while len(start) < _START_BYTES and (block := next(blocks, None)) is not None:
            start += block
        damaged: dict[int, None] = {}
        is_read = False
        try:
            for step in read_spans(chain((start,), blocks), damaged.setdefault, self._left_out):
                is_read = True
                yield step
        except TooLargeError as error:
            raise InputError(f"{file_name(file)}: {error}") from None
        if not is_read:
            raise _NotATraceError(f"{file_name(file)} is not a trace: it seems to be {seems_to_be(start)}")
        if damaged:
            self.damaged_lines += len(damaged)
            self.warnings.append(f"{file_name(file)}: {_describe(list(damaged))}; the rest was read")


def _describe(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]:,} is torn or damaged"
    return f"{counted(len(lines), 'line')} are torn or damaged ({listed(lines)})"
