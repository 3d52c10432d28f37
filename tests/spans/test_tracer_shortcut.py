"""The quick way to start a span has to give the span that the SDK's tracer gives."""

import random
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import (
    Event,
    Span,
    SpanLimits,
    SpanProcessor,
    Tracer,
    TracerProvider,
    _TracerConfig,
    sampling,
)
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

import otel_claude_agent as oca
from otel_claude_agent.genai.shortcuts import starter_for
from otel_claude_agent.genai.shortcuts.tracer import start_span

ATTRIBUTES = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "claude", "server.port": 443}


class ByModel(sampling.StaticSampler):
    def should_sample(self, parent_context, trace_id, name, kind=None, attributes=None, links=None):
        extra = {"sampled.for": attributes["gen_ai.request.model"]}
        return sampling.SamplingResult(self._decision, extra, trace.TraceState([("rule", "model")]))


class TimedIds(RandomIdGenerator):
    def generate_trace_id(self):
        return 7 << 96 | random.getrandbits(96)

    def is_trace_id_random(self):
        return False


class Seen(SpanProcessor):
    def __init__(self):
        self.calls = []

    def on_start(self, span, parent_context=None):
        self.calls.append((span.name, span.start_time, dict(span.attributes), parent_context))

    def on_end(self, span):
        dropped = span.dropped_attributes, span.dropped_events, span.dropped_links
        self.calls.append((type(span), vars(span).keys(), span.to_json(), dropped, encode_spans([span])))


DECISIONS = st.sampled_from(sampling.Decision)
LEAVES = (
    st.builds(sampling.StaticSampler, DECISIONS)
    | st.builds(sampling.TraceIdRatioBased, st.sampled_from([0, 0.3, 0.7, 1]))
    | st.builds(ByModel, DECISIONS)
)
SAMPLERS = (
    st.sampled_from([sampling.DEFAULT_ON, sampling.DEFAULT_OFF, sampling.ParentBasedTraceIdRatio(0.5)])
    | LEAVES
    | st.builds(sampling.ParentBased, LEAVES | st.just(sampling.DEFAULT_OFF), *[LEAVES] * 4)
)
PARENTS = st.builds(
    trace.SpanContext,
    st.sampled_from([0, 1, 2**63, 2**128 - 1]),
    st.just(5),
    st.booleans(),
    st.builds(trace.TraceFlags, st.integers(0, 7)),
    st.sampled_from([None, trace.TraceState([("vendor", "x")])]),
).map(trace.NonRecordingSpan)
RECORDING = TracerProvider(shutdown_on_exit=False).get_tracer("app").start_span("parent")
CONTEXTS = st.just(Context()) | (PARENTS | st.sampled_from([RECORDING, "no span"])).map(
    lambda span: trace.set_span_in_context(span, Context())
)
LIMITS = st.sampled_from(
    [
        SpanLimits(),
        SpanLimits(max_span_attributes=2, max_events=1, max_links=1),
        SpanLimits(max_span_attribute_length=3),
    ]
)


def comparable(value):
    if hasattr(value, "dropped"):
        return type(value), dict(value) if hasattr(value, "keys") else len(value), value.dropped
    if isinstance(value, trace.Status):
        return vars(value)
    return type(value) if hasattr(value, "acquire") else value


@settings(max_examples=1000)
@given(SAMPLERS, CONTEXTS, LIMITS, st.sampled_from([None, TimedIds()]), st.integers(0, 9), st.integers(0, 2))
def test_it_is_the_span_that_the_tracer_would_start(sampler, context, limits, ids, seed, additions):
    provider = TracerProvider(sampler, shutdown_on_exit=False, id_generator=ids, span_limits=limits)
    provider.add_span_processor(seen := Seen())
    tracer = provider.get_tracer("scope", "1")

    def start_with(start):
        random.seed(seed)
        seen.calls = []
        return start(tracer, "name", context, trace.SpanKind.CLIENT, dict(ATTRIBUTES), None, 10)

    # With the SDK's own metrics off, that one is a function that does nothing.
    names = vars(start_with(Tracer.start_span)).keys() - {"_record_end_metrics"}

    def observe(start):
        span = start_with(start)
        for number in range(additions):
            span.add_event("event", {"number": number}, timestamp=11)
            span.add_link(RECORDING.get_span_context())
            span.set_status(trace.StatusCode.ERROR)
        span.end(20)
        fields = {name: comparable(getattr(span, name)) for name in names}
        return isinstance(span, Span), fields, type(span.get_span_context().trace_flags), seen.calls

    assert observe(start_span) == observe(Tracer.start_span)


def traced_by(provider):
    provider.add_span_processor(seen := Seen())
    oca.instrument(tracer_provider=provider)
    oca.traced_tool(len)("")
    return seen.calls


def test_a_default_provider_gets_the_quick_way():
    provider = TracerProvider(shutdown_on_exit=False)
    with mock.patch.object(sampling, "SamplingResult") as result:
        assert len(traced_by(provider)) == 2
    assert not result.called


def test_our_own_provider_gets_the_quick_way(shell):
    program = """
        import otel_claude_agent as oca
        from opentelemetry import trace

        oca.traced_tool(lambda: print(type(trace.get_current_span()).__name__))()
    """
    assert shell.otel_claude("run", "python", shell.write("app.py", program)).stdout == "StockSpan\n"


@pytest.mark.parametrize(("owner", "name"), [(Tracer, "start_span"), (sampling.ParentBased, "should_sample")])
def test_another_librarys_patch_is_not_passed_by(owner, name):
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as patched:
        assert len(traced_by(TracerProvider(shutdown_on_exit=False))) == 2
    assert patched.call_count == 1


def test_a_processor_may_add_to_the_events_of_an_ended_span():
    class Reviewer(SpanProcessor):
        def on_end(self, span):
            span._events.append(Event("reviewed"))

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Reviewer())
    assert str(traced_by(provider)[1]).count('"name": "reviewed"') == 1


def test_the_sdk_still_counts_spans_when_asked_to(monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED", "true")
    reader = InMemoryMetricReader()
    meters = MeterProvider([reader], shutdown_on_exit=False)
    traced_by(TracerProvider(shutdown_on_exit=False, meter_provider=meters))
    assert "otel.sdk.span.started" in reader.get_metrics_data().to_json()


def test_a_tracer_that_is_switched_off_makes_no_span():
    switched_off = _TracerConfig(is_enabled=False)
    assert (
        traced_by(TracerProvider(shutdown_on_exit=False, _tracer_configurator=lambda _: switched_off)) == []
    )


def test_an_sdk_of_another_version_is_asked(monkeypatch, request):
    monkeypatch.setattr("opentelemetry.sdk.version.__version__", "1.99.0")
    starter_for.cache_clear()
    request.addfinalizer(starter_for.cache_clear)
    with mock.patch.object(sampling, "SamplingResult", side_effect=sampling.SamplingResult) as result:
        assert len(traced_by(TracerProvider(shutdown_on_exit=False))) == 2
    assert result.called
