"""Running totals that the processes of a run share, in SQLite."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from otel_claude_agent.core.clock import monotonic

LOCK_WAIT_SECONDS = 5
"""Another process holds the lock for well under a millisecond, unless it has been stopped."""

_FILE_NAME = "ledger.sqlite"
_SCHEMA = "CREATE TABLE totals (account TEXT PRIMARY KEY, amount REAL NOT NULL, changed REAL NOT NULL)"
_AFTER_ANY_NAME = "\U0010ffff"


class LedgerError(Exception):
    """The totals cannot be read or written. The message gives the reason."""


class Ledger:
    """Named amounts, each of which starts at 0. Every method is one statement, so it is atomic.

    All who give the `folder` of one `create_ledger` share the amounts. Without one, nobody else has them.
    """

    def __init__(self, folder: str | None = None) -> None:
        self._path = os.path.join(folder, _FILE_NAME) if folder else None
        self._connection: sqlite3.Connection | None = None
        _ledgers.add(self)

    def add(self, amounts: Mapping[str, float]) -> None:
        rows = ", ".join(["(?, ?, ?)"] * len(amounts))
        now = monotonic()
        self._execute(
            f"INSERT INTO totals VALUES {rows} ON CONFLICT (account) "
            "DO UPDATE SET amount = amount + excluded.amount, changed = excluded.changed",
            [value for account, amount in amounts.items() for value in (account, amount, now)],
        )

    def take(self, account: str, amount: float, *, floor: float) -> bool:
        """Subtract the amount, unless that would leave less than `floor`. The account must have been used."""
        statement = "UPDATE totals SET amount = amount - ? WHERE account = ? AND amount - ? >= ?"
        _, changed_rows = self._execute(statement, (amount, account, amount, floor))
        return changed_rows == 1

    def amounts(self, prefix: str) -> dict[str, float]:
        """The accounts whose names start with the prefix, by the rest of their names."""
        statement = "SELECT account, amount FROM totals WHERE account >= ? AND account < ?"
        rows, _ = self._execute(statement, (prefix, prefix + _AFTER_ANY_NAME))
        return {account.removeprefix(prefix): amount for account, amount in rows}

    def forget(self, prefix: str, *, idle_seconds: float) -> None:
        """Remove the accounts with that prefix which have not changed for so long."""
        statement = "DELETE FROM totals WHERE account >= ? AND account < ? AND changed <= ?"
        self._execute(statement, (prefix, prefix + _AFTER_ANY_NAME, monotonic() - idle_seconds))

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        """The rows that it found, and the number of rows that it changed."""
        with _lock:
            try:
                self._connection = self._connection or _connect(self._path)
                cursor = self._connection.execute(statement, parameters)
                return cursor.fetchall(), cursor.rowcount
            except sqlite3.Error as error:
                raise LedgerError(str(error)) from error

    def _close_file(self) -> None:
        if self._path and self._connection:
            self._connection.close()
            self._connection = None

    def __del__(self) -> None:
        if self._connection:
            self._connection.close()


def create_ledger(folder: str) -> None:
    """Make an empty ledger in a private folder."""
    path = os.path.join(folder, _FILE_NAME)
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA}")
    connection.close()
    # The folder keeps strangers out, and a worker may become another user.
    os.chmod(path, 0o666)


def _connect(path: str | None) -> sqlite3.Connection:
    # A file that has gone must not be made again, since its totals would start at 0.
    address = f"{Path(path).as_uri()}?mode=rw" if path else ":memory:"
    connection = sqlite3.connect(
        address, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    # The totals have to outlive a killed process, but not the machine.
    connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE" if path else _SCHEMA)
    return connection


_lock = threading.RLock()
"""Reentrant, because the garbage collector can end a call at any moment."""
_ledgers: weakref.WeakSet[Ledger] = weakref.WeakSet()


def _before_fork() -> None:
    """SQLite forbids carrying an open file across a fork, so both sides open it anew."""
    _lock.acquire()
    for ledger in _ledgers:
        ledger._close_file()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
