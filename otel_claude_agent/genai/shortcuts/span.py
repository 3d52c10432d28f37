"""The OpenTelemetry SDK's span, made with less work than its constructor does."""

import threading
from collections.abc import Callable
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import SpanContext, SpanKind, Status


def _made_on_use(field: str, make: Callable[[Any], object]) -> Any:
    """Unlike `cached_property`, it takes no lock, and two threads get the same value."""
    return property(
        lambda span: vars(span).get(field) or vars(span).setdefault(field, make(span)),
        lambda span, value: setattr(span, field, value),
    )


class StockSpan(sdk._Span):
    """What a span does is inherited. Its bounded lists of events and links are made when first needed."""

    _status = Status()
    _record_exception = _set_status_on_exception = True
    _end_time = _trace_config = _record_end_metrics = _ending_thread = _type_value = None
    _made_events = _made_links = None
    _events = _made_on_use("_made_events", lambda span: span._new_events())
    _links = _made_on_use("_made_links", lambda span: span._new_links(()))

    def _readable_span(self) -> sdk.ReadableSpan:
        return sdk.ReadableSpan(
            self._name,
            self._context,
            self._parent,
            self._resource,
            self._attributes,
            # Lists, since some processors add to an ended span's.
            [] if self._made_events is None else self._made_events,
            [] if self._made_links is None else self._made_links,
            self._kind,
            self._instrumentation_info,
            self._status,
            self._start_time,
            self._end_time,
            self._instrumentation_scope,
        )


def new_span(
    tracer: Any, name: str, context: SpanContext, parent: SpanContext | None, kind: SpanKind, start_ns: int
) -> StockSpan:
    span = object.__new__(StockSpan)
    span._name = name
    span._context = context
    span._parent = parent
    span._kind = kind
    span._start_time = start_ns
    span._sampler = tracer.sampler
    span._resource = tracer.resource
    span._span_processor = tracer.span_processor
    span._instrumentation_info = tracer.instrumentation_info
    span._instrumentation_scope = tracer._instrumentation_scope
    span._limits = limits = tracer._span_limits
    span._lock = threading.Lock()
    span._attributes = BoundedAttributes(
        limits.max_span_attributes, None, False, limits.max_span_attribute_length
    )
    return span
