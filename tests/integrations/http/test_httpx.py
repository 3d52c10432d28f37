import asyncio
import gc
import gzip
import json
import pickle
import threading
import zlib

import anthropic
import httpx
import httpx2
import pytest

from otel_claude_agent.loopback import streams
from otel_claude_agent.loopback.server import LoopbackServer, Response
from otel_claude_agent.testing import Rejection, Reply, tool_use
from tests.support.clients import ARGUMENTS, CALL_ID, MODEL, Way, http_request
from tests.support.sdk_calls import QUESTION, USAGE, error_of, needs_native_tracing, only, tokens

LONG = "A long answer. " * 20
MESSAGE = {
    "id": "msg_1",
    "model": MODEL,
    "content": [{"type": "text", "text": LONG}],
    "stop_reason": "end_turn",
    "usage": USAGE,
}


@pytest.fixture(params=[httpx, httpx2], ids=["httpx", "httpx2"])
def library(request):
    return request.param


@pytest.fixture
def client(library):
    with library.Client(verify=False) as client:
        yield client


@pytest.fixture
def answering():
    """Gives the URL of a server that has one response for every request."""
    servers = []

    def serve(response):
        servers.append(LoopbackServer(lambda request: response))
        return servers[-1].url

    yield serve
    for server in servers:
        server.close()


def open_stream(client, url, format="messages"):
    path, body = http_request(format, True)
    return client.send(client.build_request("POST", url + path, json=body), stream=True)


@pytest.mark.parametrize("reader", ["iter_raw", "iter_lines", "iter_text", "read"])
def test_each_way_of_reading(api, spans, client, reader):
    api.script(Reply(LONG, usage=USAGE))
    assert list(getattr(open_stream(client, api.url), reader)())
    assert (tokens(only(spans.chats)), error_of(spans.chats[0])) == ((130, 7), None)


@pytest.mark.parametrize("format", ["messages", "converse", "chat"])
@pytest.mark.parametrize("ending", ["close", "drop"])
def test_a_stream_that_is_left(api, spans, client, format, ending):
    api.script(Reply(LONG, usage=USAGE, event_delay=1))
    response = open_stream(client, api.url, format)
    chunks = response.iter_bytes()
    next(chunks)
    assert spans.chats == []
    if ending == "close":
        response.close()
    else:
        del response, chunks
        gc.collect()

    span = only(spans.chats)
    assert (tokens(span), error_of(span)) == ((130 if format == "messages" else None, None), None)
    assert span.attributes["claude_agent.usage.partial"] is True
    assert span.attributes["gen_ai.response.finish_reasons"] == ("interrupted",)


FINAL_USAGE = {
    "input_tokens": 10,
    "cache_read_input_tokens": 120,
    "cache_creation_input_tokens": 0,
    "output_tokens": 7,
}


@pytest.mark.parametrize(
    ("usage", "is_final"),
    [
        (FINAL_USAGE, True),
        ({"input_tokens": 10, "output_tokens": 7}, False),
        (FINAL_USAGE | {"output_tokens": 0}, False),
        (FINAL_USAGE | {"input_tokens": 0, "cache_read_input_tokens": 0}, False),
    ],
)
def test_a_stream_ends_with_its_final_usage_though_nobody_reads_on(spans, client, answering, usage, is_final):
    *earlier, delta, stop = streams.stream_events(MESSAGE)
    events = [*earlier, delta | {"usage": usage}, stop | {"usage": FINAL_USAGE}]
    has_been_checked = threading.Event()

    def pieces():
        yield from map(streams.server_sent_event, events[:-1])
        has_been_checked.wait(30)
        yield streams.server_sent_event(events[-1])

    lines = open_stream(client, answering(Response(pieces(), "text/event-stream"))).iter_lines()
    next(line for line in lines if line.startswith("data:") and "message_delta" in line)
    next(lines)
    has_ended = bool(spans.chats)
    has_been_checked.set()
    list(lines)

    assert has_ended == is_final
    assert (tokens(only(spans.chats)), error_of(spans.chats[0])) == ((130, 7), None)


