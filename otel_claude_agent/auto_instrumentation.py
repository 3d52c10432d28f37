"""Our entry points for `opentelemetry-instrument`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor  # type: ignore[attr-defined]
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_claude_agent.core.settings import resolve
from otel_claude_agent.export import console
from otel_claude_agent.export.last_word import print_last_word
from otel_claude_agent.export.stderr import Stderr
from otel_claude_agent.instrumentor import instrument, uninstrument
from otel_claude_agent.tracing.owner import runtime

_OPTIONS = (
    "tracer_provider",
    "meter_provider",
    "logger_provider",
    "capture_content",
    "redact",
    "listeners",
    "prices",
)


class ClaudeInstrumentor(BaseInstrumentor):  # type: ignore[misc]
    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _instrument(self, **kwargs: Any) -> None:
        instrument(**{name: kwargs[name] for name in _OPTIONS if name in kwargs})

    def _uninstrument(self, **kwargs: Any) -> None:
        uninstrument()


class ConsoleTraceExporter(SpanExporter):
    """`OTEL_TRACES_EXPORTER=claude_console`. It watches, since an exporter gets spans only in batches."""

    def __init__(self) -> None:
        self._settings = settings = resolve({"trace": True})
        self._stderr = Stderr()
        self._events = console.event_store()
        output = console.output_for(settings.trace_format, self._stderr, self._events)
        self._trace = console.LocalTrace(output, args=settings.include_args, results=settings.include_results)
        runtime.watchers += (self._trace,)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self._settings.trace_format == "spans":
            for span in spans:
                self._stderr.print(span.to_json())
        return SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        runtime.watchers = tuple(watcher for watcher in runtime.watchers if watcher is not self._trace)
        if share := self._trace.share(self._events):
            print_last_word([share], self._settings, self._stderr)
