"""The overhead benchmark's arithmetic, its traffic, and its checks that a subject did the whole job."""

import json
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from benchmarks.overhead.conversations import Conversations
from benchmarks.overhead.evidence import NO_SPANS, span_gaps
from benchmarks.overhead.exporting import Collector
from benchmarks.overhead.results import DELIVERY, Figure, Row, added, table

SLOWDOWNS = st.tuples(st.floats(1, 10), st.floats(1, 10))


@settings(derandomize=True)
@given(st.floats(50, 5000), st.floats(0, 5000), st.lists(SLOWDOWNS, max_size=10))
def test_disturbing_up_to_half_of_the_pairs_does_not_move_the_figure(baseline, cost, slowdowns):
    disturbed = [(baseline * a, (baseline + cost) * b) for a, b in slowdowns]
    pairs = disturbed + [(baseline, baseline + cost)] * 10
    assert added(pairs) == pytest.approx(cost, abs=1e-6)


def test_the_fastest_peer_that_traced_the_call_sets_the_bar():
    figures = {
        "ours": Figure(60),
        "sdk": Figure(200),
        "official": Figure(100, ("no tool spans",)),
        "traceloop": Figure(5, (NO_SPANS,), valid=False),
        "control": Figure(1),
    }
    assert Row("", figures).ratio == 0.6


def test_the_mean_is_of_the_rows_that_have_a_peer():
    rows = [
        Row("half", {"ours": Figure(50), "sdk": Figure(100)}),
        Row("eightfold", {"ours": Figure(800), "sdk": Figure(100)}),
        Row("alone", {"ours": Figure(70)}),
    ]
    text = table("Title", rows, with_ratios=True)
    assert "| alone | 70 |  |  |" in text
    assert "Geometric mean of the 2 ratios: **2.00**." in text


def test_the_delivery_process_stands_beside_the_program_and_not_in_its_ratio():
    row = Row("run", {"ours": Figure(50), "sdk": Figure(100), DELIVERY: Figure(200)})
    text = table("Title", [row], with_ratios=True)
    assert "| run | 50 | 100 | 0.50 | 200 | 2.50 |" in text
    assert "With the delivery process, the mean is 2.50." in text


def test_the_collector_keeps_each_subjects_spans_apart():
    with Collector() as collector, collector.serving():
        for subject in ("one", "other"):
            provider = TracerProvider(shutdown_on_exit=False)
            exporter = OTLPSpanExporter(f"{collector.url_for(subject)}/v1/traces")
            provider.add_span_processor(SimpleSpanProcessor(exporter))
            provider.get_tracer("test").start_span("chat", attributes={"by": subject, "counts": [1, 2]}).end()
            provider.shutdown()
    assert collector.take_spans("one") == [{"by": "one", "counts": [1, 2]}]
    assert collector.take_spans("one") == []


@pytest.mark.parametrize(
    ("traffic", "reads", "writes"),
    [
        (Conversations.small, False, False),
        (Conversations.chats, True, True),
        (Conversations.unmarked_texts, False, False),
        (Conversations.documents, True, True),
        (Conversations.misses, False, True),
        (Conversations.long_history, True, True),
    ],
)
def test_each_request_is_new_and_is_billed_as_its_workload_says(traffic, reads, writes):
    exchanges = list(islice(traffic(Conversations()), 1, 21))
    usages = [exchange.replies[0]["usage"] for exchange in exchanges]
    assert len({json.dumps(exchange.request) for exchange in exchanges}) == 20
    assert {usage["cache_read_input_tokens"] > 0 for usage in usages} == {reads}
    assert {usage["cache_creation_input_tokens"] > 0 for usage in usages} == {writes}


def test_content_is_found_in_json_text_and_what_is_wrong_with_it_is_named():
    exchange = next(Conversations().long_history())
    messages = exchange.request["messages"]

    def gaps(*recordings):
        common = {
            "gen_ai.operation.name": "chat",
            "gen_ai.usage.output_tokens": 87,
            "gen_ai.output.messages": ({"content": exchange.output},),
        }
        spans = [common | {"gen_ai.input.messages": json.dumps(each)} for each in recordings]
        return span_gaps(spans, exchange, content=True, streamed=False, ours=False)

    assert gaps(messages) == ["a secret left unmasked"]
    assert gaps(messages[-20:]) == ["content missing or cut"]
    assert gaps() == [NO_SPANS]
