"""Turns `--auto-cache` and budgets on, for a whole process or for a block."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

from otel_claude_agent import integrations
from otel_claude_agent.control import policies
from otel_claude_agent.control.auto_cache import AutoCache
from otel_claude_agent.control.budgets import Budget, TraceBudget
from otel_claude_agent.control.ledger import Ledger, create_ledger
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import Settings, budget_limit


@contextlib.contextmanager
def budget(usd: float) -> Iterator[Budget]:
    """Refuse further Claude calls in this block once its calls have cost `usd` dollars.

    A refused call raises `BudgetExceededError`. Blocks nest, and tasks that start inside one share it.
    The object that it gives has `limit_usd` and `spent_usd`.
    """
    policy = Budget(budget_limit(usd, "a budget"), "a block", Ledger())
    with integrations.enforce_in_block(policy):
        yield policy


def enforce_settings(settings: Settings, ledger_folder: str | None = None) -> contextlib.ExitStack:
    """Turn on what the settings ask for, until the result is closed.

    Under `run`, `ledger_folder` has the totals that its processes share.
    """
    undo = contextlib.ExitStack()
    if ledger_folder is None and settings.budget:
        ledger_folder = undo.enter_context(_ledger_for_forks())
    ledger = Ledger(ledger_folder)
    if settings.budget:
        undo.push(integrations.enforce(Budget(settings.budget, "the run", ledger)))
    if settings.budget_per_trace:
        undo.push(integrations.enforce(TraceBudget(settings.budget_per_trace, ledger)))
    # Two of them would each fill the same free slots.
    if settings.auto_cache and not any(isinstance(policy, AutoCache) for policy in policies.active()):
        undo.push(integrations.enforce(AutoCache(ledger)))
    return undo


@contextlib.contextmanager
def _ledger_for_forks() -> Iterator[str]:
    """A ledger's folder, which the workers that this process forks will share."""
    try:
        folder, owner = tempfile.mkdtemp(prefix="otel-claude-budget-"), os.getpid()
    except OSError as error:
        raise InputError(
            f"a budget needs a folder for temporary files, which TMPDIR can name: {error}"
        ) from None
    create_ledger(folder)

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    try:
        yield folder
    finally:
        atexit.unregister(remove)
        remove()
