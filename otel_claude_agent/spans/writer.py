"""Records as spans, and as steps, which are the same as plain data. Other consumers read those steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.records import AgentRecord, CallRecord, Consumer, Record, ToolRecord
from otel_claude_agent.core.steps import LocalDetails, Step, StepEvent
from otel_claude_agent.core.version import __version__
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attributes import (
    describe_end,
    describe_start,
    finish_reason_of,
    identity_of,
    miss_event,
)
from otel_claude_agent.spans.content import ContentCapture, as_attribute, excerpt_of_change, tool_output
from otel_claude_agent.spans.length_limit import within_length_limit
from otel_claude_agent.spans.light_span import LightSpan, LightTracer, new_span_id, new_trace_id
from otel_claude_agent.spans.masking import Scrubber

_ERROR_TEXT_BUDGET = 4000
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_SPAN_KINDS = dict(SpanKind.__members__)
# The first is private to OpenTelemetry's API, and `suppress_instrumentation()` sets both.
SUPPRESSION_KEYS = (getattr(otel_context, "_SUPPRESS_INSTRUMENTATION_KEY", ""), "suppress_instrumentation")


def tracer_of(provider: trace.TracerProvider | None) -> trace.Tracer:
    """Our tracer on that provider, or else on the global one."""
    return trace.get_tracer(names.SCOPE, __version__, provider, names.SCHEMA_URL)


def span_context_in(context: Context) -> trace.SpanContext:
    """The ids of the context's current span, which are invalid if it has none."""
    return trace.get_current_span(context).get_span_context() if context else trace.INVALID_SPAN_CONTEXT


def start_span(record: Record, tracer: trace.Tracer | LightTracer, context: Context) -> None:
    """Give a record its span and its step, with the attributes that a sampler may decide on."""
    name, kind, attributes = identity_of(record)
    parent = span_context_in(context)
    if isinstance(tracer, LightTracer):
        record.span = tracer.start_span(name, parent, _SPAN_KINDS[kind], attributes, record.start_ns)
        ids = record.span.get_span_context()
    else:
        record.span = tracer.start_span(
            name, context, _SPAN_KINDS[kind], dict(attributes), None, record.start_ns
        )
        ids = _ids_of(record.span, parent)
    record.step = Step(
        name,
        f"{ids.trace_id:032x}",
        f"{ids.span_id:016x}",
        f"{parent.span_id:016x}" if parent.is_valid else None,
        record.start_ns,
        None,
        attributes.copy(),
        local=LocalDetails(),
        kind=kind,
        scope=names.SCOPE,
        scope_version=__version__,
        sampled=ids.trace_flags.sampled,
    )


def _ids_of(span: trace.Span, parent: trace.SpanContext) -> trace.SpanContext:
    """The span's own. With no provider it has none, and the step gets new ones."""
    ids = span.get_span_context()
    if ids.is_valid and ids.span_id != parent.span_id:
        return ids
    if parent.is_valid:
        return trace.SpanContext(parent.trace_id, new_span_id(), False, parent.trace_flags)
    return trace.SpanContext(new_trace_id(), new_span_id(), False, _SAMPLED)


def put_above(agent: Record, first_call: Record) -> None:
    """Turn around an agent that was started under a call: a loop is known only from its first answer.

    Nothing public changes a span's parent. Without the SDK's private field, only our destinations see it so.
    """
    agent.step.parent_id, first_call.step.parent_id = None, agent.step.span_id
    if hasattr(agent.span, "_parent") and hasattr(first_call.span, "_parent"):
        agent.span._parent, first_call.span._parent = None, agent.span.get_span_context()


def is_read_by_program(span: trace.Span) -> bool:
    """Whether a processor of the program's may get the span, so that it has to be filled in."""
    return type(span) is not LightSpan and span.is_recording()


def details_of(record: Record) -> LocalDetails:
    """What travels beside the record's span."""
    assert record.step.local is not None
    return record.step.local


