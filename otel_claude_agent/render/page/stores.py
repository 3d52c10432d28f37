"""Tables in which each value is stored once, and is known by its index.

A conversation's history is a chain: each row begins with the index of the row before it. So a request that
repeats 500 messages and adds two takes two rows.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar

MAX_CONTENT_CHARACTERS = 30_000_000
START = -1
"""What the first row of a chain points to."""

Value = TypeVar("Value", bound=Hashable)


class Store(Generic[Value]):
    """Values in the order in which they first came."""

    def __init__(self) -> None:
        self._indexes: dict[Value, int] = {}

    def add(self, value: Value) -> int:
        return self._indexes.setdefault(value, len(self._indexes))

    def values(self) -> list[Value]:
        return list(self._indexes)


class Texts(Store[str]):
    """The page's texts, with a limit on how much of them is content."""

    def __init__(self) -> None:
        super().__init__()
        self._room = MAX_CONTENT_CHARACTERS
        self.is_cut = False

    def add_if_any(self, text: str | None) -> int | None:
        return self.add(text) if text else None

    def add_content(self, text: str) -> int:
        """Once the page is full, a note takes the place of a new text."""
        if text not in self._indexes:
            if len(text) > self._room:
                self.is_cut = True
                return self.add(f"({len(text):,} characters left out: the page is full)")
            self._room -= len(text)
        return self.add(text)
