"""What a gateway's usage leaves out or repeats is set right from the request and the headers."""

import json

import httpx
import pytest

from otel_claude_agent import AnthropicChatModel
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply
from otel_claude_agent.wire.lifetimes import infer_lifetimes
from tests.support import clients
from tests.support.clients import EVERY_WAY
from tests.support.sdk_calls import QUESTION, only, tokens

HOUR, FIVE_MINUTES = {"type": "ephemeral", "ttl": "1h"}, {"type": "ephemeral"}
NO_SPLIT = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 1000, "cache_creation": {}}
HANDBOOK = "Orders ship within two days. " * 200


def block(breakpoint=None):
    return {"type": "text", "text": HANDBOOK, "cache_control": breakpoint}


@pytest.fixture
def breakpoints_last_an_hour(monkeypatch):
    five_minute_body = clients.converse_body

    def converse_body(*arguments):
        body = five_minute_body(*arguments)
        body["system"][-1]["cachePoint"]["ttl"] = "1h"
        return body

    monkeypatch.setitem(clients.MARKER, "cache_control", HOUR)
    monkeypatch.setattr(clients, "converse_body", converse_body)


@pytest.mark.parametrize("way", EVERY_WAY, ids=str)
def test_a_write_for_an_hour_is_known_from_the_request(api, spans, breakpoints_last_an_hour, way):
    api.script(Reply("Hello", usage=NO_SPLIT))
    way.ask(api.url)
    attributes = only(spans.chats).attributes
    assert attributes[names.COST] == pytest.approx(1000 * 6 / 1e6)
    assert names.COST_ESTIMATED not in attributes


def test_the_endpoints_own_split_is_believed(api, spans):
    api.script(Reply("Hello", usage={**NO_SPLIT, "cache_creation": {"ephemeral_5m_input_tokens": 1000}}))
    api.client().messages.create(**QUESTION, system=[block(HOUR)])
    assert only(spans.chats).attributes[names.COST] == pytest.approx(1000 * 3.75 / 1e6)


def test_both_lifetimes_in_one_request_give_an_estimate(api, spans):
    api.script(Reply("Hello", usage=NO_SPLIT))
    api.client().messages.create(**QUESTION, system=[block(HOUR), block(FIVE_MINUTES)])
    attributes = only(spans.chats).attributes
    assert attributes[names.CACHE_WRITE_1H_TOKENS] == pytest.approx(500, abs=5)
    assert attributes[names.COST_ESTIMATED]


def test_an_adapters_reply_has_the_same_estimate_as_its_span(api, spans):
    api.script(Reply("Hello", usage=NO_SPLIT))
    system = [block(HOUR), block(FIVE_MINUTES)]
    with AnthropicChatModel(model=QUESTION["model"], system=system, cache_ttl="off") as model:
        reply = model.chat("Hi")
    assert reply.is_cost_estimated
    assert reply.cost_usd == pytest.approx(only(spans.chats).attributes[names.COST])


@pytest.mark.parametrize(
    ("params", "read", "for_an_hour"),
    [
        ({"system": [block(FIVE_MINUTES)]}, 0, 0),
        ({"system": HANDBOOK, "cache_control": HOUR}, 0, 1000),
        ({"system": [block(HOUR), block()]}, 500, 1000),
        ({"system": [block(HOUR), block(FIVE_MINUTES)]}, 1010, 0),
    ],
)
def test_only_what_is_written_up_to_a_one_hour_breakpoint_lives_an_hour(params, read, for_an_hour):
    usage = Usage(cache_read_tokens=read, cache_write_tokens=1000)
    infer_lifetimes(usage, params)
    assert usage.cache_write_1h_tokens == for_an_hour


@pytest.mark.parametrize("way", EVERY_WAY, ids=str)
def test_an_answer_from_a_gateways_cache_costs_nothing(api, spans, way):
    api.script("Hello", Reply("Hello", headers={"x-litellm-cache-key": "5f"}), "Hello")
    for _ in range(3):
        way.ask(api.url, system=HANDBOOK)
    first, stored, third = (span.attributes for span in spans.chats)
    assert (tokens(spans.chats[1]), stored[names.COST], stored[names.GATEWAY_CACHE_HIT]) == ((0, 0), 0, True)
    assert first[names.COST] > third[names.COST] > 0
    assert not any(names.CACHE_CAUSE in attributes for attributes in (first, stored, third))


@pytest.mark.parametrize(
    ("headers", "is_free"),
    [
        ({"cf-aig-cache-status": "HIT"}, True),
        ({"Helicone-Cache": "HIT"}, True),
        ({"x-portkey-cache-status": "SEMANTIC HIT"}, True),
        ({"x-portkey-cache-status": "SEMANTIC MISS"}, False),
        ({"x-litellm-cache-key": "5f", "x-litellm-response-cost": "0.01"}, False),
    ],
)
def test_how_each_gateway_says_so(api, spans, headers, is_free):
    api.script(Reply("Hello", headers=headers))
    api.client().messages.create(**QUESTION)
    assert (only(spans.chats).attributes[names.COST] == 0) == is_free


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("breakpoint", "details", "is_estimate"),
    [(FIVE_MINUTES, {}, True), (FIVE_MINUTES, {"cache_write_tokens": 0}, False), (None, {}, False)],
)
def test_a_breakpoint_with_no_count_of_writes_gives_an_estimate(
    spans, stream, breakpoint, details, is_estimate
):
    usage = {"prompt_tokens": 1500, "completion_tokens": 5, "prompt_tokens_details": details}
    answer = json.dumps({"id": "1", "choices": [{"finish_reason": "stop"}], "usage": usage})
    body = f"data: {answer}\n\ndata: [DONE]\n\n" if stream else answer
    headers = {"content-type": "text/event-stream" if stream else "application/json"}
    gateway = httpx.MockTransport(lambda request: httpx.Response(200, headers=headers, content=body))
    messages = [{"role": "user", "content": [block(breakpoint)]}]
    request = {"model": QUESTION["model"], "messages": messages, "stream": stream}
    httpx.Client(transport=gateway).post("http://127.0.0.1/v1/chat/completions", json=request)
    attributes = only(spans.chats).attributes
    assert attributes[names.COST] == pytest.approx((1500 * 3 + 5 * 15) / 1e6)
    assert attributes.get(names.COST_ESTIMATED, False) == is_estimate
