"""`--metrics`: providers of our own that send the metrics and log events to a collector."""

from __future__ import annotations

import contextlib
import os
import time
import uuid
from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor, LogRecordExporter, LogRecordExportResult
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, MetricExportResult, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, Resource

from otel_claude_agent.export.batching import in_requests, is_full, shut_down
from otel_claude_agent.export.otlp import Collector
from otel_claude_agent.export.stderr import Stderr
from otel_claude_agent.tracing.owner import runtime


class Measurements:
    """For one process. A forked child makes its own, or it would count its parent's totals again."""

    def __init__(self, base_url: str | None, resource: Resource, stderr: Stderr) -> None:
        self._stderr = stderr
        self._pid = os.getpid()
        self._is_closing = False
        self._undelivered: set[Collector] = set()
        self._meters: MeterProvider | None = None
        self._events: _EventProcessor | None = None
        resource = resource.merge(Resource({SERVICE_INSTANCE_ID: str(uuid.uuid4())}))
        if os.environ.get("OTEL_METRICS_EXPORTER") != "none":
            reader = PeriodicExportingMetricReader(_MetricExporter(self, Collector("metrics", base_url)))
            runtime.meter_provider = self._meters = MeterProvider([reader], resource, shutdown_on_exit=False)
        if os.environ.get("OTEL_LOGS_EXPORTER") != "none":
            self._events = _EventProcessor(_EventExporter(self, Collector("logs", base_url)))
            runtime.logger_provider = provider = LoggerProvider(resource, shutdown_on_exit=False)
            provider.add_log_record_processor(self._events)

    def deliver(self, collector: Collector, batch: Any) -> None:
        if os.getpid() == self._pid:
            self._undelivered.add(collector)
            if collector.export(batch):
                self._undelivered.discard(collector)
            elif not self._is_closing:
                self._warn(collector)

    def close(self, deadline: float) -> None:
        self._is_closing = True
        if self._meters:
            with contextlib.suppress(Exception):  # It raises when its time is up.
                self._meters.shutdown(max(deadline - time.monotonic(), 0.01) * 1000)
        if self._events:
            shut_down(self._events, deadline)

    def report_undelivered(self) -> None:
        for collector in tuple(self._undelivered):
            self._warn(collector)

    def _warn(self, collector: Collector) -> None:
        if collector.address not in self._stderr.named_addresses:
            self._stderr.undelivered("metrics or log events", collector.address)


class _MetricExporter(MetricExporter):
    def __init__(self, owner: Measurements, collector: Collector) -> None:
        super().__init__(collector.exporter._preferred_temporality, collector.exporter._preferred_aggregation)
        self._owner, self._collector = owner, collector

    def export(self, metrics_data: Any, timeout_millis: float = 0, **kwargs: Any) -> MetricExportResult:
        self._owner.deliver(self._collector, metrics_data)
        return MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 0) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 0, **kwargs: Any) -> None:
        """The connection ends with the process."""


class _EventExporter(LogRecordExporter):
    def __init__(self, owner: Measurements, collector: Collector) -> None:
        self._owner, self._collector = owner, collector

    def export(self, batch: Sequence[Any]) -> LogRecordExportResult:
        for request in in_requests(batch, lambda record: record.log_record.attributes):
            self._owner.deliver(self._collector, request)
        return LogRecordExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 0) -> bool:
        return True

    def shutdown(self) -> None:
        """The connection ends with the process."""


class _EventProcessor(BatchLogRecordProcessor):
    def on_emit(self, log_record: Any) -> None:
        if not is_full(self):
            super().on_emit(log_record)
