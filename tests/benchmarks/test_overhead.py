"""The overhead benchmark's arithmetic, and its checks that a subject did the whole job."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import ReadableSpan

from benchmarks.overhead import conversations
from benchmarks.overhead.evidence import NO_SPANS, span_gaps
from benchmarks.overhead.plan import HALF, MODES, Target
from benchmarks.overhead.results import Figure, Row, added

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
    row = Row("", figures, HALF)
    assert (row.ratio(), row.ratio(whole_job=True), row.verdict) == (0.6, 0.3, "missed")


@pytest.mark.parametrize(
    ("ours", "verdict"), [(Figure(14), "met"), (Figure(16), "missed"), (Figure(1, ("no cost",)), "invalid")]
)
def test_a_fixed_target_needs_no_peer_but_needs_the_whole_job(ours, verdict):
    assert Row("", {"ours": ours}, Target(15, relative=False)).verdict == verdict


def test_content_is_found_in_json_text_and_what_is_wrong_with_it_is_named():
    exchange = conversations.long_history()
    messages = exchange.request["messages"]

    def gaps(recorded):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.usage.output_tokens": 87,
            "gen_ai.input.messages": json.dumps(recorded),
            "gen_ai.output.messages": ({"content": exchange.output},),
        }
        return span_gaps(
            [ReadableSpan("chat", attributes=attributes)], exchange, MODES["content"], ours=False
        )

    assert len(messages) == 200
    assert gaps(messages) == ["a secret left unmasked"]
    assert gaps(messages[-20:]) == ["input missing or cut"]
    assert span_gaps([], exchange, MODES["content"], ours=False) == [NO_SPANS]
