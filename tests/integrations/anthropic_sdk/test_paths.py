"""Every way to call a model gives exactly one span with the billed tokens."""

import asyncio

import anthropic
import pytest
from opentelemetry import context

import otel_claude_agent as oca
from otel_claude_agent.testing import Reply, capture_spans
from tests.support.sdk_calls import (
    MODEL,
    QUESTION,
    USAGE,
    error_of,
    inside,
    json_in,
    needs_current_sdk,
    only,
    settled,
    tokens,
)


async def drained(items):
    items = await settled(items)
    return [item async for item in items] if hasattr(items, "__aiter__") else list(items)


async def raw(messages, use, **options):
    return await use((await settled(messages.with_raw_response.create(**QUESTION, **options))).parse())


def streaming(messages, use, **options):
    return inside(messages.with_streaming_response.create(**QUESTION, **options), use)


PATHS = {
    "create": lambda m: settled(m.create(**QUESTION)),
    "create stream": lambda m: drained(m.create(**QUESTION, stream=True)),
    "parse": lambda m: settled(m.parse(**QUESTION)),
    "helper events": lambda m: inside(m.stream(**QUESTION), drained),
    "helper text": lambda m: inside(m.stream(**QUESTION), lambda s: drained(s.text_stream)),
    "helper final": lambda m: inside(m.stream(**QUESTION), lambda s: s.get_final_message()),
    "raw": lambda m: raw(m, settled),
    "raw unparsed": lambda m: settled(m.with_raw_response.create(**QUESTION)),
    "raw stream": lambda m: raw(m, drained, stream=True),
    "streaming parse": lambda m: streaming(m, lambda r: r.parse()),
    "streaming bytes": lambda m: streaming(m, lambda r: drained(r.iter_bytes(7))),
    "streaming events": lambda m: streaming(m, lambda r: drained(r.parse()), stream=True),
    "streaming lines": lambda m: streaming(m, lambda r: drained(r.iter_lines()), stream=True),
    "streaming event bytes": lambda m: streaming(m, lambda r: drained(r.iter_bytes(7)), stream=True),
}


def assert_billed_once(api, spans):
    span = only(spans.all)
    message = only(api.billed)
    assert (span.name, tokens(span), error_of(span)) == (f"chat {MODEL}", (130, 7), None)
    assert span.attributes["gen_ai.response.id"] == message["id"]
    assert span.attributes["anthropic.request.id"] == message["id"].replace("msg_", "req_")
    assert span.attributes["gen_ai.response.finish_reasons"] == ("stop",)
    assert span.attributes["claude_agent.cache.outcome"] == "hit"
    return span


@pytest.mark.parametrize("beta", [False, True], ids=["stable", "beta"])
@pytest.mark.parametrize("flavour", ["client", "async_client"])
@pytest.mark.parametrize("path", PATHS)
def test_path(api, content_spans, path, flavour, beta):
    if path == "parse" and not beta and not hasattr(anthropic.resources.Messages, "parse"):
        pytest.skip("this anthropic has it only in beta")
    api.script(Reply("An answer of more than one delta.", usage=USAGE))

    async def call(client):
        await PATHS[path](client.beta.messages if beta else client.messages)
        assert context.get_current() == {}

    asyncio.run(inside(getattr(api, flavour)(), call))

    span = assert_billed_once(api, content_spans)
    assert json_in(span, "gen_ai.output.messages")[0]["parts"] == [
        {"type": "text", "content": "An answer of more than one delta."}
    ]


CLOUDS = {
    "Bedrock": ("aws.bedrock", {"aws_region": "us-east-1", "aws_access_key": "a", "aws_secret_key": "b"}),
    "BedrockMantle": (
        "aws.bedrock",
        {"aws_region": "us-east-1", "aws_access_key": "a", "aws_secret_key": "b"},
    ),
    "Vertex": ("gcp.vertex_ai", {"region": "global", "project_id": "p", "access_token": "t"}),
    "Foundry": ("azure.ai.inference", {"api_key": "k"}),
    "AWS": ("anthropic", {"api_key": "k", "aws_region": "us-east-1", "workspace_id": "w"}),
    "GoogleCloud": ("anthropic", {"project": "p", "workspace_id": "w", "token_provider": lambda: "t"}),
}


@pytest.mark.parametrize("path", ["create", "create stream", "raw stream"])
@pytest.mark.parametrize("flavour", ["", "Async"])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_cloud_client(api, spans, cloud, flavour, path):
    kind = getattr(anthropic, f"{flavour}Anthropic{cloud}", None) or pytest.skip("not in this anthropic")
    provider, options = CLOUDS[cloud]
    api.script(Reply("Hi", usage=USAGE))

    asyncio.run(inside(kind(base_url=api.url, **options), lambda client: PATHS[path](client.beta.messages)))

    span = assert_billed_once(api, spans)
    assert span.attributes["gen_ai.provider.name"] == provider
    assert span.attributes["claude_agent.cost.usd"] > 0
    assert "traceparent" not in api.requests[0].headers.get("authorization", "")


@needs_current_sdk
@pytest.mark.parametrize("method", ["send", "parse", "stream"])
def test_thread(api, spans, method):
    api.script(Reply("Hi", usage=USAGE))
    thread = api.client().beta.messages.thread(**QUESTION)

    if method == "stream":
        with thread.stream() as stream:
            stream.until_done()
    else:
        getattr(thread, method)()

    assert_billed_once(api, spans)


@pytest.mark.parametrize("method", ["invoke", "stream"])
def test_langchain(api, spans, method):
    chat = pytest.importorskip("langchain_anthropic").ChatAnthropic(model=MODEL, base_url=api.url)
    api.script(Reply("Hi", usage=USAGE))

    list(getattr(chat, method)("Hello"))

    assert_billed_once(api, spans)


def test_client_made_before_instrumenting_and_used_after_uninstrumenting(api):
    client = api.client()
    api.script(Reply("Hi", usage=USAGE))
    with capture_spans() as spans:
        client.messages.create(**QUESTION)
        oca.instrument()
    assert_billed_once(api, spans)

    api.script("Again")
    client.messages.create(**QUESTION)
    assert len(spans.all) == 1
    assert not hasattr(anthropic.Stream.close, "__wrapped__")


def test_trio(api, spans):
    import trio

    api.script(Reply("Hi", usage=USAGE))
    trio.run(inside, api.async_client(), lambda client: PATHS["helper text"](client.messages))
    assert_billed_once(api, spans)


def test_the_program_sees_the_same_objects_and_sends_the_same_request(api):
    def observe():
        api.script(*[Reply("Hi", fields={"id": "msg_1"})] * 2)
        client = api.client()
        messages, tools = (
            iter(QUESTION["messages"]),
            iter([{"name": "t", "input_schema": {"type": "object"}}]),
        )
        stream = client.messages.create(**{**QUESTION, "messages": messages}, tools=tools, stream=True)
        with client.messages.stream(**QUESTION) as helper:
            seen = type(stream), list(stream), type(helper), helper.get_final_message()
        return seen, [request.body for request in api.requests[-2:]]

    untraced = observe()
    with capture_spans(capture_content=True) as spans:
        assert observe() == untraced
    assert spans.chats[0].attributes["claude_agent.request.tools"] == 1
    assert json_in(spans.chats[0], "gen_ai.input.messages")[0]["parts"][0]["content"] == "Hello"
