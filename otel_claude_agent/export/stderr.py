"""Our own lines on stderr. They never fail the program, block it, or land where it collects output."""

import contextlib
import os
import select
import stat
import sys
import time
from collections import deque
from typing import TextIO

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.system import stderr_identity, system

_BACKLOG_BYTES = 16 * 2**20
_PIECE_BYTES = getattr(select, "PIPE_BUF", 512)
"""A pipe that is ready takes this much without blocking."""
_OUR_SHARE_OF_A_PIPE = 32 * 1024
"""Half of it. If nobody reads, the program still has room for its own lines."""
_POLL_SECONDS = 0.002


class Stderr:
    """Writes to the stderr that it began with, and to no other.

    What does not fit waits in `backlog` for a later write.
    """

    def __init__(self) -> None:
        self.identity = stderr_identity()
        # A notebook or a test runner has put its own object in place.
        self._replacement: TextIO | None = None if sys.stderr is sys.__stderr__ else sys.stderr
        self._encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
        self.is_replaced = self._replacement is not None
        self.forget_backlog()

    def forget_backlog(self) -> None:
        self.backlog: deque[bytes] = deque()
        self._backlog_bytes = self._skipped = 0
        self._write_token: list[None] = [None]

    def print(self, text: str, *, may_be_skipped: bool = False) -> None:
        """Print a line. One that `may_be_skipped` is only counted while the backlog is full."""
        if self._replacement:
            with contextlib.suppress(OSError, ValueError):
                self._replacement.write(text + "\n")
            return
        if may_be_skipped and self._backlog_bytes > _BACKLOG_BYTES:
            self._skipped += 1
            return
        if self._skipped:
            text = f"otel-claude: {self._skipped:,} lines were left out, since stderr was not read\n{text}"
        line = (text + "\n").encode(self._encoding, "backslashreplace")
        self._skipped = 0
        self._backlog_bytes += len(line)
        self.backlog.extend([line[at : at + _PIECE_BYTES] for at in range(0, len(line), _PIECE_BYTES)])
        self.write_backlog()

    def notice(self, text: str) -> None:
        """Print a line under our name."""
        self.print(f"otel-claude: {text}")

    def write_backlog(self, *, leave_room: bool = True) -> None:
        # Whoever holds the token writes. A lock could be left held by a fork, or met again by a finalizer.
        try:
            token = self._write_token.pop()
        except IndexError:
            return
        try:
            if stderr_identity() != self.identity:
                raise BrokenPipeError
            while self.backlog and has_room(leave_room):
                # Past `sys.stderr`: what that cannot flush would turn the exit status into 120.
                written = system.write(2, self.backlog[0])
                self._backlog_bytes -= written
                if rest := self.backlog.popleft()[written:]:
                    self.backlog.appendleft(rest)
        except BlockingIOError:
            pass
        except OSError:
            self.backlog.clear()
            self._backlog_bytes = 0
        finally:
            self._write_token.append(token)

    def flush(self, deadline: float, *, leave_room: bool = True) -> None:
        self.write_backlog(leave_room=leave_room)
        while self.backlog and monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            self.write_backlog(leave_room=leave_room)


def has_room(leave_room: bool) -> bool:
    """Whether a piece can be written without waiting. With `leave_room`, only into our share of a pipe."""
    if os.name != "posix":
        return True
    if leave_room and stat.S_ISFIFO(system.fstat(2).st_mode):
        import fcntl
        import termios

        if int.from_bytes(fcntl.ioctl(2, termios.FIONREAD, bytes(4)), sys.byteorder) > _OUR_SHARE_OF_A_PIPE:
            return False
    return bool(select.select((), (2,), (), 0)[1])
