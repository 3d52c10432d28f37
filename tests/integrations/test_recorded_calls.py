"""Real API traffic, replayed through the real SDK on a mock transport. Nothing is connected to.

What is expected is worked out here from each recording, with genai-prices' own arithmetic.
"""

import base64
import gzip
import importlib
import itertools
import json
import re
from urllib.parse import unquote

import anthropic
import genai_prices
import pytest
from botocore.eventstream import EventStreamBuffer

from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.runs.repricing import price
from otel_claude_agent.spans import names
from tests.support.recorded import RECORDINGS, needs_recordings

pytestmark = needs_recordings

# The HTTP library that this release of the SDK is built on.
http = importlib.import_module(type(anthropic.DEFAULT_CONNECTION_LIMITS).__module__.partition(".")[0])
COUNTERS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


@pytest.fixture(scope="module")
def calls():
    with gzip.open(RECORDINGS) as lines:
        return list(map(json.loads, lines))


def recording(calls, name):
    return [call for call in calls if name in call["path"]]


def body_of(call):
    return (
        base64.b64decode(call["response_base64"]) if "response_base64" in call else call["response"].encode()
    )


def is_stream(call):
    return bool(call["body"].get("stream")) or "stream" in call["request_path"].lower()


def requested_model(call):
    in_path = re.search(r"/models?/(.+?)(?:/invoke|:\w*[rR]awPredict)", call["request_path"])
    return unquote(in_path[1]) if in_path else call["body"]["model"]


def replay(call, *, raw=False):
    usual_type = "text/event-stream" if is_stream(call) else "application/json"
    headers = {"content-type": call["content_type"] or usual_type}
    transport = http.MockTransport(
        lambda request: http.Response(call["status"], headers=headers, content=iter([body_of(call)]))
    )
    options = {"base_url": f"https://{call['host']}", "max_retries": 0, "timeout": 10}
    options["http_client"] = http.Client(transport=transport, trust_env=False)
    if "bedrock" in call["host"]:
        keys = {"aws_access_key": "dummy", "aws_secret_key": "dummy"}
        client = anthropic.AnthropicBedrock(aws_region="us-east-1", **keys, **options)
    elif "aiplatform" in call["host"]:
        client = anthropic.AnthropicVertex(region="us-east5", project_id="x", access_token="dummy", **options)
    else:
        client = anthropic.Anthropic(api_key="dummy", **options)
    body = {name: value for name, value in call["body"].items() if name not in ("model", "stream")}
    request = {
        "model": requested_model(call),
        "max_tokens": body.pop("max_tokens", 1),
        "messages": body.pop("messages"),
        "stream": is_stream(call),
        "extra_body": body,
        "extra_headers": {"anthropic-beta": call["betas"]} if call["betas"] else {},
    }
    messages = client.beta.messages if "beta=true" in call["request_path"] else client.messages
    if raw:
        with messages.with_streaming_response.create(**request) as response:
            assert b"".join(response.iter_bytes()) == body_of(call)
    elif is_stream(call):
        list(messages.create(**request))
    else:
        messages.create(**request)


def events_of(call):
    if "response_base64" not in call:
        return [json.loads(line[5:]) for line in call["response"].split("\n") if line.startswith("data:")]
    frames = EventStreamBuffer()
    frames.add_data(body_of(call))
    return [json.loads(base64.b64decode(json.loads(frame.payload)["bytes"])) for frame in frames]


def answer_of(call):
    if not is_stream(call):
        return json.loads(body_of(call))
    start, *events = (event for event in events_of(call) if event["type"].startswith("message_"))
    message = start["message"]
    for event in events:
        message |= event.get("delta", {})
        message["usage"] |= {name: count for name, count in event.get("usage", {}).items() if count}
    return message


