"""Where an operation starts from: its parent, and who is watching."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from opentelemetry import context as otel_context
from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY, Context

from otel_claude_agent.tracing.owner import runtime

if TYPE_CHECKING:
    from otel_claude_agent.core.steps import Watcher
    from otel_claude_agent.tracing.listeners import ChatModelListener
    from otel_claude_agent.tracing.operations import Operation

OPERATION_KEY = otel_context.create_key("otel-claude-operation")
_PLAIN_SUPPRESSION_KEY = "suppress_instrumentation"


class Scope(NamedTuple):
    """A block that is traced even if the process is not: a `TraceContext`, or an adapter's call."""

    watchers: tuple[Watcher, ...] = ()
    listeners: tuple[ChatModelListener, ...] = ()


current_scope: ContextVar[Scope | None] = ContextVar("otel_claude_scope", default=None)


class Origin:
    """The OpenTelemetry context and the scope of one moment. It can be kept, and used from another task."""

    __slots__ = ("context", "scope")

    def __init__(self, context: Context, scope: Scope | None) -> None:
        self.context = context
        self.scope = scope

    @property
    def operation(self) -> Operation | None:
        """The nearest of our operations above."""
        return self.context.get(OPERATION_KEY)  # type: ignore[return-value]

    def with_listeners(self, listeners: Iterable[ChatModelListener]) -> Origin:
        """Always traced, and heard by these listeners in place of the scope's."""
        return Origin(self.context, Scope(self.scope.watchers if self.scope else (), tuple(listeners)))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make it current. Never hold this across a `yield`: it would leak into the consumer."""
        context_token, scope_token = otel_context.attach(self.context), current_scope.set(self.scope)
        try:
            yield
        finally:
            current_scope.reset(scope_token)
            otel_context.detach(context_token)


def here() -> Origin:
    return Origin(otel_context.get_current() or runtime.inherited_context, current_scope.get())


def is_tracing() -> bool:
    """Whether the spans of this moment are ours to make, or to suppress."""
    return runtime.instrumented or current_scope.get() is not None


def traced_origin() -> Origin | None:
    """Here, unless nothing is to be traced here. Every wrapper asks this first."""
    scope = current_scope.get()
    if scope is None and not runtime.instrumented:
        return None
    context = otel_context.get_current() or runtime.inherited_context
    return None if context and suppressed(context) else Origin(context, scope)


def suppressed(context: Context) -> bool:
    return bool(context.get(_SUPPRESS_INSTRUMENTATION_KEY) or context.get(_PLAIN_SUPPRESSION_KEY))
