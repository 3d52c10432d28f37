"""The tracing of one process under `run` or `configure`. OpenTelemetry is imported only on need."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from otel_claude_agent.core.settings import Settings
from otel_claude_agent.export import endings
from otel_claude_agent.export.last_word import conclude_run, print_last_word
from otel_claude_agent.export.ledger import Ledger, Share
from otel_claude_agent.export.stderr import Stderr

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from otel_claude_agent.export.destinations import Destinations


class Session:
    """`activate` has to call `open`. It runs when the first span starts, if nothing has called it before."""

    def __init__(self, settings: Settings, ledger: Ledger | None, activate: Callable[[], object]) -> None:
        self.settings = settings
        self.stderr = Stderr(ledger.stderr if ledger else None)
        self._ledger = ledger
        self._activate = activate
        self._pid = ledger.owner if ledger else os.getpid()
        self._destinations: Destinations | None = None
        self._undo_stand_in: Callable[[], None] | None = None
        self._opening = threading.RLock()
        self.is_closed = False
        if ledger:
            self.stderr.take_our_log()
        if self._pid == os.getpid():
            endings.on_ending(self.end)

    @property
    def is_open(self) -> bool:
        return self._destinations is not None

    def stand_in(self) -> None:
        """Be the global tracer provider until the program sets one."""
        from otel_claude_agent.export.global_provider import stand_in

        if self._undo_stand_in is None and not self.is_closed:
            self._undo_stand_in = stand_in(lambda: self._active().providers.own, self._adopt)

    def open(self, settings: Settings) -> None:
        from otel_claude_agent.export.destinations import Destinations

        with self._opening:
            self.settings = settings
            self.stand_in()
            self._destinations = self._destinations or Destinations(self.stderr)
            self._destinations.open(settings)
            endings.on_ending(self.end)

    def end(self, abrupt: bool = False, *, with_json: bool = True) -> list[Share]:
        if self.is_closed:
            return []
        self.is_closed = True
        shares = [self._destinations.close(abrupt)] if self._destinations else []
        if self._undo_stand_in:
            self._undo_stand_in()
        is_owner = self._pid == os.getpid()
        if self._ledger is None:
            if is_owner:
                print_last_word(shares, self.settings, self.stderr, with_json=with_json)
        elif is_owner:
            conclude_run(self._ledger.collect() + shares, self.settings, self.stderr)
        elif shares:
            self._ledger.add(shares[0])
        return shares

    def _active(self) -> Destinations:
        if self._destinations is None:
            self._activate()
        assert self._destinations is not None
        return self._destinations

    def _adopt(self, provider: TracerProvider) -> None:
        self._active().providers.adopt(provider)


current: Session | None = None
