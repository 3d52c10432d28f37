"""The way from the spans of any tracer provider to our destinations."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import Record
from otel_claude_agent.core.steps import ExportDetails, Step, StepEvent, StepLink
from otel_claude_agent.export import EXIT_SECONDS
from otel_claude_agent.export.feed import Feed, Moment
from otel_claude_agent.export.global_provider import sdk_provider_behind
from otel_claude_agent.export.other_spans import as_exported, masked_step
from otel_claude_agent.export.own_provider import OwnProvider
from otel_claude_agent.export.served_requests import ServedRequests
from otel_claude_agent.spans import names
from otel_claude_agent.spans.light_span import LightSpan
from otel_claude_agent.spans.masking import Masker


class Providers:
    """Our own provider and those of the program, whose spans it turns into steps.

    `feeds` gives the feeds that are in effect at the moment.
    """

    def __init__(self, feeds: Callable[[], Sequence[Feed]]) -> None:
        self.feeds = feeds
        self.own = OwnProvider()
        self._joined: weakref.WeakSet[Any] = weakref.WeakSet()
        self._last_resource: tuple[Resource | None, dict[str, Any]] = None, {}
        self._own_details = {
            is_remote: ExportDetails(
                is_remote, scope_schema_url=names.SCHEMA_URL, resource_schema_url=self.own.resource.schema_url
            )
            for is_remote in (False, True)
        }
        """Those of a light span, by whether its parent is remote."""
        self._requests = ServedRequests()
        self.join(self.own)

    def join(self, provider: Any) -> None:
        """Have a provider's spans sent to our destinations as well as its own."""
        if (provider := sdk_provider_behind(provider)) is not None and provider not in self._joined:
            self._joined.add(provider)
            reference = weakref.ref(provider)
            watch(provider, lambda span: self._pass_on(span, reference()), self._flush)
            TracerProvider.add_span_processor(provider, self._requests)

    def close(self) -> None:
        """A processor cannot be taken off a provider, so ours fall silent."""
        self.feeds = lambda: ()

    def step_of(self, record: Record) -> Step:
        span, ours = record.span, record.step
        if self._requests and (route := self._requests.route_of(ours.trace_id)):
            ours.attributes[names.ROUTE] = route
        if type(span) is LightSpan:
            return self._step_of_light_span(span, ours)
        if isinstance(span, ReadableSpan) and ours.end_ns is not None:
            step = self._with_additions(ours, span)
        else:
            step = ours
            resource = getattr(span, "resource", None) or getattr(
                trace.get_tracer_provider(), "resource", None
            )
            step.resource = self._attributes_of(
                resource if isinstance(resource, Resource) else self.own.resource
            )
        step.sent_by_program = ours.end_ns is not None and _exports_otlp(
            getattr(span, "_span_processor", None)
        )
        return step

    def _step_of_light_span(self, span: LightSpan, ours: Step) -> Step:
        step = ours
        if ours.end_ns is not None and isinstance(span.sdk_span, ReadableSpan):
            # That span has only what the program added.
            step = self._with_additions(ours, span.sdk_span)
            step.end_ns = ours.end_ns
            step.attributes.update(ours.attributes)
            step.events = sorted(step.events + ours.events, key=lambda event: event.time_ns)
            if ours.failed and not step.marked_ok:
                step.failed, step.status_message = True, ours.status_message or step.status_message
        elif span.parent is None:
            step.export_details = self._own_details[False]
        else:
            step.export_details = self._own_details[span.parent.is_remote]
            step.trace_state = span.parent.trace_state.to_header()
        step.resource = self._attributes_of(self.own.resource)
        return step

    def _with_additions(self, ours: Step, span: ReadableSpan) -> Step:
        """Our step at its end, with whatever the program and its processors did to the span."""
        step = masked_step(self._step_of_span(span), already_safe=ours.attributes)
        step.trace_id, step.span_id, step.parent_id = ours.trace_id, ours.span_id, ours.parent_id
        step.depth, step.local = ours.depth, ours.local
        return step

    def _step_of_span(self, span: ReadableSpan) -> Step:
        context, scope, status = span.context, span.instrumentation_scope, span.status
        return Step(
            span.name,
            f"{context.trace_id:032x}",
            f"{context.span_id:016x}",
            f"{span.parent.span_id:016x}" if span.parent else None,
            span.start_time or 0,
            span.end_time or span.start_time or 0,
            dict(span.attributes or {}),
            status.status_code is trace.StatusCode.ERROR,
            status.description,
            [
                StepEvent(each.name, each.timestamp, dict(each.attributes or {}), each.dropped_attributes)
                for each in span.events
            ],
            kind=span.kind.name,
            marked_ok=status.status_code is trace.StatusCode.OK,
            scope=scope.name if scope else "",
            scope_version=scope.version if scope else None,
            resource=self._attributes_of(span.resource),
            links=[
                StepLink(
                    f"{each.context.trace_id:032x}",
                    f"{each.context.span_id:016x}",
                    dict(each.attributes or {}),
                    each.dropped_attributes,
                    each.context.is_remote,
                )
                for each in span.links
            ],
            trace_state=context.trace_state.to_header() if context.trace_state else "",
            sampled=context.trace_flags.sampled,
            export_details=_export_details(span),
        )

    def _pass_on(self, span: ReadableSpan, provider: TracerProvider | None) -> None:
        if feeds := self.feeds():
            step = self._step_of_span(span)
            step.sent_by_program = _exports_otlp(getattr(provider, "_active_span_processor", None))
            for feed in feeds:
                feed.send_step(Moment.ENDED, as_exported(step, with_content=feed.with_content))

    def _flush(self, seconds: float) -> None:
        deadline = monotonic() + min(seconds, EXIT_SECONDS)
        for feed in self.feeds():
            feed.outlet.flush(deadline)

    def _attributes_of(self, resource: Resource) -> dict[str, Any]:
        last, attributes = self._last_resource
        if last is not resource:
            attributes = Masker().mapping(resource.attributes)
            self._last_resource = resource, attributes
        return attributes


