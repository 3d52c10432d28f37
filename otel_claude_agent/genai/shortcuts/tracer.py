"""Start a span of the OpenTelemetry SDK in less than half the time that its tracer takes.

The tracer spends most of it on cleaning attributes that are clean, and on asking a chain of samplers what
a comparison can tell. The processors see the span as usual. A tracer with another kind of sampler, or
with a patch on what we would pass by, is simply asked.
"""

from types import MethodType
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace._tracer_metrics import NoOpTracerMetrics
from opentelemetry.trace import INVALID_SPAN, NonRecordingSpan, Span, SpanContext, SpanKind, TraceFlags
from opentelemetry.trace.propagation import _SPAN_KEY
from opentelemetry.trace.span import DEFAULT_TRACE_STATE

from otel_claude_agent.core.patching import unpatched
from otel_claude_agent.genai.shortcuts.attributes import write_attributes
from otel_claude_agent.genai.shortcuts.span import StockSpan, new_span

_SPAN_IS_STOCK = all(unpatched(sdk.Span, method) for method in ("__init__", "start", "_readable_span"))
_START_SPAN = unpatched(sdk.Tracer, "start_span") if _SPAN_IS_STOCK else None
_PARENT_BASED = unpatched(sampling.ParentBased, "should_sample")
_STATIC = unpatched(sampling.StaticSampler, "should_sample")
_BY_RATIO = unpatched(sampling.TraceIdRatioBased, "should_sample")

_STOCK_SPANS = (NonRecordingSpan, sdk._Span, StockSpan)
_SAMPLED, _RANDOM_TRACE_ID = TraceFlags.SAMPLED, TraceFlags.RANDOM_TRACE_ID
_FLAGS = [TraceFlags(bits) for bits in range((_SAMPLED | _RANDOM_TRACE_ID) + 1)]
_LOW_BITS = sampling.TraceIdRatioBased.TRACE_ID_LIMIT
_KEEP, _DROP = sampling.Decision.RECORD_AND_SAMPLE, sampling.Decision.DROP


def start_span(
    tracer: Any,
    name: str,
    context: Context,
    kind: SpanKind,
    attributes: dict[str, Any],
    links: None,
    start_ns: int,
) -> Span:
    above: Any = context.get(_SPAN_KEY, INVALID_SPAN)
    parent: Any = above._context if type(above) in _STOCK_SPANS else None
    ask = tracer.start_span
    is_stock = (
        type(parent) is SpanContext
        and type(ask) is MethodType
        and ask.__func__ is _START_SPAN
        and type(tracer._tracer_metrics) is NoOpTracerMetrics
        and tracer._tracer_config.is_enabled
    )
    if not is_stock or (bound := _sampling_bound(tracer.sampler, parent)) is None:
        return ask(name, context, kind, attributes, links, start_ns)  # type: ignore[no-any-return]

    ids = tracer.id_generator
    trace_id, _, _, flags, state, has_parent = parent
    if has_parent:
        flags &= _RANDOM_TRACE_ID
    else:
        parent, trace_id, state = None, ids.generate_trace_id(), DEFAULT_TRACE_STATE
        flags = _RANDOM_TRACE_ID if ids.is_trace_id_random() else 0
    span_id, is_sampled = ids.generate_span_id(), trace_id & _LOW_BITS < bound
    is_valid = trace_id != 0 and span_id != 0
    own = tuple.__new__(SpanContext, (trace_id, span_id, False, _FLAGS[flags | is_sampled], state, is_valid))
    if not is_sampled:
        return NonRecordingSpan(own)
    span = new_span(tracer, name, own, parent, kind, start_ns)
    write_attributes(span, attributes)
    tracer.span_processor.on_start(span, parent_context=context)
    return span


def _sampling_bound(sampler: Any, parent: SpanContext) -> int | None:
    """A trace is kept if the low bits of its id are below this. None if only the sampler can tell."""
    _, _, is_remote, flags, _, has_parent = parent
    while type(ask := sampler.should_sample) is MethodType:
        rule = ask.__func__
        if rule is _STATIC:
            return _LOW_BITS + 1 if sampler._decision is _KEEP else 0 if sampler._decision is _DROP else None
        if rule is not _PARENT_BASED:
            return sampler.bound if rule is _BY_RATIO else None
        if not has_parent:
            sampler = sampler._root
        elif flags & _SAMPLED:
            sampler = sampler._remote_parent_sampled if is_remote else sampler._local_parent_sampled
        else:
            sampler = sampler._remote_parent_not_sampled if is_remote else sampler._local_parent_not_sampled
    return None
