"""The way from the traced processes of a run to its delivery process: files in a private folder.

Each process appends messages to a file of its own, and rings a FIFO. Unlike a write to a pipe or a socket,
that never waits for the reader, and what was written is there however the writer dies.

| File | Made by | Meaning |
|---|---|---|
| `bell` | `run` | The FIFO. It has no reader once the delivery process is gone |
| `spool-PID-NAME-N` | A traced process | Its Nth file of messages. It holds a lock on the newest |
| `flush-NAME`, `finish-NAME` | A traced process, or `run` | A request. It is removed when it has been met |
| `failed-NAME` | The delivery process | In place of a request that could not be met |
| `fact-NAME` | Anyone | Something that the summary may mention, such as a library that was imported |

This module is loaded by every Python that a run starts, so it imports little.
"""

from __future__ import annotations

import _thread
import contextlib
import errno
import fcntl
import json
import os
import select
import time
from collections.abc import Iterator
from typing import NamedTuple

from otel_claude_agent.core.settings import Settings
from otel_claude_agent.core.system import OWNER_ONLY, stderr_identity, system

# The Claude CLI keeps variables that begin with OTEL_ from the tools and servers that it starts.
RUNS_VARIABLE = "_OTEL_CLAUDE_RUNS"
BELL = "bell"
HEADER_BYTES = 5
"""Before each frame: its length in four bytes, and then its kind."""
STEP, NOTICE, RECORDING = b"s", b"n", b"r"

SPOOL_BYTES = 4 * 2**20
MAX_UNREAD_SPOOLS = 64
"""A process that is this far ahead of the delivery process drops messages."""
QUIET_SECONDS = 0.005
"""The delivery process looks again this long after it was rung, so a burst need not ring for each message."""
FINISH_SECONDS = 2.45
_POLL_SECONDS = 0.002
_BOOTSTRAP = os.path.join(os.path.dirname(__file__), "bootstrap")
_NEW_FILE = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL


class RunConfig(NamedTuple):
    """What the processes of a run are told. It holds no password."""

    folder: str
    owner: int
    """The process that the user started. The summary is printed when it ends."""
    stderr: str
    settings: Settings
    is_recorded: bool = False
    replay_url: str | None = None


def inherited_runs() -> list[RunConfig]:
    """The outermost first."""
    described = json.loads(os.environ.get(RUNS_VARIABLE) or "[]")
    return [RunConfig(*run)._replace(settings=Settings(**run[3])) for run in described]


def variables_for(run: RunConfig) -> dict[str, str]:
    """They make each Python that inherits them report to this run, and to those around it."""
    described = [(*each[:3], each.settings._asdict(), *each[4:]) for each in (*inherited_runs(), run)]
    path = os.environ.get("PYTHONPATH", "")
    if _BOOTSTRAP not in path.split(os.pathsep):
        path = os.pathsep.join(filter(None, (_BOOTSTRAP, path)))
    return {RUNS_VARIABLE: json.dumps(described), "PYTHONPATH": path}


