"""Checks what a subject emitted, so that no figure is low because the work was not done."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import DEFAULT_ON, ParentBasedTraceIdRatio

from benchmarks.overhead.conversations import SECRET, Exchange
from benchmarks.overhead.plan import Mode

NO_SPANS = "no span for a model call"


class Telemetry(SpanProcessor, logging.Handler):
    """The application's providers. Spans are counted and dropped: exporting them is no subject's work."""

    def __init__(self, mode: Mode) -> None:
        logging.Handler.__init__(self, logging.WARNING)
        self.span_count = 0
        self.kept: list[ReadableSpan] | None = None
        self.warning: logging.LogRecord | None = None
        deltas = dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA)
        self._reader = InMemoryMetricReader(preferred_temporality=deltas)
        provider = TracerProvider(sampler=DEFAULT_ON if mode.sampled else ParentBasedTraceIdRatio(0))
        provider.add_span_processor(self)
        trace.set_tracer_provider(provider)
        if mode.metrics:
            metrics.set_meter_provider(MeterProvider(metric_readers=[self._reader]))
        logging.getLogger().addHandler(self)

    def on_end(self, span: ReadableSpan) -> None:
        self.span_count += 1
        if self.kept is not None:
            self.kept.append(span)

    def emit(self, record: logging.LogRecord) -> None:
        self.warning = record

    def take_metrics(self) -> bool:
        """Whether anything was recorded since the last time."""
        return self._reader.get_metrics_data() is not None


def _strings(value: object) -> Iterator[str]:
    """Every string in an attribute, be it structured or JSON text."""
    if isinstance(value, str):
        yield value
        with suppress(ValueError):
            yield from _strings(json.loads(value))
    elif isinstance(value, Mapping | Sequence):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _attributes_of(spans: list[ReadableSpan], *operations: str) -> list[Mapping[str, object]]:
    every = [span.attributes or {} for span in spans]
    kinds = ("gen_ai.operation.name", "openinference.span.kind")
    return [each for each in every if any(each.get(kind) in operations for kind in kinds)]


def span_gaps(spans: list[ReadableSpan], exchange: Exchange, mode: Mode, *, ours: bool) -> list[str]:
    """Where the spans of one exchange fall short of the whole job."""
    if not mode.sampled:
        return ["spans though unsampled"] if spans else []
    chats = _attributes_of(spans, "chat", "LLM")
    if len(chats) < len(exchange.replies):
        return [NO_SPANS]
    last = chats[-1]
    tokens_out = last.get("gen_ai.usage.output_tokens", last.get("llm.token_count.completion"))
    text = "\n".join(_strings([span.attributes for span in spans]))
    has_output = exchange.output in text
    has_inputs = [each in text for each in exchange.inputs]
    found = {
        "more than one span for a model call": len(chats) > len(exchange.replies),
        "no tool spans": len(_attributes_of(spans, "execute_tool", "TOOL")) < len(exchange.replies) - 1,
        "no token counts": tokens_out is None,
        "no time to first chunk": exchange.streamed and "gen_ai.response.time_to_first_chunk" not in last,
        "content though it is off": not mode.content and (has_output or any(has_inputs)),
        "input missing or cut": mode.content and not all(has_inputs),
        "output missing or cut": mode.content and not has_output,
        "a secret left unmasked": SECRET in text,
        "no cost": ours and "claude_agent.cost.usd" not in last,
        "no cache diagnosis": ours and "claude_agent.cache.outcome" not in last,
    }
    return [gap for gap, is_found in found.items() if is_found]
