"""Turn tracing on and off."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from otel_claude_agent import integrations
from otel_claude_agent.core import settings
from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.tracing.owner import runtime

if TYPE_CHECKING:
    from opentelemetry._logs import LoggerProvider
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from otel_claude_agent.export.session import Session
    from otel_claude_agent.tracing.listeners import ChatModelListener

_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_MODES = {
    "NO_CONTENT": (False, False),
    "SPAN_ONLY": (True, False),
    "EVENT_ONLY": (False, True),
    "SPAN_AND_EVENT": (True, True),
}


def instrument(
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    logger_provider: LoggerProvider | None = None,
    capture_content: bool | None = None,
    redact: Callable[[str], str] | None = None,
    listeners: Iterable[ChatModelListener] = (),
    prices: str | os.PathLike[str] | None = None,
) -> None:
    """Trace every Claude call of this process, to the given providers or else the global ones.

    `redact` is given each piece of captured text after our own masking. A later call changes what it names
    and adds its listeners.
    """
    if prices := prices or settings.read_variable("prices"):
        from otel_claude_agent.pricing.prices import use_price_file

        use_price_file(os.fspath(prices))
    if capture_content is not None or not runtime.instrumented:
        runtime.capture(*_capture_mode(capture_content))
    if tracer_provider is not None:
        runtime.tracer = runtime.tracer_for(tracer_provider)
    runtime.meter_provider = meter_provider or runtime.meter_provider
    runtime.logger_provider = logger_provider or runtime.logger_provider
    runtime.redact = redact or runtime.redact
    runtime.listeners += tuple(listener for listener in listeners if listener not in runtime.listeners)
    runtime.instrumented = True
    integrations.install()


def configure(
    *,
    trace: bool | None = None,
    trace_format: str | None = None,
    include_args: bool | None = None,
    include_results: bool | None = None,
    capture_content: bool | None = None,
    otlp: str | None = None,
    jaeger: bool | None = None,
    metrics: bool | None = None,
    save: str | os.PathLike[str] | None = None,
    prices: str | os.PathLike[str] | None = None,
) -> None:
    """Instrument, and set up destinations as the flags of `otel-claude run` do.

    A keyword that is left out is read from its variable, or else off. A later call adds destinations.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    from otel_claude_agent.export import session

    if trace_format:
        given.setdefault("trace", True)
    earlier = session.current.settings._asdict() if session.current and not session.current.is_closed else {}
    open_session(settings.resolve(earlier | given))


def open_session(chosen: settings.Settings) -> Session:
    from otel_claude_agent.export import session
    from otel_claude_agent.export.checks import check_settings

    check_settings(chosen)
    instrument(capture_content=chosen.capture_content, prices=chosen.prices)
    if session.current is None or session.current.is_closed:
        session.current = session.Session(chosen, None, lambda: None)
    session.current.open(chosen)
    return session.current


def uninstrument() -> None:
    """Undo `instrument` and `configure`. What is held is delivered first."""
    session = sys.modules.get("otel_claude_agent.export.session")
    if session and session.current:
        session.current.end()
    integrations.remove()
    runtime.reset()


def _capture_mode(chosen: bool | None) -> tuple[bool, bool]:
    """Whether content goes on spans, and whether on log events."""
    chosen = settings.read_variable("capture_content") if chosen is None else chosen
    if chosen is False:
        return False, False
    mode = os.environ.get(_CAPTURE_VARIABLE, "").strip().upper() or "NO_CONTENT"
    if mode not in _CAPTURE_MODES and not chosen:
        warn_once(f"{_CAPTURE_VARIABLE} must be one of {', '.join(_CAPTURE_MODES)}; no content is captured")
    on_spans, on_events = _CAPTURE_MODES.get(mode, (False, False))
    return on_spans or bool(chosen), on_events
