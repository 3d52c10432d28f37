"""The tracing settings: one flag, one variable and one keyword of `configure` for each."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_claude_agent.core.errors import InputError

TRACE_FORMATS = ("text", "json", "spans")
_PREFIX = "OTEL_CLAUDE_"
_SWITCHES = {
    "1": True,
    "true": True,
    "yes": True,
    "on": True,
    "0": False,
    "false": False,
    "no": False,
    "off": False,
}
_TEXT_SETTINGS = ("trace_format", "otlp", "save", "prices")
_STANDARD_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Settings(NamedTuple):
    trace: bool = False
    trace_format: str = "text"
    include_args: bool = True
    include_results: bool = False
    capture_content: bool | None = None
    """None leaves it to OpenTelemetry's standard variable."""
    otlp: str | None = None
    jaeger: bool = False
    metrics: bool = False
    save: str | None = None
    prices: str | None = None


def read_variable(setting: str) -> Any:
    """The value of a setting's variable, or None when it is unset or empty."""
    variable = _PREFIX + setting.upper()
    value = os.environ.get(variable, "").strip()
    if not value or setting in _TEXT_SETTINGS:
        return value or None
    if value.lower() not in _SWITCHES:
        raise InputError(f"{variable} must be true or false, not {value!r}")
    return _SWITCHES[value.lower()]


def standard_exporters() -> list[str]:
    """The span exporters that OpenTelemetry's own variables ask for."""
    listed = [name.strip() for name in os.environ.get("OTEL_TRACES_EXPORTER", "").split(",") if name.strip()]
    if listed:
        return [name for name in listed if name != "none"]
    return ["otlp"] if any(os.environ.get(variable) for variable in _STANDARD_ENDPOINTS) else []


def resolve(given: Mapping[str, Any], *, trace_by_default: bool = False) -> Settings:
    """Settings from flags or keywords, in which None means not given, and then from the environment.

    With `trace_by_default`, the console trace is on unless the spans have somewhere else to go.
    """
    chosen = {
        name: read_variable(name) if given.get(name) is None else given[name] for name in Settings._fields
    }
    if given.get("trace") is None and given.get("trace_format"):
        chosen["trace"] = True
    if chosen["trace"] is None:
        has_destination = chosen["otlp"] or chosen["jaeger"] or chosen["save"] or standard_exporters()
        chosen["trace"] = bool(chosen["trace_format"]) or (trace_by_default and not has_destination)
    for name in ("save", "prices"):
        # The program may change its directory, and so may its children.
        chosen[name] = os.path.abspath(os.path.expanduser(chosen[name])) if chosen[name] else None
    settings = Settings(**{name: value for name, value in chosen.items() if value is not None})
    if settings.trace_format not in TRACE_FORMATS:
        raise InputError(f"the trace format must be text, json or spans, not {settings.trace_format!r}")
    if settings.otlp and not settings.otlp.startswith(("http://", "https://")):
        raise InputError(f"the OTLP address must start with http:// or https://, not {settings.otlp!r}")
    return settings