class SpanWriter(Consumer):
    """The consumer that writes a record's step and its span.

    Attributes gather on the step, and go to the span in one call at its end.
    """

    wants_assessment = False
    """That depends on who gets the span: see `is_read_by_program`."""

    def __init__(self, content: ContentCapture, metric_labels: tuple[str, ...]) -> None:
        self._metric_labels = [
            name if name in names.FROM_BAGGAGE else names.LABEL_PREFIX + name for name in metric_labels
        ]
        self._content = content
        self.wants_reply = content.is_captured

    def started(self, record: Record) -> None:
        describe_start(record, record.step.attributes)
        if self._content.is_captured or record.wants_arguments:
            self._add_input(record)

    def noted(self, record: Record, event: StepEvent) -> None:
        record.step.events.append(event)
        if is_read_by_program(record.span):
            record.span.add_event(event.name, event.attributes, event.time_ns)

    def progressed(self, record: Record) -> None:
        describe_end(record, record.step.attributes)

    def ended(self, record: Record) -> None:
        step, span = record.step, record.span
        step.end_ns, step.failed = record.end_ns, record.failure is not None
        try:
            describe_end(record, step.attributes)
            self._add_details(record)
            if record.failure or self._content.is_captured or record.wants_results:
                self._add_outcome(record)
            if is_read_by_program(span):
                span.set_attributes(within_length_limit(step.attributes, span))
                if step.failed:
                    span.set_status(trace.StatusCode.ERROR, step.status_message)
        except Exception:
            record_fault()
        span.end(record.end_ns)

    def _add_input(self, record: Record) -> None:
        """The text of the prompt or the arguments, wherever it is wanted."""
        content = self._content
        if isinstance(record, ToolRecord):
            if content.on_spans and record.request.description:
                self._mask(record, names.TOOL_DESCRIPTION, record.request.description)
            if content.on_spans or record.wants_arguments:
                arguments = self._mask(record, names.TOOL_ARGUMENTS, record.request.arguments)
                details_of(record).arguments = arguments
        elif isinstance(record, CallRecord):
            self._add_messages(record, content.of_request(record.request.params))
        elif isinstance(record, AgentRecord) and record.prompt:
            self._add_messages(record, content.of_request({"messages": [{"content": record.prompt}]}))

    def _add_details(self, record: Record) -> None:
        """What travels beside the span, and the event of a cache miss."""
        local, attributes = details_of(record), record.step.attributes
        if isinstance(record, CallRecord):
            local.chunks, local.is_assessed = record.chunks, not record.is_assessed_elsewhere
            if record.response.cache and (event := miss_event(record.response, record.start_ns)):
                self.noted(record, event)
        elif isinstance(record, AgentRecord):
            local.agent_calls = record.totals.model_calls, record.totals.tool_calls
        if self._metric_labels:
            local.metric_labels = {
                name: attributes[name] for name in self._metric_labels if name in attributes
            }

    @guarded
    def _add_outcome(self, record: Record) -> None:
        """The text of the result, reply or error, wherever it is wanted."""
        content, local = self._content, details_of(record)
        if record.failure and record.failure.message:
            local.error = content.scrubber(_ERROR_TEXT_BUDGET).text(record.failure.message)
            # Error messages quote prompts and arguments, so they count as content.
            record.step.status_message = local.error if content.on_spans else None
        if content.on_events:
            local.event_content = local.event_content or {}
        if isinstance(record, ToolRecord):
            if record.failure is None and (content.on_spans or record.wants_results):
                local.result = self._mask(record, names.TOOL_RESULT, record.result, tool_output)
        elif content.is_captured:
            self._add_reply(record)

    def _add_reply(self, record: Record) -> None:
        content = self._content
        if isinstance(record, AgentRecord) and record.answer:
            self._add_messages(record, content.of_response(record.answer, None))
        elif isinstance(record, CallRecord):
            response = record.response
            if response.content:
                self._add_messages(record, content.of_response(response.content, finish_reason_of(record)))
            if content.on_spans and record.is_shown_live and response.cache:
                details_of(record).changed_text = excerpt_of_change(response.cache, content)

    def _add_messages(self, record: Record, attributes: dict[str, Any]) -> None:
        if self._content.on_spans:
            record.step.attributes.update(attributes)
        if self._content.on_events:
            local = details_of(record)
            local.event_content = (local.event_content or {}) | attributes

    def _mask(
        self, record: Record, name: str, value: Any, convert: Callable[[Any, Scrubber], Any] | None = None
    ) -> Any:
        """A safe copy, which also goes on the span if content is captured."""
        scrubber = self._content.scrubber()
        safe = convert(value, scrubber) if convert else scrubber.value(value)
        if self._content.on_spans and safe is not None:
            record.step.attributes[name] = as_attribute(safe)
            if scrubber.cut:
                record.step.attributes[names.CONTENT_TRUNCATED] = True
        return safe
