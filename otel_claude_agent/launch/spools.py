"""Reading the files that one traced process writes, and telling whether that process still runs."""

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
    """Reads one traced process's frames. If the process is invisible, its file lock shows whether it lives.

    A file is normally held open and loses its name at once, so that no crash leaves it behind. Without
    `stays_open`, for a reader that is short of descriptors, it is opened for each read.
    """

    def __init__(self, path: str, pid: int, process: psutil.Process | None, *, stays_open: bool) -> None:
        self.pid = pid
        self.process = process
        self.newest = 0
        """The highest number that a file of this process is known to have had."""
        self.has_lost_frames = False
        self._path, self._stays_open = path, stays_open
        self._number = -1
        self._descriptor: int | None = None
        self._offset: int | None = None
        """How much of the present file has been read. None if there is nothing to read in it."""
        self._unread = bytearray()

    def frames(self) -> Iterator[tuple[bytes, bytes]]:
        """The kind and content of each one written so far. It ends even if the writer goes on."""
        while os.path.lexists(f"{self._path}-{self.newest + 1}"):
            self.newest += 1
        yield from self._frames_of_this_file()
        while self._number < self.newest:
            self._go_to_next_file()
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
        self._descriptor = self._offset = None
        self._unread.clear()
        self._remove_name()

    def _is_locked(self) -> bool:
        if self._offset is None:
            return False
        try:
            with self._opened() as descriptor:
                fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                fcntl.lockf(descriptor, fcntl.LOCK_UN)
        except OSError as error:
            return isinstance(error, (BlockingIOError, PermissionError))
        return False

    def _go_to_next_file(self) -> None:
        self.close()
        self._number, self._offset = self._number + 1, 0
        if self._stays_open:
            # If this fails, so does the first read, which counts the loss.
            with contextlib.suppress(OSError):
                self._descriptor = self._open()
                self._remove_name()

    def _frames_of_this_file(self) -> Iterator[tuple[bytes, bytes]]:
        """A frame is taken off as it is given out, so the caller may stop at any one."""
        unread = self._unread
        while True:
            while len(unread) >= (end := HEADER_BYTES + int.from_bytes(unread[: HEADER_BYTES - 1])):
                frame = bytes(unread[HEADER_BYTES - 1 : HEADER_BYTES]), bytes(unread[HEADER_BYTES:end])
                del unread[:end]
                yield frame
            try:
                if not self._read_block():
                    return
            except OSError:
                self.has_lost_frames = True
                self.close()

    def _read_block(self) -> bool:
        if self._offset is None:
            return False
        if len(self._unread) > MAX_FRAME_BYTES:
            raise OSError("the frame is too large")
        with self._opened() as descriptor:
            block = os.pread(descriptor, _BLOCK_BYTES, self._offset)
        self._offset += len(block)
        self._unread += block
        return bool(block)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        if self._descriptor is not None:
            yield self._descriptor
            return
        descriptor = self._open()
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _open(self) -> int:
        # The writer may have fewer privileges than we have, so no link of its making is followed.
        descriptor = os.open(f"{self._path}-{self._number}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError("not a regular file")
        return descriptor

    def _remove_name(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(f"{self._path}-{self._number}")
