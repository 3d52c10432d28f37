"""The way from the traced processes of a run to its delivery process: files in a private folder.

Each process appends frames to a file of its own. Unlike a write to a pipe or a socket, that never waits for
the reader, and what was written is there however the writer dies. The reader looks ten times a second, and
at once when the bell rings, which is a FIFO.

This module is loaded by every Python that a run starts, so it imports little.
"""

from __future__ import annotations

import _thread
import contextlib
import errno
import fcntl
import os
import select
import time

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.system import OWNER_ONLY, stderr_identity, system
from otel_claude_agent.launch import folder
from otel_claude_agent.launch.run_config import DEVICE_FOLDERS, RunConfig

HEADER_BYTES = 5
"""Before each frame: its length in four bytes, and then its kind."""
STEP, NOTICE, RECORDING = b"s", b"n", b"r"

SPOOL_BYTES = 4 * 2**20
MAX_UNREAD_SPOOLS = 64
"""A process that is this far ahead of the delivery process drops frames."""
QUIET_SECONDS = 0.005
"""The delivery process looks again this long after it was rung, so a burst need not ring for each frame."""
_UNHURRIED_SECONDS = 5
"""With no live trace, a process rings only this often, to learn that it is still heard. A ring is dear."""
PATIENCE_SECONDS = 60
"""An exit waits this long for a delivery process that reads nothing more. That then finishes alone."""
_REPAIR_SECONDS = 2
"""How long a request waits for the delivery process to put back a folder that a cleaner has removed."""
_POLL_SECONDS = 0.002
_CHECK_SECONDS = 0.1
_NEW_FILE = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
_NO_FILE = (0, 0)
_ENDED_EARLY = "the delivery process has ended early, so the trace is not complete"


