"""The HTTP requests that the program is serving, so that a step can name its route while it runs."""

from __future__ import annotations

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import SpanKind

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.recent import Recent

_MOST_OPEN_REQUESTS = 10_000


class ServedRequests(SpanProcessor):
    """Keeps the open server span of each trace. It is false while there is none."""

    def __init__(self) -> None:
        self._by_trace: Recent[int, Span] = Recent(_MOST_OPEN_REQUESTS)

    def __len__(self) -> int:
        return len(self._by_trace)

    @guarded
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if span.kind is SpanKind.SERVER:
            self._by_trace.put(span.context.trace_id, span)

    @guarded
    def on_end(self, span: ReadableSpan) -> None:
        if span.kind is SpanKind.SERVER:
            self._by_trace.take(span.context.trace_id)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        # The provider would skip the program's own processors after any other answer.
        return True

    def route_of(self, trace_id: str) -> str | None:
        """It is read only now, since some frameworks find the route after the span has started."""
        span = self._by_trace.get(int(trace_id, 16))
        route = span.attributes.get("http.route") if span and span.attributes else None
        return route if isinstance(route, str) else None
