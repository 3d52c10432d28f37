import anthropic
import pydantic
import pytest
from opentelemetry.trace import SpanKind

from otel_claude_agent.testing import Rejection, Reply, thinking
from tests.support.sdk_calls import (
    MODEL,
    QUESTION,
    error_of,
    json_in,
    needs_current_sdk,
    only,
    tokens,
    without_site,
)

RICH_USAGE = {
    "input_tokens": 5,
    "cache_read_input_tokens": 128_955,
    "cache_creation_input_tokens": 1253,
    "cache_creation": {"ephemeral_5m_input_tokens": 253, "ephemeral_1h_input_tokens": 1000},
    "output_tokens": 159,
    "output_tokens_details": {"thinking_tokens": 40},
    "server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 1},
    "speed": "standard",
    "inference_geo": "global",
}


def ask(api, stream, **options):
    answer = api.client().beta.messages.create(**QUESTION, stream=stream, **options)
    return list(answer) if stream else answer


@pytest.mark.parametrize("stream", [False, True])
def test_everything_about_a_call(api, spans, stream):
    diagnostics = {"cache_miss_reason": {"type": "tools_changed", "cache_missed_input_tokens": 9}}
    api.script(
        Reply(
            thinking("Hmm"),
            "Hi",
            stop_reason="max_tokens",
            usage=RICH_USAGE,
            fields={"diagnostics": diagnostics},
        )
    )
    output_config = {"effort": "low", "format": {"type": "json_schema", "schema": {}}}

    ask(
        api,
        stream,
        stop_sequences=["END"],
        extra_body={"temperature": 1, "top_k": 5, "output_config": output_config},
    )

    span = only(spans.all)
    attributes = without_site(span)
    assert attributes.pop("gen_ai.request.stream", False) is stream
    assert (attributes.pop("gen_ai.response.time_to_first_chunk", 0) > 0) is stream
    assert attributes.pop("claude_agent.prompt")
    assert attributes.pop("claude_agent.request.fingerprint")
    assert attributes.pop("langfuse.observation.usage_details")
    assert bool(attributes.pop("claude_agent.usage.first_pass", None)) is stream
    dollars = (5 * 3 + 128_955 * 0.3 + 253 * 3.75 + 1000 * 6 + 159 * 15) / 1e6 + 2 * 0.01
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "server.address": "127.0.0.1",
        "server.port": int(api.url.rpartition(":")[2]),
        "gen_ai.request.model": MODEL,
        "gen_ai.request.max_tokens": 100,
        "gen_ai.request.temperature": 1.0,
        "gen_ai.request.top_k": 5,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.request.reasoning.level": "low",
        "gen_ai.output.type": "json",
        "claude_agent.request.messages": 1,
        "gen_ai.response.id": api.billed[0]["id"],
        "gen_ai.response.model": MODEL,
        "gen_ai.response.finish_reasons": ("length",),
        "anthropic.message.stop_reason": "max_tokens",
        "anthropic.request.id": api.billed[0]["id"].replace("msg_", "req_"),
        "gen_ai.usage.input_tokens": 130_213,
        "gen_ai.usage.output_tokens": 159,
        "gen_ai.usage.cache_read.input_tokens": 128_955,
        "gen_ai.usage.cache_write.input_tokens": 1253,
        "anthropic.usage.cache_creation.ephemeral_5m_input_tokens": 253,
        "anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 1000,
        "gen_ai.usage.reasoning.output_tokens": 40,
        "anthropic.usage.server_tool_use.web_search_requests": 2,
        "anthropic.usage.server_tool_use.web_fetch_requests": 1,
        "anthropic.response.service_tier": "standard",
        "anthropic.usage.speed": "standard",
        "anthropic.usage.inference_geo": "global",
        "anthropic.diagnostics.cache_miss_reason": "tools_changed",
        "anthropic.diagnostics.cache_missed_input_tokens": 9,
        "claude_agent.cost.usd": pytest.approx(dollars),
        "claude_agent.over_1_cent": True,
        "claude_agent.usage.passes": 4,
        "claude_agent.cache.outcome": "miss",
        "claude_agent.cache.cause": "tools_changed",
        "claude_agent.cache.lost_usd": pytest.approx(9 * (6.00 - 0.30) / 1e6),
        "gen_ai.usage.cache_creation.input_tokens": 1253,
        "gen_ai.usage.cost": pytest.approx(dollars),
    }
    assert (span.kind, span.status.is_unset) == (SpanKind.CLIENT, True)
    assert span.instrumentation_scope.schema_url.endswith("semconv-genai-dev/0.1.0-dev")


