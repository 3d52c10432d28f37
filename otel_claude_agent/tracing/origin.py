"""Where an operation starts from: its parent, its labels, and who is to hear of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from msgspec import Struct
from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from otel_claude_agent.core.records import AgentTotals, CallSite, Consumer
from otel_claude_agent.spans.writer import SUPPRESSION_KEYS, span_context_in
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.audience import Audience
from otel_claude_agent.tracing.call_site import call_site
from otel_claude_agent.tracing.labels import Labels, current_labels
from otel_claude_agent.tracing.listeners import ChatModelListener, Listeners

_ANCESTRY_KEY = otel_context.create_key("otel-claude-ancestry")


class SpanAncestry(Struct, eq=False):
    """What an operation hands down to those that start inside it.

    It is kept in the OpenTelemetry context, which may live long, so it holds no content.
    """

    trace_id: str
    span_id: str
    depth: int
    agent: AgentTotals | None
    conversation_id: str | None
    site: CallSite | None
    running: Any
    """The `Operation`, until it ends."""
    end_ns: int = 0


class Parent(Struct, frozen=True):
    """A span to hang others under, with nothing else of its context."""

    span: trace.SpanContext
    ancestry: SpanAncestry | None


class Scope(NamedTuple):
    """A block that is traced even if the process is not: a `TraceContext`, or an adapter's call."""

    collectors: tuple[Consumer, ...] = ()
    listeners: tuple[Consumer, ...] = ()
    site: CallSite | None = None
    """Where the adapter was called. Its work runs in another thread."""


current_scope: ContextVar[Scope | None] = ContextVar("otel_claude_scope", default=None)


class Origin(Struct, frozen=True):
    """Where an operation starts: its OpenTelemetry context, scope and labels. Another task may use it."""

    context: Context
    scope: Scope | None
    labels: Labels | None = None
    watcher: Consumer | None = None
    """Hears the operations that start here before their spans are written. It is how policies hear them."""
    is_traced: bool = True
    """False if they are followed for the watcher alone, and get no spans."""

    @property
    def ancestry(self) -> SpanAncestry | None:
        """The ancestry of the nearest of our operations above."""
        return self.context.get(_ANCESTRY_KEY)  # type: ignore[return-value]

    @property
    def operation(self) -> Any:
        """The nearest of our operations above, if it is still running."""
        ancestry = self.ancestry
        return ancestry.running if ancestry else None

    @property
    def parent(self) -> Parent | None:
        """The span that is current here. None at the start of a trace."""
        span, ancestry = span_context_in(self.context), self.ancestry
        return Parent(span, ancestry) if ancestry or span.is_valid else None

    def audience_within(self, tracing: owner.Tracing) -> Audience:
        """Who hears an operation that starts here."""
        if self.scope is None and self.watcher is None:
            return tracing.audience()
        consumers = [self.watcher] if self.watcher else []
        if self.is_traced:
            consumers += tracing.audience().consumers
            if self.scope:
                consumers += self.scope.collectors + self.scope.listeners
        return Audience(*consumers)

    def under(self, parent: Parent) -> Origin:
        """This origin with another parent."""
        return self.inside(trace.NonRecordingSpan(parent.span), parent.ancestry)

    def inside(self, span: trace.Span, ancestry: SpanAncestry | None) -> Origin:
        """This origin with that span as the current one."""
        return Origin(
            self.context_inside(span, ancestry), self.scope, self.labels, self.watcher, self.is_traced
        )

    def context_inside(self, span: trace.Span, ancestry: SpanAncestry | None) -> Context:
        context = trace.set_span_in_context(span, self.context) if self.is_traced else self.context
        return otel_context.set_value(_ANCESTRY_KEY, ancestry, context)

    def with_listeners(self, listeners: Iterable[ChatModelListener]) -> Origin:
        """Always traced, and heard by these listeners in place of the scope's."""
        scope = Scope(
            self.scope.collectors if self.scope else (), (Listeners(tuple(listeners)),), call_site()
        )
        return Origin(self.context, scope, self.labels)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make it current. Never hold this across a `yield`: it would leak into the consumer."""
        context_token, scope_token = otel_context.attach(self.context), current_scope.set(self.scope)
        labels_token = current_labels.set(self.labels)
        try:
            yield
        finally:
            # A coroutine that is collected gets here in some other context, where the tokens mean nothing.
            with suppress(ValueError):
                current_labels.reset(labels_token)
                current_scope.reset(scope_token)
                otel_context.detach(context_token)


def here() -> Origin:
    """The origin of what starts in this task or thread now."""
    return Origin(
        otel_context.get_current() or owner.current().options.inherited_context,
        current_scope.get(),
        current_labels.get(),
    )


def is_tracing() -> bool:
    """Whether the spans that start here are ours to make, or to suppress."""
    return owner.is_instrumented() or current_scope.get() is not None


def traced_origin() -> Origin | None:
    """The origin here, unless nothing is to be traced here. Every wrapper asks this first."""
    if not is_tracing():
        return None
    origin = here()
    return None if origin.context and suppressed(origin.context) else origin


def suppressed(context: Context) -> bool:
    """Whether the program or a library has asked for no instrumentation in this context."""
    return any(map(context.get, SUPPRESSION_KEYS))
