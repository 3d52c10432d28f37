"""The quick way to record a measurement has to give the points that the instrument's own method gives."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import View

from otel_claude_agent.genai.shortcuts import recorder_for

SAMPLED = trace.set_span_in_context(
    trace.NonRecordingSpan(trace.SpanContext(1, 2, False, trace.TraceFlags(1)))
)
MEASUREMENTS = st.lists(
    st.tuples(
        st.integers(-1, 999) | st.sampled_from([0.25, math.inf, math.nan]),
        st.dictionaries(st.sampled_from(["model", "port"]), st.sampled_from(["a", "b", 443])),
        st.sampled_from([None, SAMPLED]),
    )
)


def described(point):
    examples = [(each.value, each.span_id, each.filtered_attributes) for each in point.exemplars]
    amounts = [getattr(point, name, None) for name in ("value", "sum", "bucket_counts")]
    return point.attributes, amounts, examples


@pytest.mark.parametrize(("create", "method"), [("create_counter", "add"), ("create_histogram", "record")])
@given(MEASUREMENTS, st.sampled_from([None, {"model"}]))
def test_the_points_are_the_same(create, method, measurements, kept_labels):
    def points(recorder_of):
        random.seed(0)
        reader, views = InMemoryMetricReader(), [View(instrument_name="*", attribute_keys=kept_labels)]
        provider = MeterProvider([reader], views=views, shutdown_on_exit=False)
        instrument = getattr(provider.get_meter("scope"), create)("amount")
        record = recorder_of(instrument, method)
        assert (record == getattr(instrument, method)) == (recorder_of is getattr)
        for measurement in [(1, {}, None), *measurements]:
            record(*measurement)
        (metric,) = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        provider.shutdown()
        return [described(point) for point in metric.data.data_points]

    assert points(recorder_for) == points(getattr)


def test_an_instrument_of_another_kind_is_used_as_it_is():
    counter = metrics.NoOpMeter("scope").create_counter("amount")
    assert recorder_for(counter, "add") == counter.add