@pytest.mark.parametrize("stream", [False, True])
def test_compaction_and_advisor_iterations_are_billed(api, spans, stream):
    iterations = [
        {"type": "compaction", "input_tokens": 1000, "output_tokens": 100},
        {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 200, "output_tokens": 20},
        {"type": "message", "model": MODEL, "input_tokens": 10, "output_tokens": 1},
    ]
    api.script(Reply("Hi", usage={"input_tokens": 10, "output_tokens": 1, "iterations": iterations}))

    ask(api, stream)

    span = only(spans.all)
    assert tokens(span) == (1210, 121)
    assert span.attributes["gen_ai.conversation.compacted"] is True
    assert json_in(span, "anthropic.usage.iterations") == iterations
    assert span.attributes["claude_agent.cost.usd"] == pytest.approx(
        (1010 * 3 + 101 * 15 + 200 * 5 + 20 * 25) / 1e6
    )


def test_a_model_without_a_price_has_no_cost(api, spans):
    api.script("Hi")
    api.client().messages.create(**{**QUESTION, "model": "claude-future-9"})
    assert "claude_agent.cost.usd" not in only(spans.all).attributes


def test_retries_share_one_span(api, spans):
    api.script(Rejection(529, "overloaded_error"), Rejection(429, "rate_limit_error"), "Hi")

    ask(api, False)

    span = only(spans.all)
    assert (error_of(span), span.attributes["http.request.resend_count"]) == (None, 2)
    assert [event.attributes["http.response.status_code"] for event in span.events] == [529, 429]


def test_a_rejection_gives_its_type_and_status_but_not_its_text(api, spans):
    api.script(Rejection(400, "invalid_request_error", "Bad prompt: my diary"))

    with pytest.raises(anthropic.BadRequestError):
        ask(api, False)

    span = only(spans.all)
    assert (error_of(span), span.attributes["http.response.status_code"]) == ("invalid_request_error", 400)
    assert span.attributes["gen_ai.response.finish_reasons"] == ("error",)
    assert span.attributes["anthropic.request.id"].startswith("req_")
    assert "diary" not in span.to_json()


def test_a_timeout_is_named_by_its_class(api, spans):
    api.script(Reply("Hi", delay=1))
    with pytest.raises(anthropic.APITimeoutError):
        api.client(max_retries=0).messages.create(**QUESTION, timeout=0.05)
    assert error_of(only(spans.all)) == "anthropic.APITimeoutError"


@pytest.mark.skipif(not hasattr(anthropic.resources.Messages, "parse"), reason="this anthropic has no parse")
def test_an_answer_that_parse_refuses_is_still_billed(api, spans):
    class Answer(pydantic.BaseModel):
        number: int

    api.script(Reply('{"numb', usage={"input_tokens": 10, "output_tokens": 7}))
    with pytest.raises(pydantic.ValidationError):
        api.client().messages.parse(**QUESTION, output_format=Answer)

    span = only(spans.all)
    assert (tokens(span), error_of(span).rpartition(".")[2]) == ((10, 7), "ValidationError")


@needs_current_sdk
@pytest.mark.parametrize("stream", [False, True])
def test_a_refused_request_and_its_fallback_are_both_billed(api, spans, stream):
    refusal = {"stop_details": {"type": "refusal", "category": "cyber", "fallback_credit_token": "t"}}
    api.script(
        Reply(stop_reason="refusal", usage={"input_tokens": 100, "output_tokens": 2}, fields=refusal),
        Reply("Hi", usage={"input_tokens": 10, "output_tokens": 7}),
    )
    client = api.client(middleware=[anthropic.BetaRefusalFallbackMiddleware([{"model": "claude-haiku-4-5"}])])

    with anthropic.BetaFallbackState():
        list(client.beta.messages.create(**QUESTION, stream=stream))

    span = only(spans.all)
    assert tokens(span) == (110, 9)
    assert span.attributes["claude_agent.cost.usd"] == pytest.approx(
        (100 * 3 + 2 * 15 + 10 * 1 + 7 * 5) / 1e6
    )