@pytest.mark.parametrize("pace", [{"delay": 5}, {"event_delay": 5}], ids=["waiting", "reading"])
def test_cancelled(api, spans, library, pace):
    async def main():
        path, body = http_request("messages", True)
        async with (
            library.AsyncClient(verify=False) as client,
            asyncio.timeout(0.3),
            client.stream("POST", api.url + path, json=body) as response,
        ):
            await response.aread()

    api.script(Reply(LONG, **pace))
    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert error_of(only(spans.chats)) == "cancelled"


def test_an_error_whose_body_is_never_read(api, spans, client):
    api.script(Rejection(529, "overloaded_error"))
    open_stream(client, api.url).close()
    assert error_of(only(spans.chats)) == "529"


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_stream(spans, client, answering, encoding, compress):
    packed = compress(b"".join(map(streams.server_sent_event, streams.stream_events(MESSAGE))))
    pieces = [packed[start : start + 20] for start in range(0, len(packed), 20)]
    url = answering(Response(pieces, "text/event-stream", headers={"content-encoding": encoding}))
    assert b"message_stop" in open_stream(client, url).read()
    assert tokens(only(spans.chats)) == (130, 7)


def test_the_response_is_as_usable_as_before(api, spans, client, library):
    api.script("Hi")
    response = open_stream(client, api.url)
    assert isinstance(response.stream, library.SyncByteStream)
    content = response.read()
    assert response.elapsed.total_seconds() > 0
    assert pickle.loads(pickle.dumps(response)).content == content


def test_a_transport_of_the_programs(spans, library):
    transport = library.MockTransport(lambda request: library.Response(200, json=MESSAGE))
    library.Client(transport=transport).post(
        "https://bedrock-mantle.us-east-1.api.aws/v1/messages", json=QUESTION
    )
    span = only(spans.chats)
    assert (tokens(span), span.attributes["gen_ai.provider.name"]) == ((130, 7), "aws.bedrock")


def test_a_client_inside_a_transport_adds_no_second_span(api, spans, client, library):
    api.script("Hi")
    with library.Client(transport=library.MockTransport(client.send)) as outer:
        outer.post(api.url + "/v1/messages", json=QUESTION)
    assert len(spans.chats) == len(api.billed) == 1


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"model": "gpt-5", "messages": [{"role": "user", "content": "claude"}]}),
        ("/v1/chat/completions", {"messages": [], "model": "gpt-5"}),
        ("/v1/chat/completions", {"n": 1, "model": "gpt-5", "metadata": {"model": MODEL}}),
        ("/v1/messages", {"to": "+4712345678", "text": "Ask claude"}),
        ("/v1/messages", ["claude"]),
        ("/v1/messages/count_tokens", QUESTION),
        ("/model/amazon.nova-pro-v1:0/converse", {"messages": []}),
        ("/v1/publishers/anthropic/models/count-tokens:rawPredict", QUESTION),
        ("/orders", QUESTION),
    ],
)
def test_other_models_and_requests_have_no_span(spans, client, answering, path, body):
    assert client.post(answering(Response(b"{}")) + path, json=body).json() == {}
    assert spans.all == []


def test_a_nested_model_field_does_not_hide_the_call(api, spans, client):
    api.script("Hi")
    body = {"messages": QUESTION["messages"], "model": MODEL, "metadata": {"model": "gpt-5"}}
    client.post(api.url + "/v1/chat/completions", json=body)
    assert only(spans.chats).name == f"chat {MODEL}"


def test_a_body_from_an_iterator_is_left_alone(spans, library):
    transport = library.MockTransport(lambda request: library.Response(200, content=request.read()))
    content = iter([json.dumps(QUESTION).encode()])
    assert (
        library.Client(transport=transport).post("http://here/v1/messages", content=content).json()
        == QUESTION
    )
    assert spans.all == []


