"""What `instrument()` chose, for the whole process."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.context import Context

from otel_claude_agent.core.version import __version__
from otel_claude_agent.spans import names

if TYPE_CHECKING:
    from opentelemetry._logs import LoggerProvider
    from opentelemetry.metrics import MeterProvider

    from otel_claude_agent.core.steps import Watcher
    from otel_claude_agent.tracing.listeners import ChatModelListener


def _tracer_of(provider: trace.TracerProvider | None) -> trace.Tracer:
    return trace.get_tracer(names.SCOPE, __version__, provider, names.SCHEMA_URL)


@dataclass(slots=True)
class Runtime:
    instrumented: bool = False
    content_on_spans: bool = False
    content_on_events: bool = False
    captures_content: bool = False
    """On either."""
    redact: Callable[[str], str] | None = None
    listeners: tuple[ChatModelListener, ...] = ()
    watchers: tuple[Watcher, ...] = ()
    tracer: trace.Tracer = field(default_factory=lambda: _tracer_of(None))
    meter_provider: MeterProvider | None = None
    logger_provider: LoggerProvider | None = None
    inherited_context: Context = field(default_factory=Context)
    """From TRACEPARENT, for threads, which start with an empty context."""
    on_provider: Callable[[trace.TracerProvider], None] | None = None
    """Told of each provider that the program hands us, so that our destinations get its spans too."""

    def capture(self, on_spans: bool, on_events: bool) -> None:
        self.content_on_spans, self.content_on_events = on_spans, on_events
        self.captures_content = on_spans or on_events

    def reset(self) -> None:
        Runtime.__init__(self)

    def tracer_for(self, provider: trace.TracerProvider | None) -> trace.Tracer:
        if provider is not None:
            given_providers.add(provider)
            if self.on_provider is not None:
                self.on_provider(provider)
        return _tracer_of(provider)


runtime = Runtime()
given_providers: weakref.WeakSet[trace.TracerProvider] = weakref.WeakSet()