class Channel:
    """One traced process's end of the channel."""

    def __init__(self, run: RunConfig) -> None:
        self.run = run
        self.stderr_identity = run.stderr
        self._is_broken = False
        """Whether the delivery process is gone."""
        self._has_warned = self._has_saved_gap = self._has_untold_loss = False
        self._descriptor = -1
        self._spool_identity = self._bell_identity = _NO_FILE
        self._rung_at = 0.0
        self._seconds_between_rings = QUIET_SECONDS if run.settings.trace else _UNHURRIED_SECONDS
        self._lock = _thread.RLock()

    def open(self) -> None:
        """Make this process known, so that the delivery process stays for it. A forked child does so anew."""
        # Reentrant, because the garbage collector can end a span at any moment.
        self._lock = _thread.RLock()
        self._name = f"{folder.SPOOL}{system.getpid()}-{system.urandom(4).hex()}"
        self._spools, self._size, self._has_written = 0, SPOOL_BYTES, False
        # If this fails, the first frame tries again.
        with contextlib.suppress(OSError):
            self._next_spool()
        self.ring()

    def send(self, message: bytes, kind: bytes = STEP) -> None:
        frame = len(message).to_bytes(HEADER_BYTES - 1) + kind + message
        with self._lock:
            if not self._is_broken:
                try:
                    self._write(frame)
                except OSError:
                    self._write_again(frame, is_needed=kind != NOTICE)
                if monotonic() - self._rung_at > self._seconds_between_rings:
                    self.ring()
        if self._is_broken:
            self._give_up("the delivery process has ended, so the rest of this program is not traced")

    def note(self, fact: str) -> bool:
        """Leave a fact for the delivery process. False if it was known already."""
        try:
            self._create(folder.FACT + fact)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def flush(self, deadline: float) -> bool:
        self._wait_for_folder()
        request = self._ask(folder.FLUSH)
        return bool(request and self._wait_for(request, deadline))

    def finish(self, last_fact: str | None = None) -> bool:
        """End the run, and wait for its file, its tape and its summary. False if they are not complete."""
        self._wait_for_folder()
        if last_fact:
            self.note(last_fact)
        request = self._ask(folder.FINISH)
        while request:
            # The folder changes whenever the delivery process starts on another file of its backlog.
            changed_at = self._folder_changed_at()
            if self._wait_for(request, monotonic() + PATIENCE_SECONDS):
                return True
            if self._is_broken or self._folder_changed_at() == changed_at:
                break
        if self._is_broken:
            self._give_up(_ENDED_EARLY)
            folder.remove_folder(self.run.folder)
        else:
            self._warn("the delivery process is not done yet, and goes on alone")
        return False

    def leave(self) -> None:
        """At the exit of a process that does not own the run: make sure that what it wrote had a reader."""
        if self._has_written:
            self._wait_for_folder()
            if self._is_broken:
                self._give_up(_ENDED_EARLY)

    def ring(self) -> bool:
        """Wake the delivery process, and tell it of any loss. False if it could not be reached."""
        self._rung_at = monotonic()
        try:
            bell = system.open(self._path(folder.BELL), os.O_WRONLY | os.O_NONBLOCK)
            try:
                self._notice_new_folder(_identity_of(bell))
                system.write(bell, folder.LOSS if self._has_untold_loss else folder.WAKE_UP)
            finally:
                system.close(bell)
        except OSError as error:
            self._is_broken |= error.errno in (errno.ENXIO, errno.EPIPE)
            return False
        self._has_untold_loss = False
        return True

    def _write_again(self, frame: bytes, *, is_needed: bool) -> None:
        """In a new file, since the limit may have been one on the size of a file."""
        try:
            self._write(frame)
        except OSError as error:
            if is_needed:
                self._tell_of_loss(error)

    def _write(self, frame: bytes) -> None:
        if self._size >= SPOOL_BYTES or not self._holds_spool():
            self._next_spool()
        # After a write that fails halfway, nothing more may follow in that file.
        size, self._size = self._size, SPOOL_BYTES
        if system.write(self._descriptor, frame) < len(frame):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._size, self._has_written = size + len(frame), True

    def _tell_of_loss(self, error: OSError) -> None:
        self._has_untold_loss = True
        self._warn(f"some spans could not be handed over: {error.strerror}")
        if not self.ring():
            self.note(folder.LOST)
            self._save_gap()

    def _give_up(self, warning: str) -> None:
        self._warn(warning)
        self._save_gap()

    @guarded
    def _save_gap(self) -> None:
        """With the delivery process out of reach, this one marks the saved run as incomplete."""
        settings = self.run.settings
        if self._has_saved_gap or not settings.save or settings.save.startswith(DEVICE_FOLDERS):
            return
        self._has_saved_gap = True
        from otel_claude_agent.export.saving import append_step
        from otel_claude_agent.spans.gaps import LOST_SPANS

        with contextlib.suppress(OSError):
            append_step(settings.save, LOST_SPANS.as_step(settings.run_id))

    def _wait_for_folder(self) -> None:
        deadline = monotonic() + _REPAIR_SECONDS
        while not (self._is_broken or self.ring() or self._exists(folder.BELL)):
            self._is_broken = monotonic() > deadline
            time.sleep(_CHECK_SECONDS)

    def _ask(self, kind: str) -> str | None:
        """Returns the name of the request, or None if it could not be made."""
        request = f"{kind}{system.urandom(8).hex()}"
        try:
            self._create(request)
        except OSError:
            return None
        self.ring()
        return request

    def _wait_for(self, request: str, deadline: float) -> bool:
        while self._exists(request):
            if self._is_broken or monotonic() >= deadline:
                return False
            # In case the delivery process has died meanwhile.
            if monotonic() - self._rung_at > _CHECK_SECONDS:
                self.ring()
            else:
                time.sleep(_POLL_SECONDS)
        return not self._exists(folder.FAILED + request)

    def _next_spool(self) -> None:
        # The delivery process removes a file's name once it has come to that file.
        if self._exists(f"{self._name}-{self._spools - MAX_UNREAD_SPOOLS}"):
            raise OSError(errno.ENOBUFS, "the delivery process has fallen too far behind")
        descriptor = system.open(self._path(f"{self._name}-{self._spools}"), _NEW_FILE, OWNER_ONLY)
        if descriptor <= 2:
            # The program has closed a standard stream, and may yet write to it.
            low, descriptor = descriptor, fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
            system.close(low)
        with contextlib.suppress(OSError):
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if self._holds_spool():
            system.close(self._descriptor)
        self._descriptor, self._spool_identity = descriptor, _identity_of(descriptor)
        self._spools, self._size = self._spools + 1, 0

    def _holds_spool(self) -> bool:
        """A daemon closes descriptors that it does not know, and the number may now be a file of its own."""
        try:
            return _identity_of(self._descriptor) == self._spool_identity
        except OSError:
            return False

    def _notice_new_folder(self, bell_identity: tuple[int, int]) -> None:
        """After a cleaner, start another file: the reader may never have opened the present one."""
        known, self._bell_identity = self._bell_identity, bell_identity
        if known not in (bell_identity, _NO_FILE) and self._holds_spool():
            with self._lock:
                self._size = SPOOL_BYTES
                self._next_spool()

    def _warn(self, text: str) -> None:
        """Once for the whole run, on the run's own stderr, and only if that will not block."""
        if self._has_warned or stderr_identity() != self.run.stderr:
            return
        self._has_warned = True
        with contextlib.suppress(OSError):
            if self.note("warned") and select.select((), (2,), (), 0)[1]:
                system.write(2, f"otel-claude: {text}\n".encode())

    def _folder_changed_at(self) -> float:
        try:
            return float(system.stat(self.run.folder).st_mtime)
        except OSError:
            return 0.0

    def _create(self, name: str) -> None:
        system.close(system.open(self._path(name), _NEW_FILE, OWNER_ONLY))

    def _exists(self, name: str) -> bool:
        try:
            system.stat(self._path(name))
        except OSError:
            return False
        return True

    def _path(self, name: str) -> str:
        return f"{self.run.folder}/{name}"


def _identity_of(descriptor: int) -> tuple[int, int]:
    status = system.fstat(descriptor)
    return status.st_dev, status.st_ino