def test_a_chat_stream_with_no_usage_says_that_its_figures_are_missing(api, spans, client):
    api.script("Hi")
    client.post(api.url + "/v1/chat/completions", json=QUESTION | {"stream": True})
    span = only(spans.chats)
    assert (tokens(span), error_of(span)) == ((None, None), None)
    assert span.attributes["gen_ai.response.finish_reasons"] == ("stop",)
    assert span.attributes["claude_agent.usage.partial"] is True


def test_a_second_try_stays_in_its_loops_trace(api, spans):
    api.script(Reply(tool_use("weather", ARGUMENTS, id=CALL_ID)), Rejection(529, "overloaded_error"), "Hi")
    for with_result in (False, True, True):
        Way("httpx", "chat", False).ask(api.url, with_result=with_result)
    assert list(map(error_of, spans.chats)) == [None, "overloaded_error", None]
    assert (len(spans.tools), len({span.context.trace_id for span in spans.all})) == (1, 1)


def test_an_error_with_the_status_200(spans, client, answering):
    url = answering(Response(b'{"error": {"type": "upstream_error", "message": "No."}}'))
    client.post(url + "/v1/chat/completions", json=QUESTION)
    assert error_of(only(spans.chats)) == "upstream_error"


def test_a_client_that_is_shared_with_the_sdk(api, spans):
    api.script(*["Hi"] * 3)
    shared = anthropic.DefaultHttpxClient()
    api.client(http_client=shared).messages.create(**QUESTION)
    shared.post(api.url + "/v1/messages", json=QUESTION)
    shared.post(api.url + "/v1/chat/completions", json=QUESTION, headers={"x-stainless-lang": "python"})
    assert [span.attributes["gen_ai.response.id"] for span in spans.chats] == [
        each["id"] for each in api.billed
    ]


@needs_native_tracing
def test_an_sdk_client_that_opted_out_is_not_traced_here(api, spans):
    api.script("Hi")
    api.client(open_telemetry=False).messages.create(**QUESTION)
    assert spans.all == []


@pytest.mark.parametrize(
    ("header", "expected"), [("0.0123", 0.0123), ("0", None), ("None", None), ("nan", None)]
)
@pytest.mark.parametrize("through_the_sdk", [False, True])
def test_a_cost_in_a_header(spans, answering, header, expected, through_the_sdk):
    url = answering(Response(json.dumps(MESSAGE).encode(), headers={"x-litellm-response-cost": header}))
    if through_the_sdk:
        anthropic.Anthropic(base_url=url).messages.create(**QUESTION)
    else:
        Way("httpx", "messages", False).ask(url)
    assert only(spans.chats).attributes.get("claude_agent.cost.reported_usd") == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", ["messages", "chat"])
def test_a_cost_in_the_body(api, spans, format, stream):
    api.script(Reply("Hi", usage={"cost": 0.0123}))
    Way("httpx", format, stream).ask(api.url)
    assert only(spans.chats).attributes["claude_agent.cost.reported_usd"] == 0.0123


@pytest.mark.parametrize(
    "layout", [{}, {"indent": 2}, {"sort_keys": True}, {"ensure_ascii": False, "separators": (",", ":")}]
)
def test_a_miss_is_diagnosed_however_the_json_is_laid_out(api, spans, layout):
    api.script(*["Hi"] * 4)
    messages = []
    for day in ("Monday", "Monday", "Monday", "Friday"):
        messages.append({"role": "user", "content": f"Question {len(messages)} about the café"})
        system = [{"type": "text", "text": f"Café rules for {day}.\n" + "Be brief. " * 2000}]
        request = QUESTION | {"system": system, "messages": messages, "cache_control": {"type": "ephemeral"}}
        httpx.post(api.url + "/v1/messages", content=json.dumps(request, **layout))
        messages.append({"role": "assistant", "content": "Hi"})
    outcomes = [span.attributes["claude_agent.cache.outcome"] for span in spans.chats]
    assert outcomes == ["write", "hit", "hit", "miss"]
    last = spans.chats[-1].attributes
    assert (last["claude_agent.cache.cause"], last["claude_agent.cache.offset"]) == ("system_changed", 15)
