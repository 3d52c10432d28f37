"""The tracing settings: one flag, one variable and one keyword of `configure` for each."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.system import open_to_append

TRACE_FORMATS = ("text", "json", "spans")
_PREFIX = "OTEL_CLAUDE_"
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)
_TEXT_SETTINGS = ("trace_format", "otlp", "save", "prices", "metric_labels", "budget", "budget_per_trace")
_STANDARD_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_MODES = ("NO_CONTENT", "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT")


class Settings(NamedTuple):
    """The settings of one `run` or `configure`: its destinations, what they show, and its controls."""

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
    auto_cache: bool = False
    budget: float | None = None
    budget_per_trace: float | None = None

    # These follow from the others and from the standard variables.
    exporters: Sequence[str] = ()
    """The names of further span exporters."""
    metrics_otlp: str | None = None
    run_id: str = ""
    labels: Sequence[tuple[str, str]] = ()
    """The name and value of each `run --label`."""

    def beyond(self, outer: Settings, *, shares_stderr: bool) -> Settings:
        """These settings, less the destinations that an outer `run` or `configure` already has."""
        same_trace = shares_stderr and outer.trace and outer.trace_format == self.trace_format
        same_metrics = outer.metrics and _same_address(self.metrics_otlp, outer.metrics_otlp)
        return self._replace(
            trace=self.trace and not same_trace,
            otlp=None if _same_address(self.otlp, outer.otlp) else self.otlp,
            jaeger=self.jaeger and not outer.jaeger,
            metrics=self.metrics and not same_metrics,
            save=None if self.save == outer.save else self.save,
            exporters=[
                name
                for name in self.exporters
                if name not in outer.exporters and not (name == "otlp" and (outer.otlp or outer.jaeger))
            ],
        )

    @property
    def has_controls(self) -> bool:
        """Whether requests may be changed or refused."""
        return bool(self.auto_cache or self.budget or self.budget_per_trace)

    @property
    def has_destination(self) -> bool:
        return bool(self.trace or self.otlp or self.jaeger or self.metrics or self.save or self.exporters)


FLAGS = Settings._fields[: Settings._fields.index("exporters")]


def resolve(given: Mapping[str, Any], *, trace_by_default: bool = False) -> Settings:
    """Settings from flags or keywords, in which None means not given, and then from the environment.

    With `trace_by_default`, the console trace is on unless the spans have somewhere else to go.
    """
    chosen = {name: read_variable(name) if given.get(name) is None else given[name] for name in FLAGS}
    exporters = _standard_exporters()
    if given.get("trace") is None and given.get("trace_format"):
        chosen["trace"] = True
    if chosen["trace"] is None:
        has_destination = chosen["otlp"] or chosen["jaeger"] or chosen["save"] or exporters
        is_asked_for = chosen["trace_format"] or "claude_console" in exporters
        chosen["trace"] = bool(is_asked_for) or (trace_by_default and not has_destination)
    replaced = ("claude_console", "otlp") if chosen["otlp"] or chosen["jaeger"] else ("claude_console",)
    chosen["exporters"] = [name for name in exporters if name not in replaced]
    chosen["metrics"] = chosen["metrics"] or "otlp" in standard_list("OTEL_METRICS_EXPORTER")
    chosen["run_id"] = os.urandom(8).hex()
    chosen["metrics_otlp"] = chosen["otlp"]
    for name in ("save", "prices"):
        # The program may change its directory, and so may its children.
        chosen[name] = os.path.abspath(os.path.expanduser(chosen[name])) if chosen[name] else None
    for name, subject in (("budget", "the budget"), ("budget_per_trace", "the budget per trace")):
        chosen[name] = None if chosen[name] is None else budget_limit(chosen[name], subject)
    settings = Settings(**{name: value for name, value in chosen.items() if value is not None})
    if settings.trace_format not in TRACE_FORMATS:
        raise InputError(f"the trace format must be text, json or spans, not {settings.trace_format!r}")
    if settings.otlp and not settings.otlp.startswith(("http://", "https://")):
        raise InputError("the OTLP address must start with http:// or https://")
    return settings


def budget_limit(given: Any, subject: str) -> float:
    """The limit in dollars, from a number or its text."""
    try:
        if not isinstance(given, bool) and 0 < float(given) < float("inf"):
            return float(given)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{subject} must be a positive number of dollars, such as 5 or 0.25, not {given!r}")


def open_saved_file(path: str) -> int:
    """Refuse a file that cannot be written, before the program starts."""
    try:
        return open_to_append(path, waits_for_reader=True)
    except OSError as error:
        raise InputError(f"cannot save to {path}: {error.strerror}") from None


def capture_mode(chosen: bool | None) -> tuple[bool, bool]:
    """Whether content goes on spans, and whether on log events."""
    chosen = read_variable("capture_content") if chosen is None else chosen
    if chosen is False:
        return False, False
    mode = os.environ.get(_CAPTURE_VARIABLE, "").strip().upper() or "NO_CONTENT"
    if mode not in _CAPTURE_MODES and not chosen:
        warn_once(f"{_CAPTURE_VARIABLE} must be one of {', '.join(_CAPTURE_MODES)}; no content is captured")
    return bool(chosen) or mode in ("SPAN_ONLY", "SPAN_AND_EVENT"), mode in ("EVENT_ONLY", "SPAN_AND_EVENT")


def read_variable(setting: str) -> Any:
    """The value of a setting's variable, or None when it is unset or empty."""
    variable = _PREFIX + setting.upper()
    value = os.environ.get(variable, "").strip()
    if not value or setting in _TEXT_SETTINGS:
        return value or None
    if value.lower() not in _SWITCHES:
        raise InputError(f"{variable} must be true or false, not {value!r}")
    return _SWITCHES[value.lower()]


