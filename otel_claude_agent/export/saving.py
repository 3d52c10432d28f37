"""`--save`: spans as OTLP JSON lines, written as each one ends so that a crash loses none."""

from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.export.stderr import Stderr

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_OWNER_ONLY = 0o600


def check_writable(path: str) -> None:
    try:
        os.close(os.open(path, _FLAGS, _OWNER_ONLY))
    except OSError as error:
        raise InputError(f"cannot save to {path}: {error.strerror}") from None


class SavedFile:
    def __init__(self, path: str, stderr: Stderr) -> None:
        from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter

        self._exporter_class = FileSpanExporter
        self._path = path
        self._stderr = stderr
        self._lost: dict[int, int] = {}
        self._reason: str | None = None

    def send(self, span: ReadableSpan) -> None:
        # One exporter for each span: a shared one has a lock, which a fork or a signal can leave held.
        line = io.StringIO()
        self._exporter_class(stream=line).export((span,))
        try:
            self._append(line.getvalue().encode())
        except OSError as error:
            self._lost[os.getpid()] = self._lost.get(os.getpid(), 0) + 1
            self._reason = error.strerror

    def flush(self) -> None:
        """Nothing is held back."""

    def close(self, deadline: float) -> None:
        if lost := self._lost.pop(os.getpid(), 0):
            self._stderr.notice(
                f"could not save {lost:,} span{'s' * (lost > 1)} to {self._path}: {self._reason}"
            )

    def _append(self, line: bytes) -> None:
        """One write in append mode, so that lines from several processes never mix.

        The file is opened each time: a daemon closes descriptors that it does not know, and logs get rotated.
        """
        descriptor = os.open(self._path, _FLAGS, _OWNER_ONLY)
        try:
            if _ends_in_torn_line(descriptor):
                line = b"\n" + line
            while line:
                line = line[os.write(descriptor, line) :]
        finally:
            os.close(descriptor)


def _ends_in_torn_line(descriptor: int) -> bool:
    if os.fstat(descriptor).st_size == 0:
        return False
    os.lseek(descriptor, -1, os.SEEK_END)
    return os.read(descriptor, 1) != b"\n"
