"""The quick way onto a span has to end where the SDK's own way does."""

import pytest
from opentelemetry.sdk.trace import SpanLimits
from tests.genai.test_content import ask

import otel_claude_agent as oca
from otel_claude_agent.testing import CapturedSpans
from tests.anthropic_sdk.calls import only


def traced_with(api, limits):
    spans = CapturedSpans()
    spans.provider._span_limits = limits
    oca.instrument(tracer_provider=spans.provider, capture_content=True)
    ask(api, stream=True)
    return only(spans.all)


def test_the_sdk_would_store_the_same_values(api, caplog):
    attributes = dict(traced_with(api, SpanLimits()).attributes)
    reference = CapturedSpans()
    reference.tracer.start_span("reference", attributes=attributes).end()
    assert dict(only(reference.all).attributes) == attributes
    assert not caplog.records


@pytest.mark.parametrize("limit", [{"max_span_attributes": 9}, {"max_span_attribute_length": 3}])
def test_limits_are_kept(api, limit):
    span = traced_with(api, SpanLimits(**limit))
    if "max_span_attributes" in limit:
        assert (len(span.attributes), span.dropped_attributes > 0) == (9, True)
    else:
        assert span.attributes["gen_ai.output.messages"][0]["parts"][2]["content"] == "The"
