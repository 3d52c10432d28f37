"""A dict that forgets what has not been used for a while."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, TypeVar

V = TypeVar("V")


class Generations(dict[Hashable, V]):
    """Holds what was put in during the last one or two budgets of spending.

    Its values may share memory, so they are not weighed one by one. It takes no lock, because a finalizer may
    enter it at any allocation and a fork may happen at any time.
    """

    __slots__ = ("_budget", "_older", "_spent")

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._spent = 0
        self._older: dict[Hashable, V] = {}

    def __missing__(self, key: Hashable) -> V | None:
        return self._older.get(key)

    if not TYPE_CHECKING:
        # A call makes dozens of look-ups, and this way one that hits runs no Python code.
        get = dict.__getitem__

    def spend(self, amount: int) -> None:
        """Count what is about to be put in."""
        self._spent += amount
        if self._spent > self._budget:
            self._spent, self._older = amount, self.copy()
            self.clear()
