"""A list that keeps many similar values, such as spans, in little memory."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

BATCH_ITEMS = 500
"""Spans are much alike, so they compress far better together than one by one."""


class PackedList(Generic[T]):
    """Values, compressed in batches and never written anywhere. What it gives back may be a copy."""

    def __init__(self) -> None:
        self._batches: list[bytes] = []
        self._newest: list[T] = []
        self._last_read: tuple[int, list[T]] | None = None

    def append(self, item: T) -> None:
        self._newest.append(item)
        if len(self._newest) == BATCH_ITEMS:
            self._batches.append(zlib.compress(pickle.dumps(self._newest), level=1))
            self._newest = []

    def __getitem__(self, index: int) -> T:
        """Ask in rising order, so that each batch is unpacked once."""
        number, place = divmod(index, BATCH_ITEMS)
        return self._batch(number)[place]

    def __iter__(self) -> Iterator[T]:
        for number in range(len(self._batches) + 1):
            yield from self._batch(number)

    def _batch(self, number: int) -> list[T]:
        if number == len(self._batches):
            return self._newest
        if self._last_read is None or self._last_read[0] != number:
            self._last_read = number, pickle.loads(zlib.decompress(self._batches[number]))
        return self._last_read[1]
