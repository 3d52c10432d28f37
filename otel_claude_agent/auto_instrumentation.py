"""Our entry points for `opentelemetry-instrument`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_claude_agent.core.settings import Settings, resolve
from otel_claude_agent.instrumentor import instrument, nested_options, open_destinations

_OPTIONS = (
    "tracer_provider",
    "meter_provider",
    "logger_provider",
    "capture_content",
    "redact",
    "listeners",
    "prices",
    "metric_labels",
)


class ClaudeInstrumentor(BaseInstrumentor):
    """`instrument()` in the form that OpenTelemetry's launcher loads."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _instrument(self, **kwargs: Any) -> None:
        self._tracing = instrument(**{name: kwargs[name] for name in _OPTIONS if name in kwargs})

    def _uninstrument(self, **kwargs: Any) -> None:
        self._tracing.close()


class ConsoleTraceExporter(SpanExporter):
    """`OTEL_TRACES_EXPORTER=claude_console`. It hears records: an exporter gets spans too late."""

    def __init__(self) -> None:
        # The other exporters and the metrics are the business of `opentelemetry-instrument`.
        chosen = resolve({"trace": True})
        settings = Settings(
            True, chosen.trace_format, chosen.include_args, chosen.include_results, run_id=chosen.run_id
        )
        self._tracing, _ = open_destinations(nested_options(), settings)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        self._tracing.close()
