"""How destinations in the program's own process end: with their `Tracing`, at the exit, or with a worker."""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from typing import TYPE_CHECKING

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.export import EXIT_SECONDS
from otel_claude_agent.tracing.operations import abandon_open_operations
from otel_claude_agent.tracing.owner import Tracing

if TYPE_CHECKING:
    from otel_claude_agent.export.destinations import Destinations

_open: weakref.WeakSet[Destinations] = weakref.WeakSet()


def conclude_with(tracing: Tracing, destinations: Destinations) -> None:
    """Have the destinations deliver what they hold when the tracing is closed, or else at the exit."""

    @tracing.on_close.callback
    @guarded
    def conclude() -> None:
        atexit.unregister(tracing.close)
        _open.discard(destinations)
        abandon_open_operations(lambda consumer: getattr(consumer, "outlet", None) is destinations)
        destinations.conclude(monotonic() + EXIT_SECONDS)
        destinations.close()

    atexit.register(tracing.close)
    _open.add(destinations)


@guarded
def _after_fork() -> None:
    for destinations in _open:
        destinations.start_afresh()
        # A worker of `multiprocessing` runs no exit handlers but that package's own.
        if util := sys.modules.get("multiprocessing.util"):
            util.register_after_fork(destinations, _flush_when_the_worker_ends)


def _flush_when_the_worker_ends(destinations: Destinations) -> None:
    finalize = sys.modules["multiprocessing.util"].Finalize
    finalize(None, lambda: destinations.drain(monotonic() + EXIT_SECONDS), exitpriority=0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
