"""The OpenTelemetry SDK's span, made with less work than its constructor does."""

import threading
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import SpanContext, SpanKind, Status


class StockSpan(sdk._Span):
    """All that a span does is inherited. Only the way that its fields are filled is ours."""

    _status = Status()
    _record_exception = _set_status_on_exception = True
    _start_time = _end_time = _trace_config = _record_end_metrics = _ending_thread = _type_value = None
    _made_links: Any = ()

    @property
    def _links(self) -> Any:
        return vars(self).setdefault("_made_links", self._new_links(()))

    @_links.setter
    def _links(self, links: Any) -> None:
        self._made_links = links

    def _readable_span(self) -> sdk.ReadableSpan:
        return sdk.ReadableSpan(
            self._name,
            self._context,
            self._parent,
            self._resource,
            self._attributes,
            self._events,
            self._made_links,
            self._kind,
            self._instrumentation_info,
            self._status,
            self._start_time,
            self._end_time,
            self._instrumentation_scope,
        )


def new_span(
    tracer: Any, name: str, context: SpanContext, parent: SpanContext | None, kind: SpanKind
) -> StockSpan:
    span = object.__new__(StockSpan)
    span._name = name
    span._context = context
    span._parent = parent
    span._kind = kind
    span._sampler = tracer.sampler
    span._resource = tracer.resource
    span._span_processor = tracer.span_processor
    span._instrumentation_info = tracer.instrumentation_info
    span._instrumentation_scope = tracer._instrumentation_scope
    span._limits = limits = tracer._span_limits
    span._lock = threading.Lock()
    span._events = BoundedList(limits.max_events)
    span._attributes = BoundedAttributes(
        limits.max_span_attributes, None, False, limits.max_span_attribute_length
    )
    return span
