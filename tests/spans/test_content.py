import json

import anthropic
import jsonschema
import pytest

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Rejection, Reply, capture_spans, text, thinking, tool_use
from tests.support.recorded import SHARED
from tests.support.sdk_calls import QUESTION, json_in, only

SCHEMAS = SHARED / "semconv-schemas"
KEY = "sk-ant-api03-" + "x1" * 20
VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "PIXELS"}}
REQUEST = {
    **QUESTION,
    "system": [{"type": "text", "text": f"Use {KEY}", "cache_control": {"type": "ephemeral"}}],
    "tools": [{"name": "log_in", "input_schema": {}}, {"type": "web_search_20250305", "name": "web_search"}],
    "messages": [
        {
            "role": "user",
            "content": [
                text("Look"),
                IMAGE,
                {"type": "document", "source": {"type": "url", "url": "https://x/a"}},
            ],
        },
        {
            "role": "assistant",
            "content": [thinking("Hmm"), tool_use("log_in", {"password": "hunter2"}, id="t0")],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "t0", "content": [text("ok"), IMAGE]}],
        },
    ],
    "extra_body": {"mcp_servers": [{"authorization_token": "MCP-TOKEN"}]},
    "extra_headers": {"x-private": "HEADER"},
}
ANSWER = Reply(
    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "q"}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "s1",
        "content": [{"url": "u", "encrypted_content": "OPAQUE"}],
    },
    f"The key is {KEY}",
)


def plain(attributes):
    """With the content, which has to be JSON text, decoded."""
    return {name: json.loads(value) if name in names.CONTENT else value for name, value in attributes.items()}


def ask(api, stream=False, **request):
    api.script(ANSWER)
    list(api.client().messages.create(**{**REQUEST, **request}, stream=stream))


@pytest.mark.parametrize("stream", [False, True])
def test_the_structured_form(api, content_spans, stream):
    ask(api, stream)

    attributes = plain(dict(only(content_spans.all).attributes))
    assert attributes["gen_ai.system_instructions"] == [{"type": "text", "content": "Use ***"}]
    assert attributes["gen_ai.tool.definitions"] == [
        {"type": "function", "name": "log_in"},
        {"type": "anthropic.web_search_20250305", "name": "web_search"},
    ]
    user, assistant, tool = attributes["gen_ai.input.messages"]
    assert user["parts"][1:] == [
        {"type": "blob", "modality": "image", "mime_type": "image/png"},
        {"type": "uri", "modality": "document", "uri": "https://x/a"},
    ]
    assert assistant["parts"] == [
        {"type": "reasoning", "content": "Hmm"},
        {"type": "tool_call", "id": "t0", "name": "log_in", "arguments": {"password": "***"}},
    ]
    assert (tool["role"], tool["parts"][0]["type"]) == ("tool", "tool_call_response")
    call, response, answer = attributes["gen_ai.output.messages"][0]["parts"]
    assert call["server_tool_call"] == {"type": "server_tool_use", "input": {"query": "q"}}
    assert response["server_tool_call_response"]["content"] == [{"url": "u"}]
    assert answer == {"type": "text", "content": "The key is ***"}
    for private in (KEY, "hunter2", "PIXELS", "OPAQUE", "MCP-TOKEN", "HEADER", "scripted-key"):
        assert private not in json.dumps(attributes)


@pytest.mark.skipif(not SCHEMAS.is_dir(), reason="the conventions' JSON schemas are not beside the checkout")
@pytest.mark.parametrize(
    "name", ["input.messages", "output.messages", "system_instructions", "tool.definitions"]
)
def test_valid_against_the_conventions(api, content_spans, name):
    ask(api)
    schema = json.loads((SCHEMAS / f"gen-ai-{name.replace('.', '-').replace('_', '-')}.json").read_text())
    jsonschema.validate(json.loads(only(content_spans.all).attributes[f"gen_ai.{name}"]), schema)


def test_nothing_by_default(api, spans):
    ask(api)
    assert not any(word in only(spans.all).to_json() for word in ("Look", "Use ", "The key", "hunter2"))


@pytest.mark.parametrize(("value", "captured"), [("span_only", True), ("EVENT_ONLY", False), ("true", False)])
def test_the_standard_variable(api, monkeypatch, caplog, value, captured):
    monkeypatch.setenv(VARIABLE, value)
    with capture_spans() as spans:
        ask(api)
    assert ("gen_ai.input.messages" in only(spans.all).attributes) is captured
    assert (VARIABLE in caplog.text) is (value == "true")


def test_error_text_is_masked(api, content_spans):
    api.script(Rejection(401, "authentication_error", f"Bad key {KEY}"))
    with pytest.raises(anthropic.AuthenticationError):
        api.client().messages.create(**QUESTION)
    assert "Bad key ***" in only(content_spans.all).status.description


def test_past_the_budget_the_newest_messages_stay(api, content_spans):
    ask(api, messages=[{"role": "user", "content": f"{number} " + "word " * 60_000} for number in range(9)])

    attributes = only(content_spans.all).attributes
    texts = [message["parts"][0]["content"] for message in json.loads(attributes["gen_ai.input.messages"])]
    assert [(each[0], len(each), each[-1]) for each in texts] == [(digit, 250_001, "…") for digit in "678"]
    assert attributes["claude_agent.content.truncated"] is True


def test_a_message_that_is_edited_in_place_is_converted_again(api, content_spans):
    call = tool_use("search", {"terms": ["old"]})
    messages = [{"role": "assistant", "content": [call]}]
    ask(api, messages=messages)
    call["input"]["terms"][0] = "new"
    ask(api, messages=messages)

    sent = [json_in(span, "gen_ai.input.messages")[0]["parts"][0]["arguments"] for span in content_spans.all]
    assert sent == [{"terms": ["old"]}, {"terms": ["new"]}]


def test_the_messages_of_a_thread_are_masked_too(api, content_spans):
    messages = [{"role": "user", "content": f"Use {KEY}"}]
    ask(api, messages=messages, extra_body={"thread": {"type": "create"}})
    sent = json_in(only(content_spans.all), "gen_ai.input.messages")
    assert sent == [{"role": "user", "parts": [{"type": "text", "content": "Use ***"}]}]


@pytest.mark.parametrize(("redact", "expected"), [(str.upper, "HELLO"), (int, "***")])
def test_the_programs_own_redaction(api, redact, expected):
    with capture_spans(capture_content=True, redact=redact) as spans:
        ask(api, **QUESTION)
    assert json_in(only(spans.all), "gen_ai.input.messages")[0]["parts"][0]["content"] == expected
