"""Metrics and log events beside the spans. With no provider for them, they cost one comparison."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.version import __version__
from otel_claude_agent.genai import names
from otel_claude_agent.genai.runtime import runtime

if TYPE_CHECKING:
    from opentelemetry._logs import Logger

    from otel_claude_agent.genai.metrics import Meters
    from otel_claude_agent.genai.operation import Operation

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
_meters: tuple[object, Meters] | None = None
_logger: tuple[object, Logger] | None = None


def meters() -> Meters | None:
    # The public getter would import the metrics API and read the environment on every call.
    api = _modules.get("opentelemetry.metrics._internal")
    provider = runtime.meter_provider or getattr(api, "_METER_PROVIDER", None)
    if provider is None:
        return None
    global _meters
    if _meters is None or _meters[0] is not provider:
        from otel_claude_agent.genai.metrics import Meters

        _meters = provider, Meters(provider.get_meter(names.SCOPE, __version__, names.SCHEMA_URL))
    return _meters[1]


def logger() -> Logger | None:
    api = _modules.get("opentelemetry._logs._internal")
    provider = runtime.logger_provider or getattr(api, "_LOGGER_PROVIDER", None)
    if provider is None:
        return None
    global _logger
    if _logger is None or _logger[0] is not provider:
        _logger = provider, provider.get_logger(names.SCOPE, __version__, names.SCHEMA_URL)
    return _logger[1]


def for_span(attributes: dict[str, Any]) -> dict[str, Any]:
    return (
        _without_content(attributes)
        if runtime.content_on_events and not runtime.content_on_spans
        else attributes
    )


def emit_events(target: Logger, operation: Operation, error_text: str | None, time: int) -> None:
    from opentelemetry._logs import SeverityNumber

    def emit(name: str, severity: SeverityNumber, attributes: dict[str, Any]) -> None:
        context = operation.context()
        target.emit(
            event_name=name, timestamp=time, context=context, severity_number=severity, attributes=attributes
        )

    attributes = operation.attributes
    if error_type := attributes.get(names.ERROR_TYPE):
        message = {names.EXCEPTION_MESSAGE: error_text} if error_text and runtime.content_on_events else {}
        event = names.EXCEPTION_EVENTS[attributes[names.OPERATION]]
        emit(event, SeverityNumber.WARN, {names.EXCEPTION_TYPE: error_type, **message})
    if attributes[names.OPERATION] == names.CHAT:
        details = attributes if runtime.content_on_events else _without_content(attributes)
        emit(names.DETAILS_EVENT, SeverityNumber.DEBUG, details)


def _without_content(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in _CONTENT}
