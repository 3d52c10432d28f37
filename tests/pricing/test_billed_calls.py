"""From the API's answer to the cost, and the same cost again from the span's attributes."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.core.records import CallRecord, ModelRequest, SentRequest
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.spans.usage import can_be_priced, describe_usage, usage_of
from otel_claude_agent.wire.messages import read_message

FABLE, OPUS, SONNET = "claude-fable-5", "claude-opus-4-8", "claude-sonnet-4-5"
TEXT = {"type": "text", "text": "Well"}
SEARCHED = [{"type": "server_tool_use"}, {"type": "web_search_tool_result"}]


def counts(fresh, output=0, **more):
    return {"input_tokens": fresh, "output_tokens": output, **more}


def microdollars(model, usage, betas=None, **fields):
    request = ModelRequest(model, {})
    call = CallRecord(request, read_message({"model": model, "usage": usage, "content": [], **fields}))
    call.sent = SentRequest(b"", request.params, model, "scope", betas, 0, 0)
    tariff = Prices().price(call)
    attributes = {}
    describe_usage(call.response.usage, attributes)
    if tariff:
        assert tariff.cost(usage_of(attributes)) == call.response.cost_usd
        assert can_be_priced(usage_of(attributes))
    return None if call.response.cost_usd is None else round(call.response.cost_usd * 1e6, 3)


def test_sonnet_4_5_has_its_premium_only_with_the_beta():
    beta = "context-1m-2025-08-07"
    assert microdollars(SONNET, counts(250_000)) == 250_000 * 3
    assert microdollars(SONNET, counts(250_000), betas=f"files-api,{beta}") == 250_000 * 6
    assert microdollars(SONNET, counts(250_000), betas=beta, content=SEARCHED) == 250_000 * 3
    assert microdollars("claude-haiku-5-5", counts(250_000)) == 250_000 * 0.5


def test_a_stream_gives_the_first_of_several_passes():
    message = {"usage": counts(9000, 50), "usage_at_start": counts(2000, 1), "content": SEARCHED}
    assert first_pass(read_message(message).usage).input_tokens == 2000
    # With one pass, the count at the start was only a gateway's guess.
    usage = read_message({**message, "content": [TEXT]}).usage
    assert first_pass(usage) is usage


@pytest.mark.parametrize(
    ("category", "content", "output", "expected"),
    [
        ("cyber", [], 0, 0),
        ("general_harms", [], 1, 0),
        (None, [], 0, 0),
        ("bio", [], 0, 10_000),
        ("frontier_llm", [], 0, 10_000),
        ("reasoning_extraction", [], 0, 10_000),
        ("cyber", [TEXT], 1, 10_050),
        ("cyber", [], 20, 11_000),
    ],
)
def test_a_refusal(category, content, output, expected):
    refusal = {"stop_reason": "refusal", "stop_details": {"category": category}, "content": content}
    assert microdollars(FABLE, counts(1000, output), **refusal) == expected


def fallback(category):
    return {"type": "fallback", "trigger": {"type": "refusal", "category": category}}


@pytest.mark.parametrize(
    ("category", "output", "first_attempt"), [("cyber", 0, 0), ("bio", 0, 10_000), ("cyber", 20, 11_000)]
)
def test_the_attempt_before_a_fallback(category, output, first_attempt):
    declined = counts(1000, output, type="message", model=FABLE)
    answered = counts(800, 100, type="fallback_message", model=OPUS, cache_read_input_tokens=200)
    expected = first_attempt + 800 * 5 + 100 * 25 + 200 * 0.5
    usage = counts(800, 100, iterations=[declined, answered])
    assert microdollars(OPUS, usage, content=[fallback(category), TEXT]) == expected
    declined["stop_details"] = {"category": category}
    assert microdollars(OPUS, usage, content=[TEXT]) == expected


def test_every_model_declines():
    attempts = [counts(1000, type="message", model=FABLE), counts(900, type="fallback_message", model=OPUS)]
    refusal = {"stop_reason": "refusal", "stop_details": {"category": "cyber"}, "content": [fallback("bio")]}
    assert microdollars(OPUS, counts(900, iterations=attempts), **refusal) == 10_000


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ({"cost": 0.0123}, 12_300),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.5}}, 500_000),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 210_000),
        ({"estimated_cost": 0.002}, 2000),
        ({"pydantic_ai_gateway": {"cost_estimate": 0.001}}, 1000),
        *(({"cost": damaged}, None) for damaged in ("1", -1, True, float("nan"), 10**400)),
    ],
)
def test_a_gateway_s_figure_is_used_only_where_there_is_no_price(reported, expected):
    assert microdollars("router/auto", counts(100, **reported)) == expected
    assert microdollars(SONNET, counts(100, **reported)) == 300


tokens = st.integers(0, 150_000)
passes = st.fixed_dictionaries(
    dict.fromkeys(("input_tokens", "output_tokens", "cache_read_input_tokens"), tokens)
    | {
        "cache_creation_input_tokens": st.integers(1000, 150_000),
        "cache_creation": st.fixed_dictionaries({"ephemeral_1h_input_tokens": st.integers(0, 1000)}),
        "type": st.sampled_from(["message", "compaction", "advisor_message", "fallback_message"]),
        "model": st.sampled_from([None, FABLE, SONNET, "claude-haiku-5-5"]),
    }
)


@given(
    st.sampled_from([SONNET, "claude-haiku-5-5"]), passes, passes, st.lists(passes, max_size=3), st.booleans()
)
def test_any_usage_has_the_same_price_when_read_back(model, usage, at_start, iterations, searched):
    content = SEARCHED if searched else []
    assert (
        microdollars(model, {**usage, "iterations": iterations}, content=content, usage_at_start=at_start) > 0
    )


def test_iterations_without_their_cache_counts_cannot_be_priced():
    attributes = {
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "anthropic.usage.iterations": [{"type": "compaction", "input_tokens": 100}],
    }
    assert not can_be_priced(usage_of(attributes))


@given(st.lists(st.integers(1, 90_000), min_size=1, max_size=4), st.booleans())
def test_a_cost_with_server_tools_is_exact_or_marked_as_an_estimate(growth, is_streamed):
    model, passes = "claude-haiku-5-5", list(itertools.accumulate(growth))
    message = {"model": model, "usage": counts(sum(passes)), "content": SEARCHED * (len(passes) - 1)}
    if is_streamed:
        message["usage_at_start"] = counts(passes[0])
    call = CallRecord(ModelRequest(model, {}), read_message(message))
    tariff = Prices().price(call)
    if call.response.is_cost_estimated:
        assert len(passes) > 1
        assert sum(passes) > 100_000
    else:
        assert call.response.cost_usd == pytest.approx(sum(tariff.cost(Usage(size)) for size in passes))