def watch(
    provider: TracerProvider,
    on_end: Callable[[ReadableSpan], object],
    flush: Callable[[float], object] | None = None,
) -> None:
    """Hear of each span of the program or of another tracer. Ours come through their records."""
    # Not the provider's own method: Phoenix's takes a new processor as the order to drop its exporter.
    TracerProvider.add_span_processor(provider, _Watcher(on_end, flush))


class _Watcher(SpanProcessor):
    """The span processor that `watch` adds."""

    def __init__(
        self, on_end: Callable[[ReadableSpan], object], flush: Callable[[float], object] | None
    ) -> None:
        self._on_end, self._flush = guarded(on_end), flush

    def on_end(self, span: ReadableSpan) -> None:
        if getattr(span.instrumentation_scope, "name", None) != names.SCOPE:
            self._on_end(span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        if self._flush:
            guarded(self._flush)(timeout_millis / 1000)
        # The provider would skip the program's own processors after a failure of ours.
        return True


def _export_details(span: ReadableSpan) -> ExportDetails:
    scope = span.instrumentation_scope
    return ExportDetails(
        parent_is_remote=bool(span.parent and span.parent.is_remote),
        dropped_attributes=span.dropped_attributes,
        dropped_events=span.dropped_events,
        dropped_links=span.dropped_links,
        scope_schema_url=scope.schema_url if scope else None,
        scope_attributes=dict(scope.attributes) if scope and scope.attributes else None,
        resource_schema_url=span.resource.schema_url,
    )


def _exports_otlp(processors: Any) -> bool:
    """Whether a provider's processors include an OTLP exporter.

    Nothing public lists a provider's processors. Without the private list, a span may be sent twice.
    """
    exporters = (getattr(each, "span_exporter", None) for each in getattr(processors, "_span_processors", ()))
    return any(type(exporter).__name__ == "OTLPSpanExporter" for exporter in exporters)
