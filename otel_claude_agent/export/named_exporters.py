"""The span exporters that OTEL_TRACES_EXPORTER names, such as `console`. They take the SDK's own spans."""

from __future__ import annotations

from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.steps import Step


def exporter_named(name: str) -> Any:
    for entry_point in entry_points(group="opentelemetry_traces_exporter"):
        if entry_point.name.lower() == name:
            return entry_point.load()()
    warn_once(f"OTEL_TRACES_EXPORTER names {name!r}, which is not installed and is ignored")
    return None


def span_of(step: Step) -> ReadableSpan:
    def context(trace_id: str, span_id: str) -> trace.SpanContext:
        state = trace.TraceState.from_header([step.trace_state])
        return trace.SpanContext(int(trace_id, 16), int(span_id, 16), False, trace.TraceFlags(1), state)

    return ReadableSpan(
        step.name,
        context(step.trace_id, step.span_id),
        context(step.trace_id, step.parent_id) if step.parent_id else None,
        Resource(step.resource),
        step.attributes,
        [Event(event.name, event.attributes, event.time_ns) for event in step.events],
        [trace.Link(context(link.trace_id, link.span_id), link.attributes) for link in step.links],
        trace.SpanKind[step.kind],
        status=trace.Status(trace.StatusCode[step.status], step.status_message),
        start_time=step.start_ns,
        end_time=step.end_ns,
        instrumentation_scope=InstrumentationScope(step.scope, step.scope_version),
    )
