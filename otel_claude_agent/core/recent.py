"""A store that cannot grow without bound."""

import contextlib
import itertools
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Keeps the newest entries, within a count and a total size.

    It takes no lock, because a finalizer may enter it at any allocation and a fork may happen at any time.
    Each dict operation is atomic, and whoever removes an entry takes its size off the total.
    """

    def __init__(self, max_entries: int, max_bytes: float = float("inf")) -> None:
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: Key, value: Value, size: int = 0) -> None:
        """The newest entry stays, whatever its size."""
        self.take(key)
        entry = value, size
        if self._entries.setdefault(key, entry) is entry:
            self._bytes += size
        while len(self) > self._max_entries or (self._bytes > self._max_bytes and len(self) > 1):
            with contextlib.suppress(KeyError):
                _, (_, freed) = self._entries.popitem(last=False)
                self._bytes -= freed

    def take(self, key: Key) -> Value | None:
        entry = self._entries.pop(key, None)
        if entry is None:
            return None
        self._bytes -= entry[1]
        return entry[0]

    def newest_first(self, limit: int | None = None) -> list[Value]:
        entries = list(itertools.islice(reversed(self._entries.values()), limit))
        return [value for value, _ in entries]
