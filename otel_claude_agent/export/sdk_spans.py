"""Steps as the SDK's own spans, which is what its exporters take."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_claude_agent.core.steps import ExportDetails, Step, StepEvent, StepLink
from otel_claude_agent.spans import names

Built = TypeVar("Built")

_OUR_DETAILS = ExportDetails(scope_schema_url=names.SCHEMA_URL)
_NO_DETAILS = ExportDetails()


def sdk_spans(steps: Iterable[Step]) -> list[ReadableSpan]:
    """The spans of steps that have ended."""
    resource_of, scope_of = _Shared(Resource), _Shared(InstrumentationScope)
    spans: list[ReadableSpan] = []
    for step in steps:
        details = step.export_details or (_OUR_DETAILS if step.scope == names.SCOPE else _NO_DETAILS)
        resource = resource_of(step.resource, details.resource_schema_url)
        scope = scope_of(step.scope, step.scope_version, details.scope_schema_url, details.scope_attributes)
        spans.append(_Span(step, details, resource, scope))
    return spans


def context_of(step: Step) -> Context:
    """A context in which the step is the current span, so that a metric or a log event points to it."""
    return trace.set_span_in_context(trace.NonRecordingSpan(_span_context(step)), Context())


class _Shared(Generic[Built]):
    """Builds one object for equal arguments. The spans of a batch have few resources and scopes."""

    def __init__(self, build: Callable[..., Built]) -> None:
        self._build = build
        self._known: list[tuple[tuple[object, ...], Built]] = []

    def __call__(self, *arguments: object) -> Built:
        for known_arguments, built in self._known:
            if known_arguments == arguments:
                return built
        built = self._build(*arguments)
        self._known.append((arguments, built))
        return built


# The SDK's classes count what they drop themselves. These report what was dropped in the traced program.


class _Span(ReadableSpan):
    def __init__(
        self, step: Step, details: ExportDetails, resource: Resource, scope: InstrumentationScope
    ) -> None:
        context = _span_context(step)
        parent = None
        if step.parent_id:
            parent = trace.SpanContext(context.trace_id, int(step.parent_id, 16), details.parent_is_remote)
        super().__init__(
            step.name,
            context,
            parent,
            resource,
            step.attributes,
            [_Event(event) for event in step.events],
            [_Link(link) for link in step.links],
            trace.SpanKind[step.kind],
            status=trace.Status(trace.StatusCode[step.status], step.status_message if step.failed else None),
            start_time=step.start_ns,
            end_time=step.end_ns,
            instrumentation_scope=scope,
        )
        self._details = details

    @property
    def dropped_attributes(self) -> int:
        return self._details.dropped_attributes

    @property
    def dropped_events(self) -> int:
        return self._details.dropped_events

    @property
    def dropped_links(self) -> int:
        return self._details.dropped_links


class _Event(Event):
    def __init__(self, event: StepEvent) -> None:
        super().__init__(event.name, event.attributes, event.time_ns)
        self._dropped = event.dropped_attributes

    @property
    def dropped_attributes(self) -> int:
        return self._dropped


class _Link(trace.Link):
    def __init__(self, link: StepLink) -> None:
        context = trace.SpanContext(int(link.trace_id, 16), int(link.span_id, 16), link.is_remote)
        super().__init__(context, link.attributes)
        self._dropped = link.dropped_attributes

    @property
    def dropped_attributes(self) -> int:
        return self._dropped


def _span_context(step: Step) -> trace.SpanContext:
    state = trace.TraceState.from_header([step.trace_state]) if step.trace_state else None
    flags = trace.TraceFlags(step.sampled)
    return trace.SpanContext(int(step.trace_id, 16), int(step.span_id, 16), False, flags, state)
