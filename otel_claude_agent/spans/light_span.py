"""A span that costs almost nothing, for calls whose spans only our own destinations will read.

Our destinations read records, not spans. So where the program has no provider, processor or sampler of its
own, a span is needed only for its ids, which child spans and trace headers use. The program may still add to
the current span, as from an HTTP hook. Only then is a span of the SDK's started, to check and hold that.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, TraceFlags

from otel_claude_agent.core.system import system

_TRACE_ID_BYTES, _SPAN_ID_BYTES = 16, 8


def new_trace_id() -> int:
    """Not from `random`: a program that seeds it would be disturbed, and ids would repeat."""
    return int.from_bytes(system.urandom(_TRACE_ID_BYTES)) or 1


def new_span_id() -> int:
    return int.from_bytes(system.urandom(_SPAN_ID_BYTES)) or 1


class LightTracer:
    """Starts light spans, for a provider that has the default sampler.

    `unheard` is a tracer of the SDK's whose spans no processor hears.
    """

    def __init__(self, unheard: trace.Tracer) -> None:
        self._unheard = unheard
        # Newer releases of the SDK set a flag for random ids as well.
        self._root_flags = unheard.start_span("", Context()).get_span_context().trace_flags

    def start_span(
        self, name: str, parent: SpanContext, kind: SpanKind, attributes: Mapping[str, Any], start_ns: int
    ) -> trace.Span:
        start = name, kind, attributes, start_ns
        if parent.is_valid:
            flags = TraceFlags(parent.trace_flags & self._root_flags)
            ids = SpanContext(parent.trace_id, new_span_id(), False, flags, parent.trace_state)
            return LightSpan(ids, parent, self._unheard, start) if flags.sampled else NonRecordingSpan(ids)
        ids = SpanContext(new_trace_id(), new_span_id(), False, self._root_flags)
        return LightSpan(ids, None, self._unheard, start)


class LightSpan(trace.Span):
    """A span that holds its ids, and hands all that the program does with it to a span of the SDK's."""

    def __init__(
        self,
        ids: SpanContext,
        parent: SpanContext | None,
        unheard: trace.Tracer,
        start: tuple[str, SpanKind, Mapping[str, Any], int],
    ) -> None:
        self.context, self.parent = ids, parent
        self.sdk_span: trace.Span | None = None
        """Holds what the program has added, and is None until it does. Its ids mean nothing."""
        self._unheard, self._start = unheard, start
        self._has_ended = False

    def get_span_context(self) -> SpanContext:
        return self.context

    def is_recording(self) -> bool:
        return not self._has_ended

    def end(self, end_time: int | None = None) -> None:
        self._has_ended = True

    def set_attribute(self, *args: Any, **kwargs: Any) -> None:
        self._in_use().set_attribute(*args, **kwargs)

    def set_attributes(self, *args: Any, **kwargs: Any) -> None:
        self._in_use().set_attributes(*args, **kwargs)

    def add_event(self, *args: Any, **kwargs: Any) -> None:
        self._in_use().add_event(*args, **kwargs)

    def add_link(self, *args: Any, **kwargs: Any) -> None:
        self._in_use().add_link(*args, **kwargs)

    def update_name(self, *args: Any, **kwargs: Any) -> None:
        self._in_use().update_name(*args, **kwargs)

    def set_status(self, *args: Any, **kwargs: Any) -> None:
        self._in_use().set_status(*args, **kwargs)

    def record_exception(self, *args: Any, **kwargs: Any) -> None:
        self._in_use().record_exception(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """What only the SDK's spans have, such as `name` and `attributes`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._in_use(), name)

    def _in_use(self) -> trace.Span:
        if self.sdk_span is None:
            name, kind, attributes, start_ns = self._start
            parent = NonRecordingSpan(self.parent or trace.INVALID_SPAN_CONTEXT)
            context = trace.set_span_in_context(parent, Context())
            started = self._unheard.start_span(name, context, kind, dict(attributes), None, start_ns)
            # Another thread may have come first meanwhile.
            self.sdk_span = self.sdk_span or started
        return self.sdk_span
