"""`--save`: spans as OTLP JSON lines, written as each one ends so that a crash loses none."""

import contextlib
import os
import stat

from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.system import open_to_append, system
from otel_claude_agent.core.wording import counted
from otel_claude_agent.export.destination import Destination
from otel_claude_agent.export.json_lines import json_line
from otel_claude_agent.export.stderr import Stderr


class SavedFile(Destination):
    """The file of `--save`. It holds every span, also those that the sampler drops.

    `descriptor` is for a path that means something else in this process, such as /dev/stdout.
    """

    def __init__(self, path: str, stderr: Stderr, descriptor: int | None = None) -> None:
        self.path = path
        self.lost = 0
        self.reason: str | None = None
        self._stderr = stderr
        self._descriptor = descriptor
        if self._holds_earlier_runs():
            stderr.notice(f"adding this run to the earlier ones in {path}; --last picks the newest")

    def conclude(self, deadline: float) -> None:
        if self.lost:
            self._stderr.notice(f"could not save {counted(self.lost, 'span')} to {self.path}: {self.reason}")

    def start_afresh(self) -> None:
        self.lost = 0

    def take_span(self, step: Step, encoded: bytes) -> None:
        try:
            # It is opened each time: a daemon closes descriptors that it does not know, and logs get rotated.
            descriptor = self._descriptor or open_to_append(self.path)
            try:
                _append(descriptor, json_line(step))
            finally:
                if self._descriptor is None:
                    system.close(descriptor)
        except OSError as error:
            self.lost, self.reason = self.lost + 1, error.strerror

    def _holds_earlier_runs(self) -> bool:
        with contextlib.suppress(OSError):
            return self._descriptor is None and bool(system.stat(self.path).st_size)
        return False


def _append(descriptor: int, line: bytes) -> None:
    """One write in append mode, so that lines from several processes never mix."""
    if _ends_in_torn_line(descriptor):
        line = b"\n" + line
    while line:
        line = line[system.write(descriptor, line) :]


def _ends_in_torn_line(descriptor: int) -> bool:
    status = system.fstat(descriptor)
    if status.st_size == 0 or not stat.S_ISREG(status.st_mode):
        return False
    system.lseek(descriptor, -1, os.SEEK_END)
    return bool(system.read(descriptor, 1) != b"\n")
