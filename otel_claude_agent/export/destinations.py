"""Everything that `configure` sets up in one process, and its closing."""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.records import Failure
from otel_claude_agent.core.settings import Settings, standard_exporters
from otel_claude_agent.export import console, endings, otlp
from otel_claude_agent.export.batching import BatchedSpans
from otel_claude_agent.export.ledger import Share
from otel_claude_agent.export.providers import Destination, Providers
from otel_claude_agent.export.saving import SavedFile
from otel_claude_agent.export.stderr import Stderr
from otel_claude_agent.tracing import operations
from otel_claude_agent.tracing.owner import given_providers, runtime

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

    from otel_claude_agent.export.measurements import Measurements

_ABANDON_SECONDS = 0.3


class Destinations:
    def __init__(self, stderr: Stderr) -> None:
        self.stderr = stderr
        self.settings = Settings()
        self.providers = Providers()
        self._local: console.LocalTrace | None = None
        self._events = console.event_store()
        self._jaeger: BatchedSpans | None = None
        self._measurements: Measurements | None = None
        self._is_open = True
        runtime.on_provider = self.providers.adopt
        for provider in (trace.get_tracer_provider(), *given_providers):
            self.providers.adopt(provider)
        _inherit_trace_context()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def open(self, settings: Settings) -> None:
        """Add the destinations that `settings` names and that are not yet there."""
        self.settings = settings
        if settings.save:
            path = settings.save
            self._add(path, lambda: SavedFile(path, self.stderr))
        if settings.otlp:
            self._add(settings.otlp, lambda: self._to_collector(settings.otlp))
        if settings.jaeger:
            url = otlp.local_url("traces")
            self._jaeger = self._add(url, lambda: self._to_collector(url))
        for name in standard_exporters():
            if name != "otlp":
                self._add(name, functools.partial(self._to_named_exporter, name))
            elif not settings.otlp and not settings.jaeger:
                self.providers.from_environment.add(self._add(name, lambda: self._to_collector(None)))
        if settings.trace and settings.trace_format == "spans":
            self._add("spans", lambda: _SpanDump(self.stderr))
        self._watch()
        if self._measurements is None:
            self._measure()

    def close(self, abrupt: bool = False) -> Share:
        """End what is open, deliver what is held, and return this process's share of the summary."""
        self._is_open = False
        deadline = time.monotonic() + endings.EXIT_SECONDS
        if abrupt:
            endings.within(
                _ABANDON_SECONDS, lambda: operations.abandon_open_operations(Failure("terminated"))
            )
        else:
            operations.abandon_open_operations()
        destinations, self.providers.destinations = self.providers.destinations, {}
        closing = (*destinations.values(), self._measurements)
        endings.side_by_side([functools.partial(each.close, deadline) for each in closing if each])
        if self._measurements:
            self._measurements.report_undelivered()
        if abrupt:
            endings.within(deadline - time.monotonic(), self.providers.flush_programs_own)
        imported = "anthropic" in sys.modules or "claude_agent_sdk" in sys.modules
        share: Share = {"called": operations.any_started(), "imported": imported}
        if self._local:
            share |= self._local.share(self._events)
            if self._jaeger and self._jaeger.delivered:
                share["jaeger_trace"] = self._local.last_trace_id
        return share

    def _add(self, key: str, make: Callable[[], Destination]) -> Any:
        if key not in self.providers.destinations:
            self.providers.destinations[key] = make()
        return self.providers.destinations[key]

    def _to_collector(self, url: str | None) -> BatchedSpans:
        collector = otlp.Collector("traces", url)
        return BatchedSpans(collector.export, collector.address, self.stderr)

    def _to_named_exporter(self, name: str) -> BatchedSpans:
        exporter = _exporter_class(name)()
        return BatchedSpans(lambda spans: exporter.export(spans).name == "SUCCESS", name, self.stderr)

    def _watch(self) -> None:
        settings, earlier = self.settings, self._local
        output = (
            console.output_for(settings.trace_format, self.stderr, self._events) if settings.trace else None
        )
        if output is None and not settings.jaeger:
            return
        self._local = console.LocalTrace(output, args=settings.include_args, results=settings.include_results)
        if earlier:
            self._local.summary, self._local.last_trace_id = earlier.summary, earlier.last_trace_id
        runtime.watchers = (*(watcher for watcher in runtime.watchers if watcher is not earlier), self._local)

    def _measure(self) -> None:
        if self.settings.metrics or os.environ.get("OTEL_METRICS_EXPORTER") == "otlp":
            from otel_claude_agent.export.measurements import Measurements

            self._measurements = Measurements(self.settings.otlp, self.providers.resource, self.stderr)

    def _start_afresh(self) -> None:
        """In a forked child: what has been counted so far is the parent's."""
        if self._is_open:
            self._events.clear()
            if self._local:
                self._local.start_afresh()
            self._measure()


class _SpanDump:
    def __init__(self, stderr: Stderr) -> None:
        self._stderr = stderr

    def send(self, span: ReadableSpan) -> None:
        self._stderr.print(span.to_json())

    def flush(self) -> None:
        """Nothing is held back."""

    def close(self, deadline: float) -> None:
        """Nothing is held back."""


def _exporter_class(name: str) -> Any:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group="opentelemetry_traces_exporter", name=name):
        return entry_point.load()
    raise InputError(f"OTEL_TRACES_EXPORTER names {name!r}, and no exporter of that name is installed")


def _inherit_trace_context() -> None:
    if "TRACEPARENT" in os.environ and not trace.get_current_span().get_span_context().is_valid:
        from opentelemetry import propagate

        variables = {
            name.lower(): os.environ.get(name, "") for name in ("TRACEPARENT", "TRACESTATE", "BAGGAGE")
        }
        runtime.inherited_context = propagate.extract(
            {name: value for name, value in variables.items() if value}
        )
        context.attach(context.Context({**context.get_current(), **runtime.inherited_context}))
