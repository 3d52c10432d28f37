import gc
import io
import json
import time

import pytest
from botocore.eventstream import EventStream
from botocore.response import StreamingBody
from botocore.stub import Stubber

from otel_claude_agent import TraceContext
from otel_claude_agent.control.policies import Redirect
from otel_claude_agent.integrations import enforce
from otel_claude_agent.testing import Rejection, Reply, ScriptedAPI, capture_spans, tool_use
from tests.support.clients import ON_BEDROCK, bedrock_client, call_bedrock, http_request
from tests.support.sdk_calls import USAGE, error_of, json_in, only, tokens

LONG = "A long answer. " * 200
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
QUESTION = [{"role": "user", "content": [{"text": "Hello"}]}]


def read_in_a_block(body):
    with body as file:
        return file.read()


def read_into(body):
    buffer = bytearray(10_000)
    return bytes(buffer[: body.readinto(buffer)])


READERS = {
    "read": lambda body: body.read(),
    "chunks": lambda body: b"".join(body.iter_chunks(100)),
    "lines": lambda body: b"".join(body.iter_lines()),
    "readlines": lambda body: b"".join(body.readlines()),
    "readinto": read_into,
    "with": read_in_a_block,
}


@pytest.mark.parametrize("reader", READERS)
def test_each_way_of_reading_a_body(api, spans, reader):
    api.script(Reply(LONG, tool_use("weather"), usage=USAGE))
    body = call_bedrock(bedrock_client(api.url), "invoke", False)["body"]

    assert (type(body), spans.chats) == (StreamingBody, [])
    assert json.loads(READERS[reader](body)) == api.billed[0]
    assert only(spans.chats).attributes["gen_ai.response.finish_reasons"] == ("tool_call",)


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_a_body_that_is_never_read_has_the_usage_of_its_headers(api, spans, ending):
    api.script(Reply(LONG, usage=USAGE))
    body = call_bedrock(bedrock_client(api.url), "invoke", False)["body"]
    if ending == "close":
        body.close()
    else:
        del body
        gc.collect()
    assert (tokens(only(spans.chats)), error_of(spans.chats[0])) == ((130, 7), None)


@pytest.mark.parametrize("ending", ["close", "drop"])
@pytest.mark.parametrize(
    ("format", "field", "known"), [("invoke", "body", 130), ("converse", "stream", None)]
)
def test_a_stream_that_is_left(api, spans, format, field, known, ending):
    api.script(Reply(LONG, usage=USAGE))
    stream = call_bedrock(bedrock_client(api.url), format, True)[field]
    assert type(stream) is EventStream
    next(iter(stream))
    if ending == "close":
        stream.close()
    left_ns = time.time_ns()
    del stream
    gc.collect()

    span = only(spans.chats)
    assert (tokens(span), error_of(span)) == ((known, None), None)
    assert span.attributes["claude_agent.usage.partial"] is True
    assert span.end_time <= left_ns


def test_retries_are_events_of_one_span_even_on_an_older_client(api, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    client = bedrock_client(api.url, attempts=3)
    api.script(
        Rejection(429, "ThrottlingException"), Rejection(503, "ServiceUnavailableException"), "Hi", "Hi"
    )

    with capture_spans() as spans:
        call_bedrock(client, "converse", False)
    call_bedrock(client, "converse", False)

    span = only(spans.chats)
    assert (error_of(span), span.attributes["http.request.resend_count"]) == (None, 2)
    assert [event.attributes["http.response.status_code"] for event in span.events] == [429, 503]


def test_a_body_in_a_file_is_sent_whole(api, content_spans):
    api.script("Hi")
    content = json.dumps(http_request("invoke", False)[1]).encode()
    bedrock_client(api.url).invoke_model(modelId=ON_BEDROCK, body=io.BytesIO(content))["body"].read()
    assert api.requests[0].content == content
    assert "Weather?" in only(content_spans.chats).attributes["gen_ai.input.messages"]


def test_other_models_have_no_span_and_a_profile_is_known_by_its_body(api, spans):
    api.script(*["Hi"] * 3)
    client = bedrock_client(api.url)
    client.converse(modelId="amazon.nova-pro-v1:0", messages=QUESTION)
    client.invoke_model(modelId=PROFILE, body="{}")["body"].read()
    assert spans.all == []

    client.invoke_model(modelId=PROFILE, body=json.dumps(http_request("invoke", False)[1]))["body"].read()
    assert only(spans.chats).name == f"chat {PROFILE}"


def test_a_profile_on_converse_is_unpriced_and_not_left_out_of_the_totals(api):
    api.script(Reply("Hi", usage={"input_tokens": 1000, "output_tokens": 100}))
    with TraceContext() as trace:
        bedrock_client(api.url).converse(modelId=PROFILE, messages=QUESTION)
    assert (trace.summary["tokensIn"], trace.summary["unpricedCalls"]) == (1000, 1)


def test_a_redirect_takes_a_profile_on_converse(api):
    api.script("From the endpoint")
    with ScriptedAPI("From the tape") as tape, enforce(Redirect(tape.url)):
        answer = bedrock_client(api.url).converse(modelId=PROFILE, messages=QUESTION)
    assert answer["output"]["message"]["content"] == [{"text": "From the tape"}]


def test_a_profile_can_be_given_a_price(api, tmp_path):
    prices = tmp_path / "prices.json"
    prices.write_text(json.dumps({PROFILE: {"input": 3, "output": 15, "cache_read": 0.3}}))
    api.script(Reply("Hi", usage={"input_tokens": 1000, "output_tokens": 100}))
    with capture_spans(prices=prices) as spans:
        bedrock_client(api.url).converse(modelId=PROFILE, messages=QUESTION)
    assert only(spans.chats).attributes["claude_agent.cost.usd"] == pytest.approx(0.0045)


def test_bad_parameters_raise_as_before(api, spans):
    with pytest.raises(Exception, match="Parameter validation failed"):
        bedrock_client(api.url).converse(modelId=ON_BEDROCK, messages=[{"content": 3}, 4], system="x")
    assert error_of(only(spans.chats)) == "botocore.exceptions.ParamValidationError"


def test_a_stubbed_client_keeps_working(api, spans):
    client, body = bedrock_client(api.url), io.BytesIO(b"{}")
    with Stubber(client) as stubber:
        stubber.add_response("invoke_model", {"body": body, "contentType": "application/json"})
        assert call_bedrock(client, "invoke", False)["body"] is body
    assert tokens(only(spans.chats)) == (None, None)


def test_an_image_is_described_as_on_any_route(api, content_spans):
    api.script("Hi")
    image = {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}}
    bedrock_client(api.url).converse(modelId=ON_BEDROCK, messages=[{"role": "user", "content": [image]}])
    part = json_in(only(content_spans.chats), "gen_ai.input.messages")[0]["parts"][0]
    assert (part["modality"], part["mime_type"]) == ("image", "image/png")


def test_each_account_has_its_own_cache(api, spans):
    api.script(*["Hi"] * 3)
    for key in ("first", "second", "first"):
        call_bedrock(bedrock_client(api.url, key=key), "converse", False, system="Take care. " * 600)
    outcomes = [span.attributes["claude_agent.cache.outcome"] for span in spans.chats]
    assert (outcomes[0], outcomes[2]) == ("write", "hit")
    assert api.billed[1]["usage"]["cache_read_input_tokens"] == 0
