"""Runs the app that the argument names with an exporter of its own, and prints what that was given."""

import runpy
import sys
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

# Our spans join the app's, and take the place of the anthropic SDK's own.
NOT_THE_FRAMEWORKS = ("otel_claude_agent", "com.anthropic.sdk")

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

runpy.run_path(str(Path(__file__).with_name(sys.argv[1])))

spans = [
    s
    for s in exporter.get_finished_spans()
    if not s.instrumentation_scope.name.startswith(NOT_THE_FRAMEWORKS)
]
assert spans
for span in spans:
    print(
        span.name, sorted(span.attributes), [event.name for event in span.events], "Tromso" in span.to_json()
    )
