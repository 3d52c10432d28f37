"""Metrics and log events beside the spans, on the program's own providers."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context

from otel_claude_agent.core.records import Consumer, Record
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.version import __version__
from otel_claude_agent.spans import names
from otel_claude_agent.spans.content import structured, without_content

_DEBUG, _WARN = 5, 13
_SCOPE = names.SCOPE, __version__, names.SCHEMA_URL
_API_MODULES = ("opentelemetry.metrics.", "opentelemetry.logs.", "opentelemetry._logs.")
"""A provider of the API's own is a placeholder, which drops everything."""


class LogEvent(NamedTuple):
    """One log event, free of any SDK."""

    name: str
    severity: int
    attributes: dict[str, Any]


def log_events_of(step: Step) -> Iterator[LogEvent]:
    """The log events of a step that has ended. Their content is structured, as the conventions ask."""
    attributes, local = step.attributes, step.local
    content = local and local.event_content
    if error_type := attributes.get(names.ERROR_TYPE):
        details = {names.EXCEPTION_TYPE: error_type}
        if local and local.error and content is not None:
            details[names.EXCEPTION_MESSAGE] = local.error
        yield LogEvent(names.EXCEPTION_EVENTS[attributes[names.OPERATION]], _WARN, details)
    if attributes[names.OPERATION] == names.CHAT:
        details = without_content(attributes) | (content or {})
        for name in names.JSON_VALUES.intersection(details):
            details[name] = structured(details[name])
        yield LogEvent(names.DETAILS_EVENT, _DEBUG, details)


class Signals(Consumer):
    """The consumer that writes metrics and log events to the program's providers.

    A provider that is not given is the global one, which the program may set at any time.
    """

    def __init__(self, meter_provider: Any, logger_provider: Any) -> None:
        self._meter_provider, self._logger_provider = meter_provider, logger_provider
        self._meters: Any = None
        self._logger: Any = None

    def providers(self) -> tuple[Any, Any]:
        """The meter provider and the logger provider. Each is None until the program has one."""
        return (
            self._meter_provider or _global_meter_provider(),
            self._logger_provider or _global_logger_provider(),
        )

    def has_provider(self) -> bool:
        """Whether there is anything to write to. Each operation asks, as it starts."""
        if self._meters is None and (provider := self._meter_provider or _global_meter_provider()):
            from otel_claude_agent.spans.metrics import Meters

            self._meters = Meters(provider.get_meter(*_SCOPE))
        if self._logger is None and (provider := self._logger_provider or _global_logger_provider()):
            self._logger = provider.get_logger(*_SCOPE)
        return bool(self._meters or self._logger)

    def ended(self, record: Record) -> None:
        context = trace.set_span_in_context(record.span)
        if self._meters:
            self._meters.record(record.step, context)
        if self._logger:
            emit_log_events(self._logger, record.step, context)


def emit_log_events(logger: Any, step: Step, context: Context) -> None:
    """Give a step's log events to an OpenTelemetry logger. `context` holds the step's span."""
    for event in log_events_of(step):
        fields = {
            "event_name": event.name,
            "timestamp": step.end_ns,
            "context": context,
            "severity_number": _logs_api().SeverityNumber(event.severity),
            "attributes": event.attributes,
        }
        try:
            logger.emit(**fields)
        except TypeError:
            # Before OpenTelemetry 1.38, a logger takes only the SDK's whole record.
            record = sys.modules["opentelemetry.sdk._logs"].LogRecord
            logger.emit(record(resource=getattr(logger, "resource", None), **fields))


def _global_meter_provider() -> Any:
    # Nobody can have set a provider without importing its API, and we need not import it to learn that.
    get = getattr(sys.modules.get("opentelemetry.metrics"), "get_meter_provider", None)
    return get and _unless_placeholder(get())


def _global_logger_provider() -> Any:
    get = getattr(_logs_api(), "get_logger_provider", None)
    return get and _unless_placeholder(get())


def _logs_api() -> Any:
    # OpenTelemetry 1.46 renames the package, and warns of the old name.
    return sys.modules.get("opentelemetry.logs") or sys.modules.get("opentelemetry._logs")


def _unless_placeholder(provider: Any) -> Any:
    return None if type(provider).__module__.startswith(_API_MODULES) else provider
