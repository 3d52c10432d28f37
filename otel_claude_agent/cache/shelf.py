"""A store of recent requests, which are weighed again once they are parsed."""

from collections.abc import Hashable, Iterator
from typing import Generic, Protocol, TypeVar


class Weighed(Protocol):
    size: int


Item = TypeVar("Item", bound=Weighed)


class Shelf(Generic[Item]):
    """Keeps the newest items, within a count and a total size.

    It takes no lock, because a finalizer may enter it at any allocation and a fork may happen at any time.
    Each dict operation is atomic, and `trim` corrects any drift in the total.
    """

    __slots__ = ("_items", "_max_bytes", "_max_items", "_total", "get")

    def __init__(self, max_items: int, max_bytes: int) -> None:
        self._items: dict[Hashable, Item] = {}
        self._max_items = max_items
        self._max_bytes = max_bytes
        self._total = 0
        self.get = self._items.get

    def put(self, key: Hashable, item: Item) -> None:
        replaced = self._items.pop(key, None)
        self._items[key] = item
        self._total += item.size if replaced is None else item.size - replaced.size
        if self._total > self._max_bytes or len(self._items) > self._max_items:
            self.trim()

    def take(self, key: Hashable) -> Item | None:
        item = self._items.pop(key, None)
        if item is not None:
            self._total -= item.size
        return item

    def newest_first(self) -> Iterator[Item]:
        return reversed(self._items.copy().values())

    def trim(self) -> None:
        """Weigh the items again. If they do not fit, free a quarter of the room, so that this is rare."""
        items = self._items.copy()
        total, count = sum(item.size for item in items.values()), len(items)
        if total > self._max_bytes or count > self._max_items:
            for key, item in items.items():
                if count == 1 or (total <= self._max_bytes * 0.75 and count <= self._max_items * 0.75):
                    break
                self._items.pop(key, None)
                total, count = total - item.size, count - 1
        self._total = total
