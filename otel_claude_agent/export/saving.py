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
from otel_claude_agent.spans import names
from otel_claude_agent.spans.gaps import LOST_SPANS, RUN_WITH_NO_CALL


class SavedFile(Destination):
    """The file of `--save`. It holds every span, also those that the sampler drops.

    `descriptor` is for a path that means something else in this process, such as /dev/stdout.
    """

    def __init__(self, path: str, run_id: str, stderr: Stderr, descriptor: int | None = None) -> None:
        self._path, self._run_id, self._stderr, self._descriptor = path, run_id, stderr, descriptor
        self._reason = ""
        self.start_afresh()
        if self._holds_earlier_runs():
            self._ends_in_earlier_run = True
            stderr.notice(f"adding this run to the earlier ones in {path}; --last picks the newest")

    def start_afresh(self) -> None:
        self._lost = 0
        self._unsaved_gap: Step | None = None
        self._ends_in_earlier_run = False

    def take_span(self, step: Step, encoded: bytes) -> None:
        if step.scope == names.SCOPE:
            self._ends_in_earlier_run = False
        self._save_gap()
        try:
            append_step(self._path, step, self._descriptor)
        except OSError as error:
            self._count_loss(step, error.strerror or "")
        except Exception:
            self._count_loss(step, "internal error")
            raise

    def flush(self, deadline: float) -> bool:
        self._save_gap()
        return not self._lost

    def drain(self, deadline: float) -> None:
        self._save_gap()

    def conclude(self, deadline: float) -> None:
        if self._ends_in_earlier_run and not self._lost:
            self._unsaved_gap = RUN_WITH_NO_CALL.as_step(self._run_id)
        self._save_gap()
        if self._lost:
            lost = counted(self._lost, "span")
            self._stderr.notice(f"could not save {lost} to {self._path}: {self._reason}")

    def _count_loss(self, step: Step, reason: str) -> None:
        if not self._lost:
            self._stderr.notice(f"cannot save to {self._path}: {reason}. Spans are being lost")
            self._unsaved_gap = LOST_SPANS.as_step(step.attributes.get(names.RUN_ID, ""))
        self._lost, self._reason = self._lost + 1, reason

    def _save_gap(self) -> None:
        """As soon as there is room again. Until then, the torn line that a full disk leaves has to tell."""
        if self._unsaved_gap:
            with contextlib.suppress(OSError):
                append_step(self._path, self._unsaved_gap, self._descriptor)
                self._unsaved_gap = None

    def _holds_earlier_runs(self) -> bool:
        with contextlib.suppress(OSError):
            return self._descriptor is None and bool(system.stat(self._path).st_size)
        return False


def append_step(path: str, step: Step, descriptor: int | None = None) -> None:
    line = json_line(step)
    if descriptor is not None:
        _append(descriptor, line)
        return
    # It is opened each time: a daemon closes descriptors that it does not know, and logs get rotated.
    descriptor = open_to_append(path)
    try:
        _append(descriptor, line)
    finally:
        system.close(descriptor)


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
