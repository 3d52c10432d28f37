"""The queue in front of an exporter."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from opentelemetry import context

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.settings import standard_number
from otel_claude_agent.export import EXIT_SECONDS
from otel_claude_agent.spans.writer import SUPPRESSION_KEYS

Item = TypeVar("Item")

QUEUE_BYTES = 48 * 2**20
"""About 50,000 spans without content."""
REQUEST_BYTES = 3_000_000
"""A gRPC server refuses more than 4 MiB by default."""
_SLOWEST_BATCH_FACTOR = 2
"""A collector that is slow but works may take this many times its slowest batch, on top of the usual wait."""
_DELAY_MS = 500
_POLL_SECONDS = 0.002


class Outbox(Generic[Item]):
    """A queue that is bounded in bytes, emptied in batches by a thread, with every loss counted.

    The thread calls `deliver` with each batch, `on_failure` with the total lost when that returns False, and
    `on_wake` about twice a second. There is no lock, since a finalizer may end a span at any allocation.
    A forked child needs a new outbox.
    """

    def __init__(
        self,
        deliver: Callable[[list[Item]], bool],
        on_failure: Callable[[int], object] | None = None,
        on_wake: Callable[[], object] | None = None,
    ) -> None:
        self.delivered = self.failed = self.dropped = 0
        self._deliver = guarded(deliver)
        self._on_failure, self._on_wake = on_failure, on_wake
        self._max_items = standard_number("OTEL_BSP_MAX_QUEUE_SIZE", sys.maxsize)
        self._batch_items = standard_number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)
        self._delay = standard_number("OTEL_BSP_SCHEDULE_DELAY", _DELAY_MS) / 1000
        self._items: deque[tuple[Item, int]] = deque()
        self._accepted = self._bytes_in = self._bytes_out = 0
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_closed = False
        self._progressed_at = 0.0
        """When the collector last took a batch, or an item came to an outbox that had none left."""
        self._slowest_batch_seconds = 0.0

    @property
    def undelivered(self) -> int:
        """How many items were dropped, have failed or are still waiting."""
        return self._accepted + self.dropped - self.delivered

    def put(self, item: Item, size_bytes: int) -> None:
        held_bytes = self._bytes_in - self._bytes_out + size_bytes
        if len(self._items) >= self._max_items or held_bytes > QUEUE_BYTES:
            self.dropped += 1
            return
        if self._accepted == self.delivered + self.failed:
            self._progressed_at = monotonic()
        self._accepted += 1
        self._bytes_in += size_bytes
        self._items.append((item, size_bytes))
        if len(self._items) >= self._batch_items or held_bytes > REQUEST_BYTES:
            self.hurry()

    def start(self) -> None:
        threading.Thread(target=self._work, name="otel-claude-export", daemon=True).start()

    def hurry(self) -> None:
        """Wake the thread now."""
        if self._wake.empty():
            self._wake.put(None)

    def flush(self, deadline: float) -> bool:
        """True if all that was waiting has arrived by that time of the monotonic clock."""
        failed = self.failed
        return self._wait(lambda: monotonic() >= deadline) and self.failed == failed

    def drain(self, deadline: float) -> None:
        """Wait for all that is waiting. Past the deadline, give up on a collector that takes nothing."""

        def gives_up() -> bool:
            patience = EXIT_SECONDS + _SLOWEST_BATCH_FACTOR * self._slowest_batch_seconds
            return monotonic() >= max(deadline, self._progressed_at + patience)

        self._wait(gives_up)

    def close(self) -> None:
        self._is_closed = True
        self._items.clear()
        self.hurry()

    def _wait(self, gives_up: Callable[[], bool]) -> bool:
        accepted = self._accepted
        self.hurry()
        while self.delivered + self.failed < accepted:
            if gives_up():
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _work(self) -> None:
        # Or an instrumentor of HTTP clients would trace our exports, and we would export those spans.
        for key in SUPPRESSION_KEYS:
            context.attach(context.set_value(key, True))
        while not self._is_closed:
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=self._delay)
            if self._on_wake:
                guarded(self._on_wake)()
            while self._items:
                self._send_batch()

    def _send_batch(self) -> None:
        began = monotonic()
        batch, size_bytes = self._take_batch()
        has_arrived = self._deliver(batch)
        self._bytes_out += size_bytes
        if has_arrived:
            self._progressed_at = monotonic()
            self._slowest_batch_seconds = max(self._slowest_batch_seconds, self._progressed_at - began)
            self.delivered += len(batch)
        else:
            # Before the count, which lets an exit go on.
            if self._on_failure:
                guarded(self._on_failure)(self.failed + self.dropped + len(batch))
            self.failed += len(batch)

    def _take_batch(self) -> tuple[list[Item], int]:
        batch: list[Item] = []
        batch_bytes = 0
        with contextlib.suppress(IndexError):  # The queue is empty.
            while len(batch) < self._batch_items:
                item, size_bytes = self._items[0]
                if batch and batch_bytes + size_bytes > REQUEST_BYTES:
                    break
                self._items.popleft()
                batch.append(item)
                batch_bytes += size_bytes
        return batch, batch_bytes
