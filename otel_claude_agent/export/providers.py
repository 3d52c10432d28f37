"""Our own tracer provider, and the way from the program's spans to our destinations."""

from __future__ import annotations

import copy
import os
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import Record
from otel_claude_agent.core.steps import ExportDetails, Step, StepEvent, StepLink
from otel_claude_agent.core.system import system
from otel_claude_agent.export import EXIT_SECONDS
from otel_claude_agent.export.feed import Feed, Moment
from otel_claude_agent.export.global_provider import sdk_provider_behind
from otel_claude_agent.export.other_spans import as_exported
from otel_claude_agent.spans import names


class _PrivateIds(RandomIdGenerator):
    """The default draws from `random`: a program that seeds it would be disturbed, and ids would repeat."""

    def generate_span_id(self) -> int:
        return int.from_bytes(system.urandom(8)) or 1

    def generate_trace_id(self) -> int:
        return int.from_bytes(system.urandom(16)) or 1


class Providers:
    """`feeds` gives those that are in effect at the moment."""

    def __init__(self, feeds: Callable[[], Sequence[Feed]]) -> None:
        self.feeds = feeds
        self.own = TracerProvider(resource=_resource(), shutdown_on_exit=False, id_generator=_PrivateIds())
        self._joined: weakref.WeakSet[Any] = weakref.WeakSet()
        self._last_resource: tuple[Resource | None, dict[str, Any]] = None, {}
        self.join(self.own)

    def join(self, provider: Any) -> None:
        """Have a provider's spans sent to our destinations as well as its own."""
        if (provider := sdk_provider_behind(provider)) is not None and provider not in self._joined:
            self._joined.add(provider)
            reference = weakref.ref(provider)
            watch(provider, lambda span: self._pass_on(span, reference()), self._flush)

    def close(self) -> None:
        """A processor cannot be taken off a provider, so ours fall silent."""
        self.feeds = lambda: ()

    def step_of(self, record: Record) -> Step:
        span, ours = record.span, record.step
        if isinstance(span, ReadableSpan) and ours.end_ns is not None:
            step = self._step_of_span(span)
            step.parent_id, step.depth, step.local = ours.parent_id, ours.depth, ours.local
        else:
            step = copy.copy(ours)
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
        deadline = time.monotonic() + min(seconds, EXIT_SECONDS)
        for feed in self.feeds():
            feed.outlet.flush(deadline)

    def _attributes_of(self, resource: Resource) -> dict[str, Any]:
        last, attributes = self._last_resource
        if last is not resource:
            self._last_resource = resource, (attributes := dict(resource.attributes))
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
    """Nothing public lists a provider's processors. Without the private list, a span may be sent twice."""
    exporters = (getattr(each, "span_exporter", None) for each in getattr(processors, "_span_processors", ()))
    return any(type(exporter).__name__ == "OTLPSpanExporter" for exporter in exporters)


def _resource() -> Resource:
    """The service is named after the program, unless the standard variables name it."""
    resource = Resource.create()
    if not str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        return resource
    script = sys.argv[0] if sys.argv else ""
    if script == "-m":
        script = sys.orig_argv[-len(sys.argv)]
    folder, name = os.path.split(script.removesuffix(".py"))
    name = os.path.basename(folder) if name == "__main__" else name
    return resource.merge(Resource({SERVICE_NAME: "python" if name in ("", "-c", "-") else name}))
