"""A dict that forgets what has not been used for a while."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Generations(Generic[V]):
    """Holds what was put in during the last one or two budgets of spending.

    Its values may share memory, so they are not weighed one by one. It takes no lock, because a finalizer may
    enter it at any allocation and a fork may happen at any time.
    """

    __slots__ = ("_budget", "_newer", "_older", "_spent")

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._spent = 0
        self._newer: dict[Hashable, V] = {}
        self._older: dict[Hashable, V] = {}

    def get(self, key: Hashable) -> V | None:
        value = self._newer.get(key)
        return self._older.get(key) if value is None else value

    def __setitem__(self, key: Hashable, value: V) -> None:
        self._newer[key] = value

    def spend(self, amount: int) -> None:
        """Count what is about to be put in."""
        self._spent += amount
        if self._spent > self._budget:
            self._spent, self._older, self._newer = amount, self._newer, {}
