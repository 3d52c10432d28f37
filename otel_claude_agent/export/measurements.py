"""`--metrics`: the metrics and log events of our steps, on their way to a collector."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, Resource

from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.settings import (
    check_signal_exporters,
    standard_choice,
    standard_list,
    standard_number,
)
from otel_claude_agent.core.steps import Step
from otel_claude_agent.export.collector import Collector
from otel_claude_agent.export.otlp_encoding import logs_request, metrics_request
from otel_claude_agent.export.outbox import Outbox
from otel_claude_agent.spans import names
from otel_claude_agent.spans.metrics import Meters
from otel_claude_agent.spans.signals import log_events_of

_MAX_RESOURCES = 256


class Measurements:
    """`connect` gives the outbox for a collector's encoded requests."""

    def __init__(self, base_url: str | None, connect: Callable[[Collector], Outbox]) -> None:
        check_signal_exporters()
        self._routes: dict[str, tuple[Collector, Outbox]] = {}
        for signal in ("metrics", "logs"):
            if standard_list(f"OTEL_{signal.upper()}_EXPORTER") != ["none"]:
                collector = Collector(signal, base_url)
                self._routes[signal] = collector, connect(collector)
        self._by_resource: Recent[str, tuple[Meters, InMemoryMetricReader]] = Recent(_MAX_RESOURCES)
        self._interval = standard_number("OTEL_METRIC_EXPORT_INTERVAL", 60_000) / 1000
        self._collected_at = time.monotonic()
        preference = standard_choice(
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", ("cumulative", "delta", "lowmemory")
        )
        self._temporality = AggregationTemporality["CUMULATIVE" if preference == "cumulative" else "DELTA"]
        if "metrics" in self._routes:
            self._routes["metrics"][1].on_wake = self._collect_if_due

    def add(self, step: Step) -> None:
        if "metrics" in self._routes:
            flags = trace.TraceFlags(step.sampled)
            span = trace.SpanContext(int(step.trace_id, 16), int(step.span_id, 16), False, flags)
            self._meters_for(step).record(step, trace.set_span_in_context(trace.NonRecordingSpan(span)))
        if "logs" in self._routes and (events := list(log_events_of(step))):
            self._send("logs", logs_request(step, events))

    def collect(self) -> None:
        # Prometheus counts nothing of a series that is reported in the millisecond in which it began.
        time.sleep(0.001)
        self._collected_at = time.monotonic()
        for _, reader in self._by_resource.newest_first():
            if collected := reader.get_metrics_data():
                self._send("metrics", metrics_request(collected))

    def _collect_if_due(self) -> None:
        if time.monotonic() - self._collected_at >= self._interval:
            self.collect()

    def _meters_for(self, step: Step) -> Meters:
        # The workers of one service add up here.
        service = {name: value for name, value in step.resource.items() if name != SERVICE_INSTANCE_ID}
        key = repr(service)
        if (known := self._by_resource.get(key)) is None:
            if len(self._by_resource) >= _MAX_RESOURCES:
                self.collect()  # One is about to be forgotten.
            reader = InMemoryMetricReader(dict.fromkeys((Counter, Histogram), self._temporality))
            # An id of its own, or two runs of one service would write to the same series.
            resource = Resource({**service, SERVICE_INSTANCE_ID: str(uuid.uuid4())})
            provider = MeterProvider([reader], resource, shutdown_on_exit=False)
            known = Meters(provider.get_meter(step.scope, step.scope_version, names.SCHEMA_URL)), reader
        self._by_resource.put(key, known)
        return known[0]

    def _send(self, signal: str, request: dict[str, Any]) -> None:
        collector, outbox = self._routes[signal]
        outbox.put(collector.encode(request))
