"""A queue that is bounded in bytes, emptied in batches by a thread, with every loss counted."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

from opentelemetry import context

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.settings import standard_number
from otel_claude_agent.spans.writer import SUPPRESSION_KEYS

QUEUE_BYTES = 48 * 2**20
"""About 50,000 spans without content."""
REQUEST_BYTES = 3_000_000
"""A gRPC server refuses more than 4 MiB by default."""
_DELAY_MS = 500
_POLL_SECONDS = 0.002


class Outbox:
    """It takes no lock, since a finalizer may end a span at any allocation. A fork needs a new one."""

    def __init__(self, deliver: Callable[[list[bytes]], bool], on_failure: Callable[[], object]) -> None:
        self.delivered = self.failed = self.dropped = 0
        self.on_wake: Callable[[], object] = tuple
        """Called by the thread about twice a second."""
        self._deliver = guarded(deliver)
        self._on_failure = on_failure
        self._max_items = standard_number("OTEL_BSP_MAX_QUEUE_SIZE", sys.maxsize)
        self._batch_items = standard_number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)
        self._delay = standard_number("OTEL_BSP_SCHEDULE_DELAY", _DELAY_MS) / 1000
        self._items: deque[bytes] = deque()
        self._taken = self._bytes_in = self._bytes_out = 0
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_closed = False

    @property
    def undelivered(self) -> int:
        return self._taken + self.dropped - self.delivered

    def put(self, item: bytes) -> None:
        if len(self._items) >= self._max_items or self._bytes_in - self._bytes_out + len(item) > QUEUE_BYTES:
            self.dropped += 1
            return
        self._taken += 1
        self._bytes_in += len(item)
        self._items.append(item)
        is_batch = len(self._items) >= self._batch_items or self._bytes_in - self._bytes_out > REQUEST_BYTES
        if is_batch:
            self.hurry()

    def start(self) -> None:
        threading.Thread(target=self._work, name="otel-claude-export", daemon=True).start()

    def hurry(self) -> None:
        if self._wake.empty():
            self._wake.put(None)

    def flush(self, deadline: float) -> bool:
        """True if all that was waiting has arrived by that time of the monotonic clock."""
        taken, failed = self._taken, self.failed
        self.hurry()
        while self.delivered + self.failed < taken:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return self.failed == failed

    def close(self) -> None:
        self._is_closed = True
        self._items.clear()
        self.hurry()

    def _work(self) -> None:
        # Or an instrumentor of HTTP clients would trace our exports, and we would export those spans.
        for key in SUPPRESSION_KEYS:
            context.attach(context.set_value(key, True))
        while not self._is_closed:
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=self._delay)
            guarded(self.on_wake)()
            while batch := self._take_batch():
                has_arrived = self._deliver(batch)
                self._bytes_out += sum(map(len, batch))
                if has_arrived:
                    self.delivered += len(batch)
                else:
                    self.failed += len(batch)
                    self._on_failure()

    def _take_batch(self) -> list[bytes]:
        batch: list[bytes] = []
        size = 0
        with contextlib.suppress(IndexError):
            while len(batch) < self._batch_items and (
                not batch or size + len(self._items[0]) <= REQUEST_BYTES
            ):
                batch.append(self._items.popleft())
                size += len(batch[-1])
        return batch
