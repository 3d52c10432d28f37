"""Expected figures are worked out from the price list, in dollars per million tokens."""

import sys
from typing import get_args

import genai_prices
import pytest
from anthropic.types import Model
from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.core.usage import Iteration, Usage
from otel_claude_agent.pricing.prices import Prices

tariff_for = Prices().tariff_for

BEDROCK, VERTEX, FOUNDRY = "aws.bedrock", "gcp.vertex_ai", "azure.ai.inference"
SONNET = "claude-sonnet-4-6"
MILLION = 10**6


def per_million(dollars):
    return pytest.approx(dollars / MILLION)


@pytest.mark.parametrize(
    ("model", "usage", "expected"),
    [
        (SONNET, Usage(200, 42, 5000, 1000), 200 * 3 + 42 * 15 + 5000 * 0.3 + 1000 * 3.75),
        (SONNET, Usage(0, 0, 0, 1000, 400), 600 * 3.75 + 400 * 6),
        (SONNET, Usage(100, None), 100 * 3),
        (SONNET, Usage(0, 100, thinking_tokens=60), 100 * 15),
        ("claude-opus-5", Usage(0, 0, 1000), 1000 * 0.5),
        ("claude-opus-5-5", Usage(0, 0, 1000), 1000 * 0.2),
        ("claude-fable-5-1", Usage(0, 0, 1000), 1000 * 0.25),
        ("claude-haiku-5-5", Usage(40_000, 100, 60_000), 40_000 * 0.1 + 100 * 0.5 + 60_000 * 0.01),
        ("claude-haiku-5-5", Usage(40_001, 100, 60_000), 40_001 * 0.5 + 100 * 2.5 + 60_000 * 0.05),
        ("claude-opus-5-5", Usage(100, 10, 1000, speed="fast"), 100 * 8 + 10 * 40 + 1000 * 0.4),
        (SONNET, Usage(100, 10, 1000, service_tier="batch"), 100 * 1.5 + 10 * 7.5 + 1000 * 0.15),
        (SONNET, Usage(100, 10, 1000, inference_geo="us"), 100 * 3.3 + 10 * 16.5 + 1000 * 0.33),
        (SONNET, Usage(100, inference_geo="global", speed="standard", service_tier="standard"), 100 * 3),
        ("claude-sonnet-4-5", Usage(100, inference_geo="us"), 100 * 3),
        ("claude-opus-5", Usage(100, speed="fast", inference_geo="us"), 100 * 11),
        (SONNET, Usage(100, web_searches=3, web_fetches=2, service_tier="batch"), 100 * 1.5 + 3 * 10_000),
    ],
)
def test_cost(model, usage, expected):
    assert tariff_for(model).cost(usage) == per_million(expected)


@pytest.mark.parametrize(
    ("model", "provider", "rate"),
    [
        ("claude-haiku-4-5-20251001", "anthropic", 1),
        ("claude-opus-4-20250514", "anthropic", 15),
        ("claude-3-5-haiku-latest", "anthropic", 0.8),
        ("claude-opus-5-5[1m]", "anthropic", 4),
        ("anthropic/claude-sonnet-4.5", "anthropic", 3),
        ("global.anthropic.claude-sonnet-4-6", BEDROCK, 3),
        ("eu.anthropic.claude-sonnet-4-5-20250929-v1:0", BEDROCK, 3.3),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", BEDROCK, 3),
        ("us.anthropic.claude-opus-4-6-v1", "anthropic", 5.5),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-5", BEDROCK, 5),
        ("claude-opus-4-1@20250805", VERTEX, 15),
        ("claude-3-5-sonnet-v2@20241022", VERTEX, 3),
        ("claude-sonnet-5", FOUNDRY, 2),
        ("claude-mythos-5", "anthropic", 10),
        ("global.anthropic.claude-mythos-5-1", BEDROCK, 10),
        ("claude-mythos-5-2", VERTEX, 8),
        ("databricks-claude-sonnet-4-6", "anthropic", 3),
        ("anthropic--claude-4.5-opus", "anthropic", 5),
        ("anthropic:claude_haiku_4_5", "anthropic", 1),
        ("Claude Sonnet 4.6", "anthropic", 3),
        ("anthropic/claude-3.7-sonnet:thinking", "anthropic", 3),
        ("vertex_ai/claude-haiku-4-5@20251001", "anthropic", 1),
    ],
)
def test_ids_on_each_platform(model, provider, rate):
    assert tariff_for(model, provider).cost(Usage(1)) == per_million(rate)


