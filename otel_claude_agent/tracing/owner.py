"""`Tracing`, which owns the settings, the prices, the consumers and all that is remembered between calls."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeVar

from opentelemetry.context import Context

from otel_claude_agent.core.deferred_start import start_deferred
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import Consumer
from otel_claude_agent.pricing.price_list import load_price_list
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.spans.content import ContentCapture
from otel_claude_agent.spans.signals import Signals
from otel_claude_agent.spans.writer import SpanWriter, tracer_of
from otel_claude_agent.tracing.audience import Audience
from otel_claude_agent.tracing.listeners import ChatModelListener, Listeners

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer, TracerProvider

    from otel_claude_agent.export.feed import Feed
    from otel_claude_agent.export.providers import Providers
    from otel_claude_agent.spans.light_span import LightTracer

Memory = TypeVar("Memory")


@dataclass(frozen=True, slots=True)
class Options:
    """All that one `Tracing` is set up with."""

    tracer_provider: TracerProvider | None = None
    meter_provider: Any = None
    logger_provider: Any = None
    content_on_spans: bool = False
    content_on_events: bool = False
    redact: Callable[[str], str] | None = None
    listeners: tuple[ChatModelListener, ...] = ()
    metric_labels: tuple[str, ...] = ()
    prices: Prices = field(default_factory=Prices)
    consumers: tuple[Consumer, ...] = ()
    """Further ones, which hear each record after its span is written."""
    feeds: tuple[Feed, ...] = ()
    """The consumers that lead to our own destinations."""
    providers: Providers | None = None
    """Brings the program's own spans to those destinations."""
    inherited_context: Context = field(default_factory=Context)
    """From TRACEPARENT, for threads, which start with an empty context."""


class Tracing:
    """Tracing that is turned on, as `instrument()` and `configure()` return it. It is a context manager.

    The newest one that is open is in effect, for the whole process. Closing it closes those opened since,
    restores the one before, and frees what it held.
    """

    def __init__(self, options: Options, memories: dict[type, Any] | None = None) -> None:
        # Now, since the first call may come while a test has replaced the file system.
        guarded(load_price_list)()
        self.on_close = contextlib.ExitStack()
        self.is_of_run = False
        """Whether `otel-claude run` opened it, and not the program."""
        self._is_in_block = False
        self._adopt(options, {} if memories is None else memories)

    def _adopt(self, options: Options, memories: dict[type, Any]) -> None:
        self.options = options
        self._tracer = tracer_of(options.tracer_provider)
        self._own_provider = (
            options.providers.own if options.providers and not options.tracer_provider else None
        )
        self.content = ContentCapture(options.content_on_spans, options.content_on_events, options.redact)
        self._memories = memories
        # Our own metrics take the place of the program's, which may well go to the same collector.
        self._is_measured = any(feed.settings.metrics for feed in options.feeds)
        self.signals = Signals(options.meter_provider, options.logger_provider)
        listeners = (Listeners(options.listeners),) if options.listeners else ()
        writer = SpanWriter(self.content, options.metric_labels)
        others = (*options.consumers, *options.feeds, *listeners)
        self._audience = Audience(writer, *others)
        # The run cannot price a call by a price file that only the program has.
        if any(feed.settings.prices != options.prices.path for feed in options.feeds):
            self._audience.wants_assessment = True
        self._audience_with_signals = Audience(writer, self.signals, *others)

    def tracer(self) -> Tracer | LightTracer:
        """The tracer for a span that starts now. The program may set a provider at any time."""
        return (self._own_provider and self._own_provider.light_tracer()) or self._tracer

    def audience(self) -> Audience:
        """Who hears an operation that starts now. The span's writer comes first."""
        if not self._is_measured and self.signals.has_provider():
            return self._audience_with_signals
        return self._audience

    def memory(self, kind: type[Memory]) -> Memory:
        """The one object of that class, such as the awaited tools. It is made at its first use."""
        found: Memory | None = self._memories.get(kind)
        return self._memories.setdefault(kind, kind()) if found is None else found

    def close(self) -> None:
        """Deliver what is held, and go back to the tracing that was in effect before."""
        while self in _open:
            newest = _open[-1]
            try:
                newest.on_close.close()
            finally:
                with contextlib.suppress(ValueError):
                    _open.remove(newest)
                newest._adopt(Options(), {})

    def __enter__(self) -> Self:
        self._is_in_block = True
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


_open: list[Tracing] = []
_standby: list[Tracing] = []
"""At most one, for adapters, `TraceContext` and `traced_tool` in a process that is not instrumented."""


def is_instrumented() -> bool:
    """Whether the whole process is traced."""
    if not _open:
        start_deferred()
    return bool(_open)


def current() -> Tracing:
    """The one in effect."""
    try:
        return _open[-1]
    except IndexError:
        if is_instrumented():
            return _open[-1]
    if not _standby:
        _standby.append(Tracing(Options()))
    return _standby[0]


def opened() -> tuple[Tracing, ...]:
    """Every `Tracing` that is open, the outermost first."""
    return tuple(_open)


def nest(options: Options, *, shares_memory: bool = True) -> Tracing:
    """Put a new one in effect. The API's cache and a tool loop span both, so it remembers with the outer."""
    tracing = Tracing(options, _open[-1]._memories if _open and shares_memory else None)
    # A handler that instruments on every request must not pile them up.
    if len(_open) > 1 and not _open[-1]._is_in_block and _open[-1].options == _open[-2].options == options:
        _open.pop()
    _open.append(tracing)
    return tracing


def forget_standby() -> None:
    """Free what was remembered for a process that is not instrumented."""
    _standby.clear()
