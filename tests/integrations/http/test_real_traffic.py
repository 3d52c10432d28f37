"""Real recordings give the same span through httpx and botocore as through the SDK, on mock transports."""

import contextlib
import io
import json

import anthropic
import httpx
import pytest
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from otel_claude_agent.testing import capture_spans
from tests.integrations.test_recorded_calls import (
    body_of,
    calls,  # noqa: F401
    is_stream,
    pytestmark,  # noqa: F401
    replay,
    requested_model,
)
from tests.support.clients import bedrock_client

COMPARED = (
    "gen_ai.usage.",
    "anthropic.usage.",
    "claude_agent.cost.",
    "claude_agent.usage.",
    "gen_ai.provider.",
)
ALSO_COMPARED = (
    "error.type",
    "gen_ai.response.id",
    "gen_ai.response.model",
    "gen_ai.response.finish_reasons",
)


def headers_of(call):
    headers = {"content-type": call["content_type"]}
    return {name: value for name, value in headers.items() if value}


def through_httpx(call):
    content = body_of(call)
    pieces = (content[start : start + 997] for start in range(0, len(content), 997))
    response = httpx.Response(call["status"], headers=headers_of(call), content=pieces)
    client = httpx.Client(transport=httpx.MockTransport(lambda request: response), trust_env=False)
    url, betas = f"https://{call['host']}{call['request_path']}", {"anthropic-beta": call["betas"] or ""}
    with client.stream("POST", url, json=call["body"], headers=betas) as streamed:
        streamed.read()


def through_botocore(call):
    raw = HTTPResponse(io.BytesIO(body_of(call)), preload_content=False)
    response = AWSResponse("", call["status"], headers_of(call), raw)
    client = bedrock_client("http://127.0.0.1:1")
    client.meta.events.register("before-send", lambda **_: response)
    invoke = client.invoke_model_with_response_stream if is_stream(call) else client.invoke_model
    list(invoke(modelId=requested_model(call), body=json.dumps(call["body"]))["body"])


def through_the_sdk(call):
    # A rejection raises, and its span is compared like any other.
    with contextlib.suppress(anthropic.APIStatusError):
        replay(call)


def figures(send, call):
    with capture_spans() as spans:
        send(call)
    [span] = spans.chats
    return {
        name: value for name, value in span.attributes.items() if name.startswith(COMPARED + ALSO_COMPARED)
    }


@pytest.mark.parametrize(
    ("send", "host", "step"), [(through_httpx, "", 10), (through_botocore, "bedrock", 2)]
)
def test_the_same_figures(calls, send, host, step):  # noqa: F811
    chosen = [call for call in calls if host in call["host"] and "claude" in requested_model(call)][::step]
    assert len(chosen) > 20
    for call in chosen:
        assert figures(send, call) == figures(through_the_sdk, call), call["path"]
