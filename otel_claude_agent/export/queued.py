"""What the exports of spans, metrics and log events share: an outbox, and a warning of each loss."""

from __future__ import annotations

import math
from typing import Generic

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.wording import visible
from otel_claude_agent.export.destination import Destination, LossReports
from otel_claude_agent.export.exporters import Exporter
from otel_claude_agent.export.outbox import Item, Outbox

_WARN_EVERY_SECONDS = 600
_MAX_REASON_CHARACTERS = 300


class QueuedExport(Destination, Generic[Item]):
    """A destination with a queue before its exporter. A subclass fills the queue and delivers its batches."""

    def __init__(self, exporter: Exporter, reports: LossReports) -> None:
        self.exporter = exporter
        self.reports = reports
        self._open_outbox()

    def deliver(self, batch: list[Item]) -> bool:
        """Export a batch, on the outbox's thread. True if it arrived."""
        raise NotImplementedError

    def on_wake(self) -> None:
        """Called by the outbox's thread about twice a second."""

    def warning(self, lost: int, reason: str) -> str | None:
        """The line for a loss. Metrics and log events add none for a collector that has had one."""
        if self.exporter.address in self.reports.addresses:
            return None
        return f"could not deliver metrics or log events to {self.exporter.address}: {reason}"

    def hurry(self) -> None:
        self.outbox.hurry()

    def flush(self, deadline: float) -> bool:
        return self.outbox.flush(deadline)

    def drain(self, deadline: float) -> None:
        self.outbox.drain(deadline)

    def conclude(self, deadline: float) -> None:
        self.drain(deadline)
        self._warn(self.outbox.undelivered)

    def start_afresh(self) -> None:
        self.exporter.start_afresh()
        self._open_outbox()

    def close(self) -> None:
        self.outbox.close()

    def _open_outbox(self) -> None:
        self._warned_of = 0
        self._warned_at = -math.inf
        self.outbox = Outbox(self.deliver, self._warn_while_running, self.on_wake)
        # Now, since Python 3.12 starts no thread for a span that ends at the exit.
        self.outbox.start()

    def _warn_while_running(self, lost: int) -> None:
        if not self.reports.is_concluding and monotonic() - self._warned_at > _WARN_EVERY_SECONDS:
            self._warn(lost)

    def _warn(self, lost: int) -> None:
        if lost <= self._warned_of:
            return
        self._warned_of, self._warned_at = lost, monotonic()
        if warning := self.warning(lost, self._reason(lost)):
            self.reports.addresses.add(self.exporter.address)
            self.reports.stderr.notice(warning)

    def _reason(self, lost: int) -> str:
        if lost == self.outbox.dropped:
            return "the queue was full"
        return visible(self.exporter.reason or "it did not answer in time", _MAX_REASON_CHARACTERS).rstrip(
            "."
        )
