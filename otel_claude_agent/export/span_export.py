"""Spans on their way to a collector, to Jaeger, or to an exporter that `OTEL_TRACES_EXPORTER` names."""

from __future__ import annotations

from collections.abc import Iterator

from otel_claude_agent.core.settings import Settings
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import counted
from otel_claude_agent.export.destination import LossReports
from otel_claude_agent.export.exporters import Exporter, named_exporter, otlp_exporter
from otel_claude_agent.export.feed import read_message
from otel_claude_agent.export.queued import QueuedExport
from otel_claude_agent.export.sdk_spans import sdk_spans
from otel_claude_agent.spans import names

JAEGER_UI = "http://localhost:16686"


def span_exports(settings: Settings, reports: LossReports) -> Iterator[SpanExport]:
    """One for each place that the settings send spans to."""
    if settings.otlp:
        yield SpanExport(otlp_exporter("traces", settings.otlp), reports)
    if settings.jaeger:
        yield JaegerExport(otlp_exporter("traces", None, is_local=True), reports)
    for name in settings.exporters:
        if name == "otlp":
            yield StandardExport(otlp_exporter("traces", None), reports)
        elif exporter := named_exporter(name):
            yield SpanExport(exporter, reports)


class SpanExport(QueuedExport[bytes]):
    """Exports the spans that the sampler has kept."""

    def take_span(self, step: Step, encoded: bytes) -> None:
        if step.sampled:
            self.outbox.put(encoded, len(encoded))

    def deliver(self, batch: list[bytes]) -> bool:
        return self.exporter.export(sdk_spans(read_message(encoded).step for encoded in batch))

    def warning(self, lost: int, reason: str) -> str:
        return f"could not deliver {counted(lost, 'span')} to {self.exporter.address}: {reason}"


class StandardExport(SpanExport):
    """Exports to the collector of the standard variables, unless the program's own exporter does."""

    def take_span(self, step: Step, encoded: bytes) -> None:
        if not step.sent_by_program:
            super().take_span(step, encoded)


class JaegerExport(SpanExport):
    """`--jaeger`: exports to this machine, and prints a link to the first cache miss or the last trace."""

    def __init__(self, exporter: Exporter, reports: LossReports) -> None:
        super().__init__(exporter, reports)
        self._link: str | None = None
        self._links_to_a_miss = False

    def take_span(self, step: Step, encoded: bytes) -> None:
        super().take_span(step, encoded)
        if step.sampled and step.scope == names.SCOPE and not self._links_to_a_miss:
            self._links_to_a_miss = names.CACHE_CAUSE in step.attributes
            query = f"?uiFind={step.span_id}" if self._links_to_a_miss else ""
            self._link = f"{JAEGER_UI}/trace/{step.trace_id}{query}"

    def warning(self, lost: int, reason: str) -> str:
        hint = "" if self.outbox.delivered else ". Is Jaeger running? --jaeger does not start it"
        return super().warning(lost, reason) + hint

    def conclude(self, deadline: float) -> None:
        super().conclude(deadline)
        if self._link and self.outbox.delivered:
            self.reports.stderr.print(f"Jaeger: {self._link}")

    def start_afresh(self) -> None:
        super().start_afresh()
        self._link, self._links_to_a_miss = None, False
