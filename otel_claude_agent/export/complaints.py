"""Hears why an export failed, which OpenTelemetry's exporters tell only by logging.

What an exporter logs while it works for us is ours to report, once. What it logs for the program's own
providers goes its usual way.
"""

from __future__ import annotations

import contextlib
import logging
import random
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from otel_claude_agent.core.root_cause import root_cause

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("exporter_log_listener", default=None)


@contextlib.contextmanager
def hearing(listener: Callable[[str], None]) -> Iterator[None]:
    """Give the listener each complaint that is made inside the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def complain(complaint: str) -> None:
    """Tell the listener, if there is one."""
    if listener := _listener.get():
        listener(complaint)


def _divert_to_listener(record: logging.LogRecord) -> bool:
    if _listener.get() is None:
        return True
    if record.levelno >= logging.WARNING:
        errors = [each for each in record.args or () if isinstance(each, BaseException)]
        complain(root_cause(errors[0]) if errors else record.getMessage())
    return False


def adopt_exporter_modules() -> None:
    """Keep the exporters that have been imported from disturbing the program that they run in."""
    for name, module in list(sys.modules.items()):
        if not name.startswith("opentelemetry.exporter.otlp."):
            continue
        filters = logging.getLogger(name).filters
        if _divert_to_listener not in filters:
            filters.insert(0, _divert_to_listener)  # Ahead of the exporter's own, which drops repeats.
        # They draw a pause from `random` for each batch, which would upset a program that has seeded it.
        if vars(module).get("random") is random:
            vars(module)["random"] = random.SystemRandom()
