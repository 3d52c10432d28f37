"""Dicts that forget what has not been put in for a while, so that a long-running process stays small."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeVar

V = TypeVar("V")


class Generations(dict[Hashable, V]):
    """A bounded dict. When `spend()` passes the budget, entries older than the previous rollover are dropped.

    Read it with `get()`, the only method that also sees the older generation. Its values may share memory, so
    they are not measured one by one. It takes no lock, because a finalizer may enter it at any allocation and
    a fork may happen at any time.
    """

    __slots__ = ("__missing__", "_budget", "_spent")

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._spent = 0
        self._keep_as_older({})

    if not TYPE_CHECKING:
        # A call makes dozens of look-ups, and this way none of them runs Python code.
        get = dict.__getitem__

    def spend(self, amount: int) -> None:
        """Count what is about to be put in."""
        self._spent += amount
        if self._spent > self._budget:
            self._spent = amount
            self.roll_over()

    def roll_over(self) -> None:
        self._keep_as_older(self.copy())
        self.clear()

    def _keep_as_older(self, entries: dict[Hashable, V]) -> None:
        # A dict calls `__missing__` with each key that it lacks.
        self.__missing__ = entries.get


class Memory:
    """One budget for several dicts, which then forget together. With no budget they forget nothing."""

    def __init__(self, budget: int | None = None) -> None:
        self._budget = budget
        self._spent = 0
        self._dicts: list[Generations[Any]] = []

    def new_dict(self) -> dict[Hashable, Any]:
        """Read it with `get()` alone."""
        if self._budget is None:
            return {}
        self._dicts.append(Generations(self._budget))
        return self._dicts[-1]

    def spend(self, amount: int) -> None:
        """Count what is about to be put in any of them."""
        self._spent += amount
        if self._budget is not None and self._spent > self._budget:
            self._spent = amount
            for each in self._dicts:
                each.roll_over()
