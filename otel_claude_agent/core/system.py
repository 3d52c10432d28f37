"""The operating system's calls as they were when we were imported.

A program's tests may replace those of `os`, as pyfakefs does, and our files have to stay real.
"""

import os
from types import SimpleNamespace

_NAMES = ("open", "close", "read", "write", "lseek", "fstat", "stat", "getpid", "urandom")
system = SimpleNamespace(**{name: getattr(os, name) for name in _NAMES})

OWNER_ONLY = 0o600


def stderr_identity() -> str:
    """Tells one pipe, file or terminal on descriptor 2 from another."""
    try:
        status = system.fstat(2)
    except OSError:
        return "closed"
    return f"{status.st_dev}:{status.st_ino}"


def open_to_append(path: str) -> int:
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
    return system.open(path, flags, OWNER_ONLY)  # type: ignore[no-any-return]
