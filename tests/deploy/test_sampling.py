"""Through the real gateway, three real Jaeger collectors and a real OpenSearch."""

import collections
import random
import re

import pytest

from otel_claude_agent.importers import jaeger_api
from tests.deploy.spans import SERVICE, make_span, send
from tests.support.servers import eventually, fetch, fetch_json

pytestmark = pytest.mark.xdist_group("fleet")

ORDINARY = {"claude_agent.cost.usd": 0.499, "claude_agent.cache.outcome": "hit"}
# What the last span of a trace has to be like for the whole trace to be kept.
REASONS = {
    "error": {"failed": True},
    "cache miss": {"attributes": {"claude_agent.cache.outcome": "miss"}},
    "costly call": {"attributes": {"claude_agent.cost.usd": 0.5}},
    "costly agent": {"attributes": {"claude_agent.cost.total_usd": 0.51}},
    "long-running": {"seconds": 121},
}


def trace_ids(seed, count):
    generator = random.Random(seed)
    return [generator.randbytes(16).hex() for _ in range(count)]


def stored(fleet, wanted):
    """Spans per wanted trace, counted in OpenSearch because Jaeger's API hides one that was stored twice."""
    found = fetch_json(f"{fleet.opensearch}/jaeger-span-*/_search", size=10_000, _source="traceID")
    counts = collections.Counter(hit["_source"]["traceID"] for hit in found["hits"]["hits"])
    return {trace: counts[trace] for trace in wanted}


def decisions(fleet):
    """How many traces each collector has decided on."""
    pattern = r"^otelcol_processor_tail_sampling_global_count_traces_sampled.* (\d+)$"
    pages = (fetch(url).decode() for url in fleet.collector_metrics)
    return [sum(map(int, re.findall(pattern, page, re.MULTILINE))) for page in pages]


@pytest.fixture(scope="module")
def sampled(fleet):
    """By kind of trace, how many of each one's three spans were stored. They travel in separate requests."""
    traces = {reason: trace_ids(reason, 20) for reason in REASONS} | {"ordinary": trace_ids("ordinary", 400)}
    everything = [trace for ids in traces.values() for trace in ids]
    before = sum(decisions(fleet))
    send(fleet, [make_span(trace, 1, ORDINARY) for trace in everything], "http")
    send(fleet, [make_span(trace, 2) for trace in everything], "grpc")
    send(fleet, [make_span(trace, 3, **REASONS.get(kind, {})) for kind in traces for trace in traces[kind]])
    eventually(lambda: sum(decisions(fleet)) >= before + len(everything))
    # Every collector has written what it kept once spans sent after its decisions can be read.
    markers = trace_ids("markers", 30)
    send(fleet, [make_span(trace, 1, failed=True) for trace in markers])
    eventually(lambda: all(stored(fleet, markers).values()))
    return {kind: stored(fleet, ids) for kind, ids in traces.items()}


@pytest.mark.parametrize("reason", REASONS)
def test_the_whole_trace_is_kept_and_no_span_twice(sampled, reason):
    assert list(sampled[reason].values()) == [3] * 20


def test_a_tenth_of_the_other_traces_is_kept_whole(sampled):
    traces_by_span_count = collections.Counter(sampled["ordinary"].values())
    assert traces_by_span_count.keys() == {0, 3}
    assert 25 <= traces_by_span_count[3] <= 55


@pytest.mark.usefixtures("sampled")
def test_every_collector_takes_a_share(fleet):
    assert min(decisions(fleet)) > 50


def test_every_stored_trace_is_read_through_the_query_api(fleet, sampled, monkeypatch):
    monkeypatch.setattr(jaeger_api, "SEARCH_DEPTH", 16)
    steps = jaeger_api.Jaeger(f"http://{fleet.jaeger.query}").steps(jaeger_api.JaegerQuery([SERVICE]))
    read = collections.Counter(step.trace_id for step in steps)
    wanted = stored(fleet, [trace for traces in sampled.values() for trace in traces])
    assert {trace: read[trace] for trace in wanted} == wanted


def test_a_late_span_of_a_kept_trace_is_kept(fleet, sampled):
    kept = sampled["long-running"]
    send(fleet, [make_span(trace, 4) for trace in kept])
    eventually(lambda: stored(fleet, kept), lambda counts: counts == dict.fromkeys(kept, 4))


def test_a_late_error_is_stored_although_its_trace_was_dropped(fleet, sampled):
    dropped = next(trace for trace, count in sampled["ordinary"].items() if count == 0)
    send(fleet, [make_span(dropped, 4, failed=True)])
    assert [span.name for span in fleet.jaeger.wait_for_trace(dropped, 1)] == ["span 4"]


def test_a_large_batch_with_content_gets_through(fleet):
    (trace,) = trace_ids("large", 1)
    content = {"gen_ai.input.messages": "x" * 200_000}
    send(fleet, [make_span(trace, number, content, failed=True) for number in range(1, 41)], "grpc")
    assert [span.attributes for span in fleet.jaeger.wait_for_trace(trace, 40)] == [content] * 40