def metric_labels_named() -> tuple[str, ...]:
    """The labels that the environment asks to have on metrics."""
    return tuple(filter(None, map(str.strip, (read_variable("metric_labels") or "").split(","))))


def without_credentials(url: str) -> str:
    """The URL, less its user, its password and its query."""
    from urllib.parse import urlsplit  # Most runs have no URL, and the program waits for each import.

    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl() if parts.netloc else url


def _same_address(one: str | None, other: str | None) -> bool:
    return without_credentials(one or "") == without_credentials(other or "")


# OpenTelemetry's own variables take any case, and a value that is not understood warns and is ignored.


def standard_list(variable: str) -> list[str]:
    """The distinct values of a variable that takes several, with commas between."""
    values = (value.strip().lower() for value in os.environ.get(variable, "").split(","))
    return list(dict.fromkeys(filter(None, values)))


def standard_choice(variable: str, known: Sequence[str]) -> str:
    """The value of a variable that takes one of `known`. The first of those is the default."""
    return next(iter(_known_among(variable, known)), known[0])


def standard_number(variable: str, default: float) -> float:
    """The value of a variable that takes a positive number."""
    if not (text := os.environ.get(variable, "").strip()):
        return default
    try:
        if 0 < float(text) < 1e12:
            return float(text)
    except ValueError:
        pass
    warn_once(f"{variable} must be a positive number, so {text!r} is ignored")
    return default


def check_signal_exporters() -> None:
    """Warn of an exporter of metrics or log events that we cannot provide."""
    for variable in ("OTEL_METRICS_EXPORTER", "OTEL_LOGS_EXPORTER"):
        _known_among(variable, ("otlp", "none"))


def _known_among(variable: str, known: Iterable[str]) -> list[str]:
    values = standard_list(variable)
    for value in values:
        if value not in known:
            warn_once(f"{variable} takes {' or '.join(known)} here, so {value!r} is ignored")
    return [value for value in values if value in known]


def _standard_exporters() -> list[str]:
    if listed := standard_list("OTEL_TRACES_EXPORTER"):
        return [name for name in listed if name != "none"]
    return ["otlp"] if any(os.environ.get(variable) for variable in _STANDARD_ENDPOINTS) else []
