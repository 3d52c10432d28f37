"""The files in which the CLI saves a session. They alone have the final usage of a subagent's calls."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from otel_claude_agent.core.fields import code_of, text_of

MILLISECOND = 1_000_000
LATE_NS = 50 * MILLISECOND
# The CLI writes what it has every 100 ms.
POLL_SECONDS = 0.01
BRIEF_WAIT_NS = 250 * MILLISECOND
FULL_WAIT_NS = 1000 * MILLISECOND

_COPY_OF_A_REQUEST = b'{"type":"api-request'
_WANTED = (b'"type":"assistant"', b'"type":"tool_result"', b'"subtype":"compact_boundary"')
_TURNS_TO_APPEAR = 3


class GrowingFile:
    """The rows of a file of JSON lines, each given once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def skip_to_end(self) -> None:
        self._offset = self._size()

    def new_rows(self, is_wanted: Callable[[bytes], bool]) -> Iterator[Mapping[str, Any]]:
        """It passes over damaged lines, and stops at one that is not yet whole."""
        if self._size() <= self._offset:
            return
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                try:
                    row = json.loads(line) if is_wanted(line) else None
                except (ValueError, RecursionError):
                    continue
                if isinstance(row, dict):
                    yield row

    def _size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0


class Transcript:
    """The answers, tool results and compactions in one file, read as it grows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = GrowingFile(path)
        self._unread: deque[tuple[Mapping[str, Any], int]] = deque()

    def skip_to_end(self) -> None:
        self._unread.clear()
        self._file.skip_to_end()

    def entries(self, since_ns: int, until_ns: int) -> Iterator[tuple[Mapping[str, Any], int]]:
        """New entries with their times. Later ones are kept, so as not to overtake the frames."""
        self._unread += ((row, time) for row in self._file.new_rows(_is_entry) if (time := stamp_of(row)))
        while self._unread and self._unread[0][1] <= until_ns:
            entry, time = self._unread.popleft()
            if time >= since_ns:
                yield entry, time


def _is_entry(line: bytes) -> bool:
    return not line.startswith(_COPY_OF_A_REQUEST) and any(mark in line for mark in _WANTED)


class Transcripts:
    """Those of one session. They are found by its id, as the name of their folder is the CLI's own affair."""

    def __init__(self, projects: Path | None) -> None:
        self._projects = projects
        self._session_id: str | None = None
        self._main: Transcript | None = None
        self._turns = 0

    @property
    def expected(self) -> bool:
        """Whether it is worth waiting for them."""
        if self._projects is None or self._session_id is None:
            return False
        return self._main is not None or self._turns <= _TURNS_TO_APPEAR

    def begin_turn(self, session_id: str | None) -> None:
        if session_id != self._session_id:
            self._session_id, self._main, self._turns = code_of(session_id), None, 0
        self._turns += 1
        if main := self.main():
            main.skip_to_end()

    def main(self) -> Transcript | None:
        if self._main is None and self._projects and self.expected:
            try:
                path = next(self._projects.glob(f"*/{self._session_id}.jsonl"), None)
            except OSError:
                path = None
            self._main = Transcript(path) if path else None
        return self._main

    def main_path(self) -> Path | None:
        return main.path if (main := self.main()) else None

    def of_subagent(self, agent_id: str) -> Transcript | None:
        if not code_of(agent_id) or (main := self.main()) is None:
            return None
        return Transcript(main.path.with_suffix("") / "subagents" / f"agent-{agent_id}.jsonl")


def request_key_of(row: Mapping[str, Any]) -> str | None:
    """Which request a row answers. The CLI's own reference comes first, since a gateway may repeat ids."""
    return text_of(row.get("requestRef")) or text_of(row.get("requestId"))


def stamp_of(entry: Mapping[str, Any]) -> int | None:
    stamp = entry.get("timestamp") or entry.get("written_at")
    if type(stamp) is not str:
        return None
    try:
        return nanoseconds_of(datetime.fromisoformat(stamp))
    except (ValueError, OverflowError, OSError):
        return None


def nanoseconds_of(stamp: datetime) -> int:
    """The CLI's times are whole milliseconds, which a float holds exactly."""
    return round(stamp.timestamp() * 1000) * MILLISECOND
