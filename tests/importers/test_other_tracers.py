"""Model calls in the spans of tracers that do not follow the GenAI conventions to the letter."""

import json

import pytest

from otel_claude_agent.core import packed_list
from otel_claude_agent.spans import names
from tests.support.saved import SONNET, Saved

VERCEL = {names.REQUEST_MODEL: SONNET, names.OUTPUT_TOKENS: 10}
OPENINFERENCE = {"openinference.span.kind": "LLM", "llm.model_name": SONNET, "llm.token_count.completion": 10}


def vercel_metadata(ephemeral_5m=0, ephemeral_1h=0):
    """As `ai` 5.0.304 writes it, and later releases too."""
    usage = {
        "input_tokens": 100,
        "output_tokens": 1,
        "cache_creation_input_tokens": 1000,
        "cache_read_input_tokens": 8000,
        "cache_creation": {
            "ephemeral_5m_input_tokens": ephemeral_5m,
            "ephemeral_1h_input_tokens": ephemeral_1h,
        },
    }
    metadata = {"anthropic": {"usage": usage, "cacheCreationInputTokens": 1000}}
    return {"ai.response.providerMetadata": json.dumps(metadata)}


SAME_CALL = {
    "OpenInference": OPENINFERENCE
    | {
        "llm.token_count.prompt": 9100,
        "llm.token_count.prompt_details.cache_read": 8000,
        "llm.token_count.prompt_details.cache_write": 1000,
    },
    "Vercel 5, not streamed": VERCEL | {names.INPUT_TOKENS: 100} | vercel_metadata(ephemeral_5m=1000),
    "Vercel 5, without the API's usage": VERCEL
    | {
        names.INPUT_TOKENS: 100,
        "ai.usage.cachedInputTokens": 8000,
        "ai.response.providerMetadata": json.dumps({"anthropic": {"cacheCreationInputTokens": 1000}}),
    },
    "Vercel 6": VERCEL
    | {
        names.INPUT_TOKENS: 9100,
        "ai.usage.inputTokenDetails.cacheReadTokens": 8000,
        "ai.usage.inputTokenDetails.cacheWriteTokens": 1000,
    },
    "earlier conventions": {
        names.RESPONSE_MODEL: SONNET,
        "gen_ai.usage.prompt_tokens": 100,
        "gen_ai.usage.completion_tokens": 10,
        "gen_ai.usage.cache_read_input_tokens": 8000,
        "gen_ai.usage.cache_creation_input_tokens": 1000,
    },
}
COST = (100 * 3 + 8000 * 0.3 + 1000 * 3.75 + 10 * 15) / 1e6


@pytest.mark.parametrize("form", SAME_CALL)
def test_a_call_with_no_operation_name_is_counted_and_priced(form, report, file):
    saved = Saved("other")
    saved.span("generate", 0, 10, attributes=SAME_CALL[form])
    summary = report(saved.write(file))["summary"]
    assert (summary["modelCalls"], summary["tokensIn"], summary["costUsd"]) == (1, 9100, pytest.approx(COST))


@pytest.mark.parametrize(
    ("known", "cost", "estimated"),
    [({}, COST, 1), (vercel_metadata(ephemeral_1h=1000), COST + 1000 * (6 - 3.75) / 1e6, 0)],
)
def test_a_cost_is_an_estimate_unless_the_span_says_how_long_its_writes_live(
    known, cost, estimated, report, file
):
    saved = Saved("other")
    saved.span("generate", 0, 10, attributes=SAME_CALL["Vercel 6"] | known)
    summary = report(saved.write(file))["summary"]
    assert (summary["costUsd"], summary["estimatedCalls"]) == (pytest.approx(cost), estimated)


@pytest.mark.parametrize(("reads", "partial"), [({}, 1), ({"ai.usage.cachedInputTokens": 0}, 0)])
def test_a_bedrock_call_whose_reads_vercel_left_out_is_partial(reads, partial, report, file):
    metadata = {
        "ai.response.providerMetadata": json.dumps({"bedrock": {"usage": {"cacheWriteInputTokens": 0}}})
    }
    saved = Saved("other")
    saved.span("generate", 0, 10, attributes=VERCEL | {names.INPUT_TOKENS: 100} | metadata | reads)
    assert report(saved.write(file))["summary"]["partialCalls"] == partial


def test_embeddings_and_the_totals_of_agents_are_no_calls(report, file):
    saved = Saved("other")
    saved.span("embed", 0, 1, attributes={names.REQUEST_MODEL: "voyage-3", names.INPUT_TOKENS: 500})
    chain = saved.span(
        "chain", 2, 50, attributes=SAME_CALL["OpenInference"] | {"openinference.span.kind": "CHAIN"}
    )
    total = saved.span("run", 3, 40, chain, VERCEL | {names.INPUT_TOKENS: 18_200})
    for start in (4, 20):
        saved.span("generate", start, start + 10, total, SAME_CALL["Vercel 6"])
    summary = report(saved.write(file))["summary"]
    assert (summary["modelCalls"], summary["costUsd"]) == (2, pytest.approx(2 * COST))


@pytest.mark.parametrize("ours_is", ["above", "below", "beside"])
def test_a_call_that_we_saw_too_counts_once(ours_is, report, file):
    ours = Saved()
    theirs = ours.as_tracer("other")
    if ours_is == "above":
        theirs.span("generate", 1, 9, ours.chat(0, 10, tokens=(9100, 10)), SAME_CALL["OpenInference"])
    else:
        span = theirs.span("generate", 0, 10, attributes=SAME_CALL["OpenInference"])
        ours.chat(1, 9, span if ours_is == "below" else None, tokens=(9100, 10))
    summary = report(ours.write(file))["summary"]
    assert (summary["modelCalls"], summary["costUsd"]) == (1, 0.0045)


@pytest.mark.parametrize("packed_together", [1, 2, 500])
def test_one_span_shows_for_all_of_its_tracer_that_the_input_leaves_the_cache_out(
    packed_together, report, file, monkeypatch
):
    monkeypatch.setattr(packed_list, "BATCH_ITEMS", packed_together)
    leaving_out = Saved("leaves it out")
    read = {names.CACHE_READ_TOKENS: 2000}
    leaving_out.chat(0, 10, more=read, tokens=(5000, 1), cost=None)
    leaving_out.chat(20, 30, more=read, tokens=(50, 1), cost=None)
    leaving_out.as_tracer("includes it").chat(40, 50, more=read, tokens=(5000, 1), cost=None)
    assert report(leaving_out.write(file))["summary"]["tokensIn"] == 7000 + 2050 + 5000
