"""`--metrics`: the metrics of our steps, on their way to a collector."""

from __future__ import annotations

import math
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple, cast

import wrapt
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricExportResult,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, Resource

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.settings import standard_number
from otel_claude_agent.core.steps import Step
from otel_claude_agent.export.destination import LossReports
from otel_claude_agent.export.exporters import otlp_exporter
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.export.queued import QueuedExport
from otel_claude_agent.export.sdk_spans import context_of
from otel_claude_agent.spans import names
from otel_claude_agent.spans.metrics import Meters

_MAX_SERVICES = 256
_DATA_POINT_BYTES = 600
"""About what a histogram's point takes in a request, with its attributes and an exemplar."""


class _Service(NamedTuple):
    """The instruments of one service, and the reader that collects from them."""

    meters: Meters
    reader: PeriodicExportingMetricReader


class MetricExport(QueuedExport[MetricsData]):
    """Adds up our steps for each service, and exports the sums at an interval and at each flush."""

    def __init__(self, base_url: str | None, reports: LossReports) -> None:
        self._interval = standard_number("OTEL_METRIC_EXPORT_INTERVAL", 60_000) / 1000
        self._start_counting()
        super().__init__(otlp_exporter("metrics", base_url), reports)

    def take(self, message: Message, encoded: bytes, *, from_child: bool) -> None:
        step = message.step
        if message.moment is not Moment.ENDED or step.scope != names.SCOPE:
            return
        if exporter := self.exporter.built():
            self._service_of(step, exporter).meters.record(step, context_of(step))
        else:
            self.outbox.put(MetricsData([]), 0)  # It fails, and so the user hears why.

    def deliver(self, batch: list[MetricsData]) -> bool:
        return self.exporter.export(MetricsData([each for data in batch for each in data.resource_metrics]))

    def on_wake(self) -> None:
        if monotonic() - self._collected_at >= self._interval:
            self._collect()

    def hurry(self) -> None:
        self._collect()
        super().hurry()

    def start_afresh(self) -> None:
        self._start_counting()
        super().start_afresh()

    def _start_counting(self) -> None:
        self._services: Recent[str, _Service] = Recent(_MAX_SERVICES)
        self._collected_at = monotonic()

    def _collect(self) -> None:
        # Prometheus counts nothing of a series that is reported in the millisecond in which it began.
        time.sleep(0.001)
        self._collected_at = monotonic()
        for service in self._services.newest_first():
            service.reader.collect()

    def _enqueue(self, data: MetricsData) -> None:
        scopes = (scope for resource in data.resource_metrics for scope in resource.scope_metrics)
        points = sum(len(metric.data.data_points) for scope in scopes for metric in scope.metrics)
        self.outbox.put(data, points * _DATA_POINT_BYTES)

    def _service_of(self, step: Step, exporter: MetricExporter) -> _Service:
        # The workers of one service add up here.
        attributes = {name: value for name, value in step.resource.items() if name != SERVICE_INSTANCE_ID}
        key = repr(attributes)
        service = self._services.get(key)
        if service is None:
            if len(self._services) >= _MAX_SERVICES:
                self._collect()  # One is about to be forgotten.
            # With no interval, the reader starts no thread of its own.
            enqueuing = cast(MetricExporter, _Enqueuing(exporter, self._enqueue))
            reader = PeriodicExportingMetricReader(enqueuing, math.inf)
            # An id of its own, or two runs of one service would write to the same series.
            resource = Resource({**attributes, SERVICE_INSTANCE_ID: str(uuid.uuid4())})
            provider = MeterProvider([reader], resource, shutdown_on_exit=False)
            meter = provider.get_meter(step.scope, step.scope_version, names.SCHEMA_URL)
            service = _Service(Meters(meter), reader)
        self._services.put(key, service)
        return service


class _Enqueuing(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """The exporter to a reader, which takes its temporality and aggregation from it. Exports are queued."""

    def __init__(self, exporter: MetricExporter, enqueue: Callable[[MetricsData], None]) -> None:
        super().__init__(exporter)
        self._self_enqueue = enqueue

    def export(self, data: MetricsData, **options: object) -> MetricExportResult:
        self._self_enqueue(data)
        return MetricExportResult.SUCCESS
