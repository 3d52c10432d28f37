"""`--auto-cache` on real clients."""

import copy
import json

import anthropic
import httpx
import pytest

import otel_claude_agent as oca
from otel_claude_agent.core import guard
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Rejection, Reply, capture_spans, tool_use
from tests.support.clients import MODEL, ON_BEDROCK, bedrock_client
from tests.support.sdk_calls import needs_current_sdk

HANDBOOK = "Orders ship within two days. " * 800


def body(turns):
    said = [
        {"role": role, "content": f"{role} {turn}"} for turn in range(turns) for role in ("user", "assistant")
    ]
    return {"max_tokens": 50, "system": HANDBOOK, "messages": said[:-1]}


def converse_body(turns):
    said = [
        {"role": each["role"], "content": [{"text": each["content"]}]} for each in body(turns)["messages"]
    ]
    return {"system": [{"text": HANDBOOK}], "messages": said}


def sdk(api):
    client = api.client()
    return lambda turns: client.messages.create(model=MODEL, **body(turns))


def sdk_stream(api):
    client = api.client()
    return lambda turns: list(client.messages.create(model=MODEL, stream=True, **body(turns)))


def sdk_on_bedrock(api):
    keys = {"aws_access_key": "scripted-id", "aws_secret_key": "scripted-secret", "aws_region": "us-east-1"}
    client = anthropic.AnthropicBedrock(base_url=api.url, **keys)
    return lambda turns: client.messages.create(model=ON_BEDROCK, **body(turns))


def sdk_on_vertex(api):
    client = anthropic.AnthropicVertex(
        base_url=api.url, region="global", project_id="p", access_token="scripted"
    )
    return lambda turns: client.messages.create(model=MODEL, **body(turns))


def converse(api):
    client = bedrock_client(api.url)
    return lambda turns: client.converse(modelId=ON_BEDROCK, **converse_body(turns))


def invoke(api):
    client = bedrock_client(api.url)
    return lambda turns: client.invoke_model(modelId=ON_BEDROCK, body=json.dumps(body(turns)))["body"].read()


def plain_http(api):
    def ask(turns):
        with httpx.Client(verify=False) as client:
            client.post(f"{api.url}/v1/messages", json={"model": MODEL, **body(turns)}).raise_for_status()

    return ask


def share_of_bill(api):
    usages = [message["usage"] for message in api.billed]
    counts = [
        (u["input_tokens"], u["cache_creation_input_tokens"], u["cache_read_input_tokens"]) for u in usages
    ]
    return sum(fresh + 1.25 * written + 0.1 * read for fresh, written, read in counts) / sum(map(sum, counts))


@pytest.fixture(autouse=True)
def answers(api):
    api.responder = lambda request: "Yes."


@pytest.mark.parametrize(
    "route", [sdk, sdk_stream, sdk_on_bedrock, sdk_on_vertex, converse, invoke, plain_http]
)
def test_a_chat_costs_three_tenths_and_its_spans_say_what_was_saved(api, route):
    with oca.instrument(auto_cache=True), capture_spans() as spans:
        ask = route(api)
        for turns in range(1, 21):
            ask(turns)

    assert share_of_bill(api) <= 0.3
    chats = [span.attributes for span in spans.chats]
    assert chats[-1][names.AUTO_CACHE_BREAKPOINTS][0] == "system[0]"
    assert names.AUTO_CACHE_BREAKPOINTS not in chats[0]
    unchanged_usd = sum(each["gen_ai.usage.input_tokens"] for each in chats) * 3e-6
    saved_usd = sum(each[names.AUTO_CACHE_SAVED] for each in chats)
    assert saved_usd == pytest.approx(unchanged_usd * (1 - share_of_bill(api)))


@needs_current_sdk
def test_the_tool_runner_on_a_thread_that_the_server_holds(api):
    @anthropic.beta_tool
    def read_page() -> str:
        """Read on."""
        return f"{len(api.requests)} {HANDBOOK[:2000]}"

    api.responder = lambda request: Reply(tool_use("read_page")) if len(api.requests) < 20 else "Done."
    with oca.instrument(auto_cache=True):
        api.client().beta.messages.tool_runner(model=MODEL, tools=[read_page], **body(1)).until_done()
    assert (len(api.billed), len(api.requests[-1].body["messages"])) == (20, 1)
    assert share_of_bill(api) <= 0.3


def test_the_programs_objects_stay_as_they_are_and_it_is_off_unless_asked_for(api):
    request = {**body(2), "system": [{"type": "text", "text": HANDBOOK}]}
    before, client = copy.deepcopy(request), api.client()
    for is_on in (False, True, False):
        with oca.instrument(auto_cache=is_on):
            for _ in range(5):
                client.messages.create(model=MODEL, **request)
        assert (b"cache_control" in api.requests[-1].content) is is_on
    assert request == before


@pytest.mark.parametrize("route", [sdk, converse, plain_http])
def test_an_endpoint_that_refuses_breakpoints_is_left_alone(api, route):
    api.responder = lambda request: Rejection() if "cache_control" in json.dumps(request.prompt) else "Yes."
    with oca.instrument(auto_cache=True), capture_spans() as spans:
        ask = route(api)
        for turns in range(1, 9):
            ask(turns)
    assert (len(api.requests), len(api.billed), len(spans.chats)) == (9, 8, 8)
    assert len([warning for warning in guard._warnings if "leaves that endpoint alone" in warning]) == 1


def test_a_request_that_is_invalid_anyway_does_not_turn_it_off(api):
    with oca.instrument(auto_cache=True):
        ask = sdk(api)
        for turns in range(1, 5):
            ask(turns)
        api.script(Rejection(), Rejection())
        with pytest.raises(anthropic.BadRequestError):
            ask(5)
        ask(5)
    assert api.billed[-1]["usage"]["cache_read_input_tokens"] > 5000


def test_an_old_model_on_bedrock_gets_no_breakpoint(api):
    with oca.instrument(auto_cache=True):
        for turns in range(1, 9):
            bedrock_client(api.url).converse(
                modelId="anthropic.claude-3-haiku-20240307-v1:0", **converse_body(turns)
            )
    assert len(api.requests) == len(api.billed) == 8
