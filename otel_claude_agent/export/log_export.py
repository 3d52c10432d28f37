"""`--metrics`: the log events of our steps, on their way to a collector."""

from __future__ import annotations

from typing import Any

from opentelemetry.sdk.resources import Resource

from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.steps import Step
from otel_claude_agent.export.destination import LossReports
from otel_claude_agent.export.exporters import load_entry_point, otlp_exporter
from otel_claude_agent.export.feed import Message, Moment, read_message
from otel_claude_agent.export.queued import QueuedExport
from otel_claude_agent.export.sdk_spans import context_of
from otel_claude_agent.spans import names
from otel_claude_agent.spans.signals import emit_log_events

_MAX_LOGGERS = 256


class LogExport(QueuedExport[bytes]):
    """Queues our steps, and has the SDK make their log records when a batch is due."""

    def __init__(self, base_url: str | None, reports: LossReports) -> None:
        self._provider_class = load_entry_point("opentelemetry_logger_provider", "sdk_logger_provider")
        self._start_recording()
        super().__init__(otlp_exporter("logs", base_url), reports)

    def take(self, message: Message, encoded: bytes, *, from_child: bool) -> None:
        if message.moment is Moment.ENDED and message.step.scope == names.SCOPE:
            self.outbox.put(encoded, len(encoded))

    def deliver(self, batch: list[bytes]) -> bool:
        self._emitted.records = []
        for encoded in batch:
            step = read_message(encoded).step
            emit_log_events(self._logger_for(step), step, context_of(step))
        return not self._emitted.records or self.exporter.export(self._emitted.records)

    def start_afresh(self) -> None:
        self._start_recording()
        super().start_afresh()

    def _start_recording(self) -> None:
        self._emitted = _EmittedRecords()
        self._loggers: Recent[str, Any] = Recent(_MAX_LOGGERS)

    def _logger_for(self, step: Step) -> Any:
        key = repr(step.resource)
        logger = self._loggers.get(key)
        if logger is None:
            provider = self._provider_class(Resource(step.resource), shutdown_on_exit=False)
            provider.add_log_record_processor(self._emitted)
            logger = provider.get_logger(step.scope, step.scope_version, names.SCHEMA_URL)
            self._loggers.put(key, logger)
        return logger


class _EmittedRecords:
    """A log record processor that only keeps the records. Their class differs between releases."""

    def __init__(self) -> None:
        self.records: list[object] = []

    def on_emit(self, record: object) -> None:
        self.records.append(record)

    def enabled(self, *arguments: object, **keywords: object) -> bool:
        return True
