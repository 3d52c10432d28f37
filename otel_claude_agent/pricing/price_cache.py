"""Keeps the extracted price list in the user's cache folder, since extracting it takes over 100 ms.

The cache is never needed: without a home folder that we may write to, each process extracts the list.
"""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from otel_claude_agent.core.system import system
from otel_claude_agent.core.version import __version__

Value = TypeVar("Value")

_FOLDER = "otel-claude-agent"


def cached(extract: Callable[[], Value], schema: type[Value], sources: Sequence[str]) -> Value:
    """What `extract` gave when the files in `sources` were as they are now, or else what it gives now."""
    base = _cache_base()
    if base is None:
        return extract()
    # One file for each installation, which an upgrade overwrites.
    path = os.path.join(base, _FOLDER, f"prices-{zlib.crc32(ascii(sources).encode()):08x}.json")
    stamp = _stamp_of(sources)
    # A file that is absent, half written or out of date is made anew.
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
        kept_stamp, _, kept = _read(path).partition(b"\n")
        if kept_stamp == stamp:
            return msgspec.json.decode(kept, type=schema)
    value = extract()
    with contextlib.suppress(OSError):
        if _may_write_in(base):
            _write(path, stamp + b"\n" + msgspec.json.encode(value))
    return value


def _cache_base() -> str | None:
    candidates = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser(os.path.join("~", ".cache")))
    return next(filter(os.path.isabs, candidates), None)


def _may_write_in(base: str) -> bool:
    """We make no home folder, and under `sudo` leave nothing in one that its owner could not change."""
    existing = base if os.path.exists(base) else os.path.dirname(base)
    return os.name != "posix" or system.stat(existing).st_uid == os.geteuid()


def _stamp_of(sources: Sequence[str]) -> bytes:
    """Like Python's own cache, it goes by the size and time of each file."""
    files = [system.stat(path) for path in sources]
    stamps = [(file.st_size, file.st_mtime_ns) for file in files]
    return msgspec.json.encode([__version__, ascii(sources), stamps])


def _read(path: str) -> bytes:
    descriptor = system.open(path, os.O_RDONLY)
    try:
        return bytes(system.read(descriptor, system.fstat(descriptor).st_size))
    finally:
        system.close(descriptor)


def _write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = system.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    try:
        system.write(descriptor, content)
    finally:
        system.close(descriptor)