@pytest.mark.parametrize("provider", ["anthropic", BEDROCK, VERTEX, FOUNDRY])
@pytest.mark.parametrize(
    "model",
    [
        "",
        "gpt-4o",
        "claude-opus-9",
        "claude-opus-4-10",
        "claude-opus-5-50",
        "claude-haiku-4-5-1",
        "claude-sonnet-4-6-turbo",
        "anthropic/claude-opus-4.6-fast",
        "anthropic/claude-sonnet-4.5:batch",
        "claude-mythos-preview",
        "us.anthropic.claude-sonnet-4-60-v1:0",
        "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc",
    ],
)
def test_an_unknown_model_does_not_get_a_similar_one_s_rates(model, provider):
    assert tariff_for(model, provider) is None


def test_fast_mode_with_no_listed_price_is_unpriced():
    assert tariff_for("claude-opus-4-6").cost(Usage(100, speed="fast")) is None


@pytest.mark.parametrize(
    ("provider", "host", "requested", "served", "rate"),
    [
        (VERTEX, "us-east5-aiplatform.googleapis.com", SONNET, SONNET, 3.3),
        (VERTEX, "aiplatform.googleapis.com", SONNET, SONNET, 3),
        (VERTEX, "us-east5-aiplatform.googleapis.com", "claude-sonnet-4@20250514", None, 3),
        (BEDROCK, None, "us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", 3.6),
        (BEDROCK, "bedrock-runtime.us-gov-west-1.amazonaws.com", "anthropic.claude-3-5-sonnet", None, 3.6),
        (BEDROCK, None, "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc", SONNET, 3.3),
        ("anthropic", "gateway", f"bedrock/us-gov.anthropic.{SONNET}", SONNET, 3.6),
        ("anthropic", "gateway", f"bedrock/us.anthropic.{SONNET}", "claude-opus-5", 5),
        ("anthropic", "gateway", "smart", SONNET, 3),
    ],
)
def test_a_region_adds_to_the_price_of_tokens_only(provider, host, requested, served, rate):
    tariff = Prices().tariff_of_call(provider, host, requested, served)
    assert tariff.cost(Usage(100, web_searches=1)) == per_million(100 * rate + 10_000)


@pytest.mark.parametrize(
    ("usage", "rate"),
    [
        (Usage(404_500, passes=11, at_start=Usage(2_479)), 0.1),
        (Usage(404_500, passes=11), 0.1),
        (Usage(404_500, passes=11, at_start=Usage(100_001)), 0.5),
        (Usage(404_500, passes=2), 0.5),
    ],
)
def test_the_long_context_threshold_applies_to_one_pass(usage, rate):
    assert tariff_for("claude-haiku-5-5").cost(usage) == per_million(404_500 * rate)


def test_rates_have_every_factor():
    rates = tariff_for("claude-haiku-5-5").rates(Usage(100_001, service_tier="batch"))
    assert [rate * MILLION for rate in rates] == pytest.approx([0.25, 1.25, 0.025, 0.3125, 0.5])


def test_iterations_are_priced_at_their_own_models_and_on_the_call_s_terms():
    iterations = (
        Iteration("compaction", None, Usage(1000, 100)),
        Iteration("advisor_message", "claude-opus-5", Usage(500, 50, 2000)),
        Iteration("message", SONNET, Usage(200, 20, 1000)),
    )
    usage = Usage(1700, 170, 3000, web_searches=1, service_tier="batch", iterations=iterations)
    tokens = 1200 * 3 + 120 * 15 + 1000 * 0.3 + 500 * 5 + 50 * 25 + 2000 * 0.5
    assert tariff_for(SONNET).cost(usage) == per_million(tokens / 2 + 10_000)
    assert tariff_for(SONNET).saved(usage) == per_million((1000 * 2.7 + 2000 * 4.5) / 2)


