"""The delivery process's end of the channel: what one process wrote, and whether it still runs."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator

import psutil

from otel_claude_agent.launch.channel import HEADER_BYTES

_BLOCK_BYTES = 2**20
MAX_FRAME_BYTES = 256 * 2**20


def process_with(pid: int, *, started_since: float = 0) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error, ValueError, OverflowError):
        process = psutil.Process(pid)
        return process if process.create_time() >= started_since else None
    return None


def is_running(process: psutil.Process | None) -> bool:
    try:
        return bool(process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


class Spool:
    """`process` is None if its id means nothing here, as in a sandbox. Its lock then has to do."""

    def __init__(self, path: str, pid: int, process: psutil.Process | None) -> None:
        self.pid = pid
        self.process = process
        self._path = path
        self._number = -1
        self._descriptor: int | None = None
        self._unread = bytearray()

    def frames(self) -> Iterator[tuple[bytes, bytes]]:
        """The kind and content of each one written so far. It ends even if the writer goes on."""
        newest = self._number
        while os.path.lexists(f"{self._path}-{newest + 1}"):
            newest += 1
        yield from self._frames_of_this_file()
        while self._number < newest:
            self._open_next()
            yield from self._frames_of_this_file()

    def is_alive(self) -> bool:
        if os.path.lexists(f"{self._path}-{self._number + 1}") or self._is_locked():
            return True
        # It has died, become another program, or closed our file as a daemon does.
        try:
            program = psutil.Process(self.pid).exe() if is_running(self.process) else ""
            return "python" in os.path.basename(program).lower()
        except psutil.AccessDenied:
            return True
        except psutil.Error:
            return False

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
        self._unread.clear()

    def _is_locked(self) -> bool:
        if self._descriptor is None:
            return False
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        return False

    def _open_next(self) -> None:
        self.close()
        self._number += 1
        path = f"{self._path}-{self._number}"
        with contextlib.suppress(OSError):
            # The writer may have fewer privileges than we have, so no link of its making is followed.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            if not stat.S_ISREG(os.fstat(self._descriptor).st_mode):
                self.close()
        with contextlib.suppress(OSError):
            os.unlink(path)

    def _frames_of_this_file(self) -> Iterator[tuple[bytes, bytes]]:
        """A frame is taken off as it is given out, so the caller may stop at any one."""
        unread = self._unread
        while self._descriptor is not None:
            while len(unread) >= (end := HEADER_BYTES + int.from_bytes(unread[: HEADER_BYTES - 1])):
                frame = bytes(unread[HEADER_BYTES - 1 : HEADER_BYTES]), bytes(unread[HEADER_BYTES:end])
                del unread[:end]
                yield frame
            if len(unread) > MAX_FRAME_BYTES:
                self.close()
            elif block := os.read(self._descriptor, _BLOCK_BYTES):
                unread += block
            else:
                return