class Channel:
    """One process's end of it."""

    def __init__(self, run: RunConfig) -> None:
        self.run = run
        self.stderr_identity = run.stderr
        self._is_broken = self._has_warned = False
        self._descriptor, self._inode = -1, (0, 0)
        self._rung_at = 0.0

    def open(self) -> None:
        """Make this process known, so that the delivery process stays for it. A forked child does so anew."""
        # Reentrant, because the garbage collector can end a span at any moment.
        self._lock = _thread.RLock()
        self._name = f"spool-{system.getpid()}-{system.urandom(4).hex()}"
        self._spools = self._size = 0
        with self._reporting_failure():
            self._next_spool()

    def send(self, message: bytes, kind: bytes = STEP) -> None:
        if self._is_broken:
            self._warn("the delivery process has ended, so the rest of this program is not traced")
            return
        frame = len(message).to_bytes(HEADER_BYTES - 1) + kind + message
        with self._lock, self._reporting_failure():
            if self._size >= SPOOL_BYTES or not self._holds_spool():
                self._next_spool()
            # After a write that fails halfway, nothing more may follow in that file.
            size, self._size = self._size, SPOOL_BYTES
            if system.write(self._descriptor, frame) < len(frame):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._size = size + len(frame)
            if time.monotonic() - self._rung_at > QUIET_SECONDS:
                self._ring()
        if self._is_broken:
            self.send(message, kind)

    def note(self, fact: str) -> bool:
        """False if it was known already."""
        try:
            system.close(system.open(self._path(f"fact-{fact}"), _NEW_FILE, OWNER_ONLY))
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def flush(self, deadline: float) -> bool:
        return self.wait_for(self.ask("flush"), deadline)

    def ask(self, request: str) -> str:
        """Returns the name to wait for."""
        name = f"{request}-{system.urandom(8).hex()}"
        with contextlib.suppress(OSError):
            system.close(system.open(self._path(name), _NEW_FILE, OWNER_ONLY))
        self._is_heard()
        return name

    def wait_for(self, name: str, deadline: float) -> bool:
        while self._exists(name):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
            # Every tenth of a second, in case the delivery process has died meanwhile.
            if time.monotonic() - self._rung_at > 0.1 and not self._is_heard() and self._exists(name):
                return False
        return not self._is_broken and not self._exists(f"failed-{name}")

    def give_up_if_unheard(self, name: str) -> None:
        """After a request to finish: with the delivery process dead, nobody else will say so or clean up."""
        if self._is_broken and self._exists(name):
            import shutil

            self._warn("the delivery process has ended early, so the trace is not complete")
            shutil.rmtree(os.path.dirname(self.run.folder), ignore_errors=True)

    def _is_heard(self) -> bool:
        with self._reporting_failure():
            self._ring()
        return not self._is_broken

    def _next_spool(self) -> None:
        # The delivery process removes a file's name as it begins to read it.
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
        status = system.fstat(descriptor)
        self._descriptor, self._inode = descriptor, (status.st_dev, status.st_ino)
        self._spools, self._size = self._spools + 1, 0
        self._ring()

    def _holds_spool(self) -> bool:
        """A daemon closes descriptors that it does not know, and the number may now be a file of its own."""
        try:
            status = system.fstat(self._descriptor)
        except OSError:
            return False
        return (status.st_dev, status.st_ino) == self._inode

    def _ring(self) -> None:
        self._rung_at = time.monotonic()
        bell = system.open(self._path(BELL), os.O_WRONLY | os.O_NONBLOCK)
        try:
            with contextlib.suppress(BlockingIOError):
                system.write(bell, b"!")
        finally:
            system.close(bell)

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT, errno.EPIPE):
                self._is_broken = True
            else:
                self._warn(f"some spans could not be handed over: {error.strerror}")

    def _warn(self, text: str) -> None:
        """Once for the whole run, on the run's own stderr, and only if that will not block."""
        if self._has_warned or stderr_identity() != self.run.stderr:
            return
        self._has_warned = True
        with contextlib.suppress(OSError):
            if self.note("warned") and select.select((), (2,), (), 0)[1]:
                system.write(2, f"otel-claude: {text}\n".encode())

    def _exists(self, name: str) -> bool:
        try:
            system.stat(self._path(name))
        except OSError:
            return False
        return True

    def _path(self, name: str) -> str:
        return f"{self.run.folder}/{name}"


def finish(channels: list[Channel]) -> None:
    """Wait until the file and the summary of each run are complete, or for `FINISH_SECONDS`."""
    deadline = time.monotonic() + FINISH_SECONDS
    for channel, name in [(channel, channel.ask("finish")) for channel in reversed(channels)]:
        channel.wait_for(name, deadline)
        channel.give_up_if_unheard(name)
