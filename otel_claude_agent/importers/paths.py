"""Reads the files, folders and URLs that a command was given, each file by what it holds."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import counted, file_name, listed
from otel_claude_agent.importers import file_kinds, jaeger_api
from otel_claude_agent.importers.file_kinds import EMPTY, START_BYTES, WrongKind
from otel_claude_agent.importers.files import blocks_of, files_of, start_of
from otel_claude_agent.importers.jaeger_api import NO_QUERY, Jaeger, JaegerQuery
from otel_claude_agent.importers.json_values import TooLargeError
from otel_claude_agent.importers.span_files import read_spans
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.spans.gaps import Gap

if TYPE_CHECKING:
    from otel_claude_agent.importers.transcripts.sessions import Sessions
    from otel_claude_agent.importers.transcripts.steps import PlacedInvocation

_FIRST_STAMP = re.compile(rb'"timestamp"\s*:\s*"([^"]+)"')
_BESIDE_A_SUBAGENT = ".meta.json"
"""Such a file is read with the subagent's transcript."""


class _Transcript(NamedTuple):
    """A transcript or a log that waits to be read, since they are read in the order of time."""

    first_stamp: bytes
    path: str
    given: str
    is_log: bool


class PathReader:
    """Gives the steps in some paths, and afterwards what it has to say of them.

    The attributes in `left_out` are not read. A transcript holds content that nobody chose to save, and so
    it gives only the attributes in `asked_for`.
    """

    def __init__(
        self,
        prices: Prices | None,
        left_out: Container[str],
        asked_for: Container[str],
        on_progress: Callable[[int], object],
    ) -> None:
        self.warnings: list[str] = []
        self.gaps: list[Gap] = []
        self.damaged_lines = 0
        self._prices, self._left_out, self._asked_for = prices, left_out, asked_for
        self._on_progress = on_progress
        self._transcripts: list[_Transcript] = []
        self._paths_with_steps: set[str] = set()
        self._damage_below: dict[str, list[str]] = defaultdict(list)
        self._piped: dict[str, list[bytes]] = {}
        """The transcripts that came through a pipe, which cannot be read twice."""
        self._subagents_beside: dict[str, dict[bytes, list[str]]] = {}
        """By folder and session."""

    def steps(
        self, sources: Iterable[str], query: JaegerQuery = NO_QUERY
    ) -> Iterator[tuple[str, Step | PlacedInvocation]]:
        """Each with the path or address that led to it. `query` is for the sources that are URLs."""
        paths = []
        for source in dict.fromkeys(sources):
            if jaeger_api.is_url(source):
                yield from self._spans_at(Jaeger(source), query)
            else:
                paths.append(source)
        skipped = {}
        for path in paths:
            skipped[path] = yield from self._spans_below(path)
        sessions = self._read_transcripts() if self._transcripts else None
        for path in paths:
            self._account_for(path, skipped[path])
        if sessions:
            yield from ((each.source, each) for each in sessions.invocations())

    def _spans_at(self, jaeger: Jaeger, query: JaegerQuery) -> Iterator[tuple[str, Step]]:
        yield from ((jaeger.address, step) for step in jaeger.steps(query, self._left_out))
        if jaeger.sent_damaged_spans:
            self.gaps.append(Gap(f"damaged spans from {jaeger.address}"))

    def _spans_below(self, given: str) -> Generator[tuple[str, Step], None, dict[str, WrongKind]]:
        """Returns the files that were skipped."""
        skipped = {}
        is_folder = os.path.isdir(given)
        for path in files_of(given):
            if path == given and not is_folder:
                if kind := (yield from self._spans_of(given, path)):
                    raise InputError(f"{file_name(path)} is not a trace: it seems to be {kind.description}")
            elif not path.endswith(_BESIDE_A_SUBAGENT):
                try:
                    kind = yield from self._spans_of(given, path)
                except InputError as error:
                    self.warnings.append(str(error))
                    kind = WrongKind("unreadable", may_hold_calls=True)
                if kind and kind != EMPTY:
                    skipped[file_name(os.path.relpath(path, given if is_folder else "."))] = kind
        return skipped

    def _spans_of(self, given: str, path: str) -> Generator[tuple[str, Step], None, WrongKind | None]:
        """Returns the kind of a file that is no trace. A transcript is only noted."""
        blocks = blocks_of(path, self._on_progress)
        is_piped = not os.path.isfile(path)
        start = start_of(blocks) if is_piped else _peek(path)
        if is_piped:
            blocks = chain((start,), blocks)
        if self._note_if_transcript(given, path, start):
            if is_piped:
                self._piped[path] = list(blocks)
            elif path == given:
                self._note_subagents_beside(path, start)
            return None
        damaged: dict[int, None] = {}
        step = None
        is_from_jaeger, trace_ids = jaeger_api.is_an_answer(start), set()
        with _named(path):
            for step in read_spans(blocks, damaged.setdefault, self._left_out):
                if is_from_jaeger:
                    trace_ids.add(step.trace_id)
                yield given, step
        if step is None:
            return file_kinds.wrong_kind_of(start)
        if jaeger_api.looks_like_a_limit(len(trace_ids)):
            self.warnings.append(
                f"{file_name(path)} is an answer of Jaeger with exactly {len(trace_ids):,} traces, so "
                "it may be cut short: give Jaeger's URL and --service NAME to read them all"
            )
        self._paths_with_steps.add(given)
        self._note_damage(given, path, list(damaged))
        return None

    def _note_if_transcript(self, given: str, path: str, start: bytes) -> bool:
        is_transcript = file_kinds.is_transcript(start)
        if not is_transcript and not file_kinds.is_stream_log(start):
            return False
        stamp = _FIRST_STAMP.search(start)
        self._transcripts.append(_Transcript(stamp[1] if stamp else b"", path, given, not is_transcript))
        return True

    def _note_subagents_beside(self, session_path: str, start: bytes) -> None:
        """Some versions save a subagent's file in its session's folder, among those of other sessions."""
        folder, name = os.path.split(session_path)
        if name.startswith("agent-"):
            return
        if folder not in self._subagents_beside:
            self._subagents_beside[folder] = _subagents_in(folder)
        by_session = self._subagents_beside[folder]
        sessions = file_kinds.sessions_in(start) | {os.fsencode(name.partition(".")[0])}
        for path in sorted({path for session in sessions for path in by_session.get(session, ())}):
            self._note_if_transcript(session_path, path, _peek(path))

    def _read_transcripts(self) -> Sessions:
        from otel_claude_agent.importers.transcripts.sessions import Sessions, TranscriptSource

        sessions = Sessions(self._prices or Prices(), self._asked_for)
        has_calls: dict[object, bool] = {}
        for _, path, given, is_log in sorted(self._transcripts):
            identity = path if path in self._piped else _identity_of(path)
            if identity not in has_calls:
                damaged: list[int] = []
                source = TranscriptSource(given, path, is_log, partial(self._blocks_again, path))
                with _named(path):
                    blocks = self._piped.get(path) or blocks_of(path, self._on_progress)
                    file = sessions.add(source, blocks, damaged.append)
                has_calls[identity] = bool(file.calls or file.logged_bills)
                self._note_damage(given, path, damaged)
                if file.is_undated:
                    self.warnings.append(f"{file_name(path)} has no times, so its calls get that of the file")
            if has_calls[identity]:
                self._paths_with_steps.add(given)
        return sessions

    def _blocks_again(self, path: str) -> Iterable[bytes]:
        return self._piped.get(path) or blocks_of(path, _ignore)

    def _account_for(self, given: str, skipped: dict[str, WrongKind]) -> None:
        files = counted(len(skipped), "file is not a trace", "files are not traces")
        left_out = f"{files} ({listed(list(skipped))})"
        if given not in self._paths_with_steps:
            held = "saved run or transcript with a call" if os.path.isdir(given) else "model call"
            reasons = [left_out] if skipped else self._damage_below[given][:1]
            raise InputError(": ".join([f"{file_name(given)} holds no {held}", *reasons]))
        if skipped:
            self.warnings.append(f"{file_name(given)}: {left_out}; the rest was read")
        if doubtful := [name for name, kind in skipped.items() if kind.may_hold_calls]:
            files = counted(len(doubtful), "skipped file")
            self.gaps.append(Gap(f"{files} that may hold calls ({listed(doubtful)})"))

    def _note_damage(self, given: str, path: str, lines: list[int]) -> None:
        if lines:
            self.damaged_lines += len(lines)
            self._damage_below[given].append(_describe(lines))
            self.warnings.append(f"{file_name(path)}: {_describe(lines)}; the rest was read")


def _ignore(size: int) -> None:
    """For bytes that are no progress, since they are read again."""


def _peek(path: str) -> bytes:
    return start_of(blocks_of(path, _ignore, START_BYTES))


def _identity_of(path: str) -> tuple[int, int] | str:
    """The same for two paths to one file. Some file systems number no files."""
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _subagents_in(folder: str) -> dict[bytes, list[str]]:
    by_session: dict[bytes, list[str]] = defaultdict(list)
    for path in glob.glob(os.path.join(glob.escape(folder), "agent-*.jsonl*")):
        for session in file_kinds.sessions_in(_peek(path)):
            by_session[session].append(path)
    return by_session


@contextmanager
def _named(path: str) -> Iterator[None]:
    try:
        yield
    except TooLargeError as error:
        raise InputError(f"{file_name(path)}: {error}") from None


def _describe(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]:,} is torn or damaged"
    return f"{counted(len(lines), 'line')} are torn or damaged ({listed(lines)})"
