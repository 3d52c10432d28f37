"""Spans sent from a background thread, in requests that a collector will take, with every loss counted."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from otel_claude_agent.export.stderr import Stderr
from otel_claude_agent.tracing.owner import runtime

REQUEST_BYTES = 3_000_000
"""A gRPC server refuses more than 4 MiB by default."""
QUEUE_SPANS = 16_384
QUEUE_SPANS_WITH_CONTENT = 2_048
_LINE_EVERY_SECONDS = 600


class BatchedSpans(SpanExporter):
    def __init__(
        self, deliver: Callable[[Sequence[ReadableSpan]], bool], address: str, stderr: Stderr
    ) -> None:
        self._deliver = deliver
        self._address = address
        self._stderr = stderr
        self._start_counting()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_counting)
        default_size = QUEUE_SPANS_WITH_CONTENT if runtime.captures_content else QUEUE_SPANS
        size = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else default_size
        self._processor = BatchSpanProcessor(self, max_queue_size=size)

    def _start_counting(self) -> None:
        self._taken = itertools.count()
        self.delivered = self._failed = self._reported = 0
        self._reported_at: float | None = None

    def send(self, span: ReadableSpan) -> None:
        if span.context.trace_flags.sampled:
            next(self._taken)
            # Past its limit the processor would log a warning of its own for every span.
            if not is_full(self._processor):
                self._processor.on_end(span)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        for request in in_requests(spans, lambda span: span.attributes):
            if self._deliver(request):
                self.delivered += len(request)
                continue
            self._failed += len(request)
            if self._reported_at is None or time.monotonic() - self._reported_at > _LINE_EVERY_SECONDS:
                self._report(self._failed)
        return SpanExportResult.SUCCESS

    def flush(self) -> None:
        self._processor.force_flush()

    def close(self, deadline: float) -> None:
        self._reported_at = time.monotonic()
        shut_down(self._processor, deadline)
        self._report(next(self._taken) - self.delivered)

    def _report(self, lost: int) -> None:
        if lost > self._reported:
            self._reported, self._reported_at = lost, time.monotonic()
            self._stderr.undelivered(f"{lost:,} span{'s' * (lost > 1)}", self._address)


def is_full(processor: Any) -> bool:
    queue = processor._batch_processor._queue
    return bool(len(queue) >= queue.maxlen)


def shut_down(processor: Any, deadline: float) -> None:
    # The public method takes no time limit, and waits for 30 seconds.
    processor._batch_processor.shutdown(timeout_millis=max(deadline - time.monotonic(), 0.01) * 1000)


def in_requests(items: Sequence[Any], attributes_of: Callable[[Any], Any]) -> Iterator[Sequence[Any]]:
    """Split a batch by size. Only captured content can make one too large."""
    start = size = 0
    if runtime.captures_content:
        for position, item in enumerate(items):
            item_size = _encoded_size(attributes_of(item))
            if size and size + item_size > REQUEST_BYTES:
                yield items[start:position]
                start, size = position, 0
            size += item_size
    yield items[start:]


def _encoded_size(value: Any) -> int:
    framing = 10
    if isinstance(value, str):
        return framing + (len(value) if value.isascii() else len(value.encode(errors="replace")))
    if isinstance(value, (tuple, list)):
        return framing + sum(map(_encoded_size, value))
    if isinstance(value, Mapping):
        return framing + sum(map(len, value)) + sum(map(_encoded_size, value.values()))
    return framing
