"""In a fresh process, prints the CPU ms that a subject takes to instrument, and adds to the first call."""

import gc
import json
import sys
from collections import deque
from time import process_time
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks.overhead.clients import anthropic_client, as_answer
from benchmarks.overhead.subjects import SUBJECTS


def _call_ms(request: dict[str, Any], reply: dict[str, Any], *, sdk_tracing: bool) -> float:
    start = process_time()
    client = anthropic_client(deque([as_answer(reply)]), is_async=False, sdk_tracing=sdk_tracing)
    client.messages.create(**request)
    return (process_time() - start) * 1000


def main() -> None:
    subject, (request, reply) = SUBJECTS[sys.argv[1]], json.load(sys.stdin)
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    # The first of these pays for what the SDK puts off until it is used.
    untraced = min(_call_ms(request, reply, sdk_tracing=False) for _ in range(2))
    # Otherwise a full collection of what `anthropic` imported falls on some subjects and not on others.
    gc.freeze()
    start = process_time()
    subject.instrument("anthropic", content=False)
    instrumenting = (process_time() - start) * 1000
    first_call = _call_ms(request, reply, sdk_tracing=subject.sdk_tracing)
    if (count := len(spans.get_finished_spans())) != 1:
        raise RuntimeError(f"The first call gave {count} spans.")
    print(json.dumps([instrumenting, first_call - untraced]))


if __name__ == "__main__":
    main()
