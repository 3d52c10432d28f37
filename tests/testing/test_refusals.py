import pytest

from otel_claude_agent.testing import text, thinking
from otel_claude_agent.testing.refusals import why_refused
from otel_claude_agent.wire.formats import request_of
from otel_claude_agent.wire.routes import route_of

SHORT = {"cache_control": {"type": "ephemeral"}}
LONG = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
POINT = {"cachePoint": {"type": "default"}}
API, INVOKE = "/v1/messages", "/model/anthropic.claude-sonnet-4-6/invoke"
CONVERSE = "/model/anthropic.claude-sonnet-4-6/converse"


def said(*blocks, **message):
    return {"messages": [{"role": "user", "content": list(blocks), **message}]}


def reason(path, body):
    route = route_of(path)
    return why_refused(request_of(route.format, body), route)


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (API, said(*[text("a") | SHORT] * 4, text("b")) | SHORT, "At most 4"),
        (API, said(text("a") | SHORT, text("b") | LONG), "must not follow"),
        (API, said(text("a") | SHORT, text("b")) | LONG, "must not follow"),
        (API, said(text("a") | LONG) | SHORT, "another ttl"),
        (INVOKE, said(text("a")) | SHORT, "Extra inputs"),
        (API, said(text("") | SHORT), "this text block"),
        (API, said(thinking("Hm") | SHORT), "this thinking block"),
        (API, said(text("a") | {"citations": [SHORT]}), "citation"),
        (API, {"tools": [{"name": "a", "defer_loading": True} | SHORT]}, "deferred"),
        (API, {"tools": [{"default_config": {"defer_loading": True}} | SHORT]}, "deferred"),
        (API, {"tools": [{"configs": {"a": SHORT}}]}, "configs"),
        (API, said(text("a") | SHORT, role="system", clear_at="next_user_message"), "cleared"),
        (CONVERSE, said({"reasoningContent": {"reasoningText": {"text": "Hm"}}}, POINT), "thinking block"),
        (CONVERSE, said({"toolResult": {"content": [{"text": "a"}, POINT]}}), "toolResult"),
        ("/model/anthropic.claude-3-haiku-20240307-v1:0/invoke", said(text("a") | SHORT), "unsupported"),
        (API, {"max_tokens": 0, "stream": True}, "streaming"),
        (API, {"max_tokens": 0, "tool_choice": {"type": "any"}}, "forced tool"),
    ],
)
def test_what_the_api_refuses(path, body, words):
    assert words in reason(path, body)


@pytest.mark.parametrize(
    "body", [said(text("a") | LONG, text("b") | SHORT) | SHORT, said(text("a"), thinking("Hm")) | SHORT]
)
def test_what_it_allows(body):
    assert reason(API, {**body, "max_tokens": 0}) is None
