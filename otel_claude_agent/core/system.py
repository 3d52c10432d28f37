"""The operating system's calls as they were when we were imported.

A program's tests may replace those of `os`, as pyfakefs does, and our files have to stay real.
"""

import contextlib
import os
import stat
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


def reserve_standard_descriptors() -> None:
    """Keep our files off a stdin, stdout or stderr that is closed. The program still finds it closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def open_to_append(path: str, *, waits_for_reader: bool = False) -> int:
    """A regular file can be read too. A pipe cannot, or its writers would never learn that nobody reads."""
    flags = os.O_RDWR
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISFIFO(system.stat(path).st_mode):
            flags = os.O_WRONLY if waits_for_reader else os.O_WRONLY | os.O_NONBLOCK
    flags |= os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
    descriptor: int = system.open(path, flags, OWNER_ONLY)
    if flags & getattr(os, "O_NONBLOCK", 0):
        os.set_blocking(descriptor, True)
    return descriptor