def test_each_iteration_has_its_own_context_length():
    usage = Usage(120_000, iterations=(Iteration("message", None, Usage(60_000)),) * 2)
    assert tariff_for("claude-haiku-5-5").cost(usage) == per_million(120_000 * 0.1)


@pytest.mark.parametrize(("prefix", "rate"), [("global", 5), ("us", 5.5)])
def test_an_iteration_runs_on_the_call_s_endpoint(prefix, rate):
    usage = Usage(1, iterations=(Iteration("advisor_message", "claude-opus-5", Usage(1)),))
    assert tariff_for(f"{prefix}.anthropic.{SONNET}", BEDROCK).cost(usage) == per_million(rate)


def test_one_unpriced_iteration_leaves_the_call_unpriced():
    iterations = (
        Iteration("message", SONNET, Usage(1)),
        Iteration("advisor_message", "claude-opus-9", Usage(1)),
    )
    assert tariff_for(SONNET).cost(Usage(2, iterations=iterations)) is None


def test_saved_and_lost():
    tariff = tariff_for(SONNET)
    assert tariff.saved(Usage(245, 42, 9000)) == per_million(9000 * 2.7)
    assert tariff.saved(Usage(245, 42)) == 0
    lost = tariff.lost(Usage(500, 42, 0, 3000, 1000), 3200)
    assert lost == per_million(1000 * 6 + 2000 * 3.75 + 200 * 3 - 3200 * 0.3)


def library_price(model, provider_id, usage, context=None):
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        web_searches=usage.web_searches,
    )
    price = genai_prices.calc_price(counts, model, provider_id=provider_id, price_context=context)
    return pytest.approx(float(price.total_price))


CURRENT = [
    f"claude-{name}"
    for name in (
        *("fable-5", "fable-5-1", "fable-5-2", "haiku-4-5-20251001", "haiku-5-5"),
        *("opus-4-6", "opus-4-7", "opus-4-8", "opus-5", "opus-5-5", "opus-5-6"),
        *("sonnet-4-5-20250929", "sonnet-4-6", "sonnet-5", "sonnet-5-5", "sonnet-5-6"),
    )
]
counts = st.integers(0, 150_000)
usages = st.builds(
    lambda fresh, output, read, short, hour: Usage(fresh, output, read, short + hour, hour), *[counts] * 5
)


@given(st.sampled_from(CURRENT), usages, st.integers(0, 9), st.booleans())
def test_the_fast_path_agrees_with_the_library(model, usage, searches, in_batch):
    usage.web_searches, usage.service_tier = searches, "batch" if in_batch else "standard"
    context = {"processing": "batch"} if in_batch else None
    assert tariff_for(model).cost(usage) == library_price(model, "anthropic", usage, context)


@given(st.sampled_from(["claude-opus-4-8", "claude-opus-5", "claude-opus-5-6", "claude-fable-5-2"]), usages)
def test_fast_mode_agrees_with_the_library(model, usage):
    usage.speed = "fast"
    assert tariff_for(model).cost(usage) == library_price(model, "anthropic", usage, {"speed": "fast"})


@given(st.sampled_from(CURRENT), usages)
def test_the_clouds_agree_with_the_library(model, usage):
    assert tariff_for(model, VERTEX).cost(usage) == library_price(model, "google", usage)
    for on_bedrock in (f"global.anthropic.{model}-v1:0", f"us.anthropic.{model}-v1:0"):
        assert tariff_for(on_bedrock, BEDROCK).cost(usage) == library_price(on_bedrock, "aws", usage)


@pytest.mark.parametrize("model", get_args(get_args(Model)[0]))
def test_every_release_that_the_sdk_names_is_priced(model):
    if "preview" not in model:
        expected = library_price(model.replace("mythos", "fable"), "anthropic", Usage(1000, 100, 500))
        assert tariff_for(model).cost(Usage(1000, 100, 500)) == expected


def test_importing_loads_neither_the_price_table_nor_opentelemetry(shell):
    program = (
        "import sys, otel_claude_agent.cache.assessor;"
        "print([name for name in ('genai_prices', 'opentelemetry') if name in sys.modules])"
    )
    assert shell.run(sys.executable, "-c", program).stdout == "[]\n"
