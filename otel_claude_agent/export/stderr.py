"""Our own lines on stderr. They never fail the program, and never land where it collects output."""

import contextlib
import logging
import os
import sys
from typing import TextIO

from otel_claude_agent.core.guard import logger


def identity() -> str:
    """Tells one pipe, file or terminal on descriptor 2 from another."""
    try:
        status = os.fstat(2)
    except OSError:
        return "closed"
    return f"{status.st_dev}:{status.st_ino}"


class Stderr:
    """Writes to the stderr that the run began with, and to no other.

    A child whose stderr is captured, perhaps into a tool result that a model will read, stays silent.
    """

    def __init__(self, expected: str | None = None) -> None:
        self._expected = expected or identity()
        # A notebook or a test runner has put its own object in place.
        self._replacement: TextIO | None = None if expected or sys.stderr is sys.__stderr__ else sys.stderr
        self._encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
        self.named_addresses: set[str] = set()

    @property
    def has_colour(self) -> bool:
        on_terminal = self._replacement is None and os.isatty(2)
        return on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def print(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            if self._replacement:
                self._replacement.write(text + "\n")
            elif identity() == self._expected:
                # Past `sys.stderr`: what that cannot flush would turn the exit status into 120.
                unwritten = (text + "\n").encode(self._encoding, "backslashreplace")
                while unwritten:
                    unwritten = unwritten[os.write(2, unwritten) :]

    def notice(self, text: str) -> None:
        self.print(f"otel-claude: {text}")

    def undelivered(self, what: str, address: str) -> None:
        self.named_addresses.add(address)
        self.notice(f"could not deliver {what} to {address}")

    def take_our_log(self) -> None:
        """Keep our warnings out of the program's logs and out of captured output."""
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: self.print(record.getMessage())  # type: ignore[method-assign]
        logger.handlers, logger.propagate = [handler], False
