"""Metrics and log events beside the spans. With no provider for them, they cost one comparison."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.version import __version__
from otel_claude_agent.spans import names
from otel_claude_agent.tracing.owner import runtime

if TYPE_CHECKING:
    from opentelemetry._logs import Logger

    from otel_claude_agent.tracing.operations import Operation

_CONTENT = frozenset(
    (
        names.SYSTEM_INSTRUCTIONS,
        names.INPUT_MESSAGES,
        names.OUTPUT_MESSAGES,
        names.TOOL_DEFINITIONS,
        names.CONTENT_TRUNCATED,
    )
)

_modules = sys.modules
_meter_provider: Any = None
_logger_provider: Any = None
_current: Signals | None = None


class Signals:
    def __init__(self, meter_provider: Any, logger_provider: Any) -> None:
        scope = names.SCOPE, __version__, names.SCHEMA_URL
        self._logger: Logger | None = logger_provider.get_logger(*scope) if logger_provider else None
        self._meters = None
        if meter_provider:
            from otel_claude_agent.spans.metrics import Meters

            self._meters = Meters(meter_provider.get_meter(*scope))

    def report(self, operation: Operation, error_text: str | None, end_ns: int) -> None:
        if self._meters:
            self._meters.record(operation, (end_ns - operation.start_ns) / 1e9)
        if self._logger:
            _emit_events(self._logger, operation, error_text, end_ns)


def current() -> Signals | None:
    global _meter_provider, _logger_provider, _current
    # The public getters would import both APIs, and read the environment on every call.
    metrics = _modules.get("opentelemetry.metrics._internal")
    logs = _modules.get("opentelemetry._logs._internal") or _modules.get("opentelemetry.logs._internal")
    meter_provider = runtime.meter_provider or (metrics and getattr(metrics, "_METER_PROVIDER", None))
    logger_provider = runtime.logger_provider or (logs and getattr(logs, "_LOGGER_PROVIDER", None))
    if meter_provider is not _meter_provider or logger_provider is not _logger_provider:
        _current = Signals(meter_provider, logger_provider) if meter_provider or logger_provider else None
        _meter_provider, _logger_provider = meter_provider, logger_provider
    return _current


def _emit_events(target: Logger, operation: Operation, error_text: str | None, time: int) -> None:
    # OpenTelemetry 1.46 renames the package, and warns of the old name.
    severities = (_modules.get("opentelemetry.logs") or _modules["opentelemetry._logs"]).SeverityNumber

    def emit(name: str, severity: Any, attributes: dict[str, Any]) -> None:
        context = operation.context()
        target.emit(
            event_name=name, timestamp=time, context=context, severity_number=severity, attributes=attributes
        )

    attributes = operation.attributes
    if error_type := attributes.get(names.ERROR_TYPE):
        message = {names.EXCEPTION_MESSAGE: error_text} if error_text and runtime.content_on_events else {}
        event = names.EXCEPTION_EVENTS[attributes[names.OPERATION]]
        emit(event, severities.WARN, {names.EXCEPTION_TYPE: error_type, **message})
    if attributes[names.OPERATION] == names.CHAT:
        details = attributes if runtime.content_on_events else without_content(attributes)
        emit(names.DETAILS_EVENT, severities.DEBUG, details)


def without_content(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in _CONTENT}
