"""The private folder that holds a run's channel.

| File | Made by | Meaning |
|---|---|---|
| `bell` | The reader's side | A FIFO that wakes the reader. Ringing fails once that is gone |
| `spool-PID-NAME-N` | A traced process | Its Nth file of frames. It holds a lock on the newest |
| `flush-NAME`, `finish-NAME` | A traced process, or `run` | A request. It is removed when it has been met |
| `failed-NAME` | The reader | In place of a request that could not be met |
| `fact-NAME` | Anyone | Something that the run's last lines depend on |

The folder is alone in a parent of its own, so that other users cannot learn its name.
"""

import contextlib
import errno
import os
import stat

from otel_claude_agent.core.errors import InputError

BELL = "bell"
WAKE_UP, LOSS = b"!", b"x"
"""What is written to the bell. A loss is told there too, since a FIFO needs no room on the disk."""

SPOOL, FLUSH, FINISH, FAILED, FACT = "spool-", "flush-", "finish-", "failed-", "fact-"

# The facts
IMPORTED = "imported"
"""The program has imported a library of Claude's, or has called Claude with another."""
UNCOVERED = "uncovered-"
"""Followed by the name of an imported HTTP client whose requests are not traced."""
NOT_INSTALLED = "not-installed"
"""A Python of the run lacks this package. The file holds that Python's path."""
NOT_STARTED = "not-started"
SUCCEEDED = "succeeded"
"""The program has ended with the status 0."""
LOST = "lost"
"""A frame could not be written."""


def make_folder() -> tuple[str, int]:
    """Returns its path, and the reader's end of its bell."""
    import tempfile

    try:
        parent = tempfile.mkdtemp(prefix="otel-claude-", dir=_place_for(tempfile.gettempdir()))
        folder = os.path.join(parent, os.urandom(16).hex())
        return folder, make_missing_parts(folder)
    except OSError as error:
        raise InputError(f"run needs a folder for temporary files, which TMPDIR can name: {error}") from None


def make_missing_parts(folder: str) -> int:
    """Make the folder and its parent if they are missing, and a bell. Returns the reader's end of it."""
    parent, bell = os.path.dirname(folder), os.path.join(folder, f"new-{BELL}")
    os.makedirs(parent, 0o700, exist_ok=True)
    if os.lstat(parent).st_uid != os.geteuid():
        raise OSError(errno.EEXIST, "another user has taken its name", parent)
    os.makedirs(folder, 0o700, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.mkfifo(bell, 0o600)
    if os.geteuid() == 0:
        # Only root's workers can become another user. They then find the way in by the secret name alone.
        for path, mode in ((bell, 0o622), (folder, 0o733), (parent, 0o711)):
            os.chmod(path, mode)
    # Open for writing too, so that it never reads the end of a file. It gets its name only now, since a
    # bell without a reader would mean that the delivery process is gone.
    descriptor = os.open(bell, os.O_RDWR | os.O_NONBLOCK)
    os.rename(bell, os.path.join(folder, BELL))
    return descriptor


def remove_folder(folder: str) -> None:
    import shutil

    shutil.rmtree(os.path.dirname(folder), ignore_errors=True)


def _place_for(usual: str) -> str:
    """Root passes over a temporary folder that its workers could not reach as another user."""
    if usual == "/tmp" or os.geteuid() != 0 or not os.access("/tmp", os.W_OK):
        return usual
    from pathlib import Path

    is_open = all(each.stat().st_mode & stat.S_IXOTH for each in (Path(usual), *Path(usual).parents))
    return usual if is_open else "/tmp"