def list_price(call, message, counts):
    fresh, read, written, output = (counts.get(name) or 0 for name in COUNTERS)
    usage = genai_prices.Usage(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=(counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens", 0),
        output_tokens=output,
    )
    if "bedrock" in call["host"]:
        return float(genai_prices.calc_price(usage, requested_model(call), provider_id="aws").total_price)
    model = counts.get("model") or message["model"]
    if "sonnet-4-5" in model and usage.input_tokens > 200_000:
        # The library takes the sum of the server's passes for one long prompt.
        return (fresh * 3 + read * 0.3 + written * 3.75 + output * 15) / 1e6
    return float(genai_prices.calc_price(usage, model, provider_id="anthropic").total_price)


def expected_of(call):
    message = answer_of(call)
    parts = message["usage"].get("iterations") or [message["usage"]]
    fresh, read, written, output = (sum(part.get(name) or 0 for part in parts) for name in COUNTERS)
    searches = (message["usage"].get("server_tool_use") or {}).get("web_search_requests", 0)
    if message["model"].startswith("claude-2"):
        cost = None  # Retired, and from before the names had a family.
    else:
        cost = pytest.approx(sum(list_price(call, message, part) for part in parts) + searches / 100)
    return {
        names.RESPONSE_ID: message["id"],
        names.RESPONSE_MODEL: message["model"],
        names.STOP_REASON: message["stop_reason"],
        names.INPUT_TOKENS: fresh + read + written,
        names.OUTPUT_TOKENS: output,
        names.CACHE_READ_TOKENS: read or None,
        names.CACHE_WRITE_TOKENS: written or None,
        names.COST: cost,
    }


def differences(calls, spans, **how):
    found = {}
    for call in calls:
        spans.clear()
        replay(call, **how)
        (chat,), expected = spans.chats, expected_of(call)
        saved = dict(chat.attributes)
        wrong = {
            name: (saved.get(name), value) for name, value in expected.items() if saved.get(name) != value
        }
        saved.pop(names.COST, None)
        price(saved, Prices(), anew=True)
        if saved.get(names.COST) != expected[names.COST]:
            wrong["repriced"] = saved.get(names.COST), expected[names.COST]
        if wrong:
            found[call["path"], call["index"]] = wrong
    return found


def test_every_answered_call_has_its_tokens_and_cost_and_keeps_them_when_repriced(calls, spans):
    answered = [call for call in calls if call["status"] == 200]
    assert len(answered) > 500
    assert differences(answered, spans) == {}


def test_streams_that_the_program_reads_as_bytes(calls, spans):
    streams = [call for call in calls if call["status"] == 200 and is_stream(call)]
    assert any("bedrock" in call["host"] for call in streams)
    assert differences(streams, spans, raw=True) == {}


def test_a_rejected_call_has_its_error_and_no_cost(calls, spans):
    rejected = [call for call in calls if call["status"] != 200]
    for call in rejected:
        with pytest.raises(anthropic.APIStatusError):
            replay(call)
    assert rejected
    assert [
        (chat.attributes[names.STATUS_CODE], chat.attributes.get(names.COST)) for chat in spans.chats
    ] == [(call["status"], None) for call in rejected]


def test_a_long_search_is_not_a_long_prompt(calls, spans):
    for call in recording(calls, "test_pause_turn_web_search_streaming_vcr"):
        replay(call)
    first, second = (chat.attributes for chat in spans.chats)
    assert round(first[names.COST], 2) == 1.33
    assert second.get(names.CACHE_LOST, 0) < 0.01


def test_each_tool_that_was_asked_for_and_answered_has_a_span(calls, spans):
    recorded = recording(calls, "deferred_capability_tool_callable_without_tool_search")
    for call in recorded:
        replay(call)
    blocks = itertools.chain.from_iterable(answer_of(call)["content"] for call in recorded[:-1])
    asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert asked
    assert [tool.attributes[names.TOOL_CALL_ID] for tool in spans.tools] == asked
    assert len({span.context.trace_id for span in spans.all}) == 1


@pytest.mark.parametrize("raw", [False, True])
def test_a_fallback_in_mid_stream_names_and_prices_the_model_that_answered(calls, spans, raw):
    """No recording has a refusal, so the documented events are put into a real stream."""
    call = next(call for call in calls if call["body"].get("stream") and call["status"] == 200)
    start, *blocks, delta, stop = (event for event in events_of(call) if event["type"] != "ping")
    start["message"]["model"] = "claude-fable-5"
    handover = {"type": "fallback", "to": {"model": "claude-opus-4-8"}, "trigger": {"category": "cyber"}}
    index = blocks[-1]["index"] + 1
    blocks.append({"type": "content_block_start", "index": index, "content_block": handover})
    blocks.append({"type": "content_block_stop", "index": index})
    delta["usage"]["iterations"] = [
        {"type": "message", "model": "claude-fable-5", "input_tokens": 1000, "output_tokens": 20},
        {"type": "fallback_message", "model": "claude-opus-4-8", "input_tokens": 900, "output_tokens": 100},
    ]
    lines = (
        f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in (start, *blocks, delta, stop)
    )
    replay({**call, "response": "".join(lines)}, raw=raw)
    attributes = spans.chats[0].attributes
    assert attributes[names.RESPONSE_MODEL] == "claude-opus-4-8"
    assert attributes[names.COST] == pytest.approx((1000 * 10 + 20 * 50 + 900 * 5 + 100 * 25) / 1e6)
