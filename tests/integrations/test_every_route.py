"""Whatever the client and the format, a call gives the spans that the `anthropic` SDK's would."""

import gc
import json
import time

import pytest

from otel_claude_agent.core.records import CallRecord
from otel_claude_agent.loopback.server import LoopbackServer, Response
from otel_claude_agent.testing import Rejection, Reply, capture_spans, thinking, tool_use
from tests.support.clients import ARGUMENTS, CALL_ID, RESULT, STREAMS, WAYS
from tests.support.sdk_calls import USAGE, error_of, json_in, only, tokens

LONG = "A long answer. " * 20
RULES = "Answer with care. " * 400
PROVIDERS = {"vertex": "gcp.vertex_ai", "invoke": "aws.bedrock", "converse": "aws.bedrock"}
HOUR_LONG = {"cache_creation": {"ephemeral_1h_input_tokens": 20, "ephemeral_5m_input_tokens": 0}}


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_a_tool_loop(api, content_spans, way):
    asking = Reply(thinking("Hmm"), LONG, tool_use("weather", ARGUMENTS, id=CALL_ID), usage=USAGE | HOUR_LONG)
    api.script(asking, "Sunny.")

    way.ask(api.url)
    way.ask(api.url, with_result=True)

    first, second = content_spans.chats
    tool, found = only(content_spans.tools), first.attributes
    assert (first.name, tokens(first), error_of(first)) == (f"chat {way.model}", (130, 7), None)
    assert found["claude_agent.cost.usd"] == pytest.approx((10 * 3 + 100 * 0.3 + 20 * 6 + 7 * 15) / 1e6)
    assert found["gen_ai.provider.name"] == PROVIDERS.get(way.format, "anthropic")
    assert found["gen_ai.response.finish_reasons"] == ("tool_call",)
    assert found["gen_ai.request.max_tokens"] == 100
    assert found["anthropic.request.id"] == api.billed[0]["id"].replace("msg_", "req_")
    assert ("gen_ai.response.time_to_first_chunk" in found) == way.stream
    assert json_in(first, "gen_ai.system_instructions") == [{"type": "text", "content": "Be brief."}]
    assert json_in(first, "gen_ai.output.messages")[0]["parts"] == [
        {"type": "reasoning", "content": "Hmm"},
        {"type": "text", "content": LONG},
        {"type": "tool_call", "id": CALL_ID, "name": "weather", "arguments": ARGUMENTS},
    ]
    assert json_in(tool, "gen_ai.tool.call.arguments") == ARGUMENTS
    assert RESULT in tool.attributes["gen_ai.tool.call.result"]
    assert second.attributes["gen_ai.response.finish_reasons"] == ("stop",)
    assert len({span.context.trace_id for span in content_spans.all}) == 1


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_the_program_sends_and_gets_the_same_and_no_content_is_exported(api, way, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_800_000_000.0)
    api.script(*[Reply(LONG, fields={"id": "msg_1"})] * 2)

    untraced = way.ask(api.url)
    with capture_spans() as spans:
        assert way.ask(api.url) == untraced

    assert api.requests[0].content == api.requests[1].content
    assert api.requests[0].headers.keys() == api.requests[1].headers.keys()
    exported = json.dumps(dict(only(spans.chats).attributes))
    assert not any(secret in exported for secret in ("brief", "Weather", "long answer", "scripted"))


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_the_cache_is_diagnosed(api, spans, way):
    api.script(*["Hi"] * 4)
    for system in (RULES, RULES, RULES + "It is noon."):
        way.ask(api.url, system=system)
    api.advance(400)
    way.ask(api.url, system=system)

    verdicts = [
        (span.attributes["claude_agent.cache.outcome"], span.attributes.get("claude_agent.cache.cause"))
        for span in spans.chats
    ]
    assert verdicts == [("write", None), ("hit", None), ("miss", "system_changed"), ("miss", "expired")]


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_a_rejection(api, spans, way):
    api.script(Rejection(429, "ThrottlingException", "Too many of: my diary"))
    way.ask_despite_errors(api.url)

    span = only(spans.chats)
    assert (error_of(span), span.attributes["http.response.status_code"]) == ("ThrottlingException", 429)
    assert span.attributes["anthropic.request.id"].startswith("req_")
    assert tokens(span) == (None, None)
    assert "diary" not in span.to_json()


@pytest.mark.parametrize("way", STREAMS, ids=str)
def test_no_connection(spans, way):
    with pytest.raises(Exception, match="onnect") as raised:
        way.ask("http://127.0.0.1:1")
    assert error_of(only(spans.chats)).endswith(raised.type.__name__)


@pytest.mark.parametrize("break_with", [None, "throttlingException"])
@pytest.mark.parametrize("way", STREAMS, ids=str)
def test_a_stream_that_breaks(api, spans, way, break_with):
    api.script(Reply(LONG, usage=USAGE, break_after=4, break_with=break_with))
    way.ask_despite_errors(api.url)

    span = only(spans.chats)
    assert error_of(span) == (break_with or "incomplete_stream")
    assert tokens(span) == (None if way.format in ("converse", "chat") else 130, None)
    assert span.attributes["claude_agent.usage.partial"] is True


def test_a_connection_that_is_cut_fails_the_call_and_leaves_nothing_in_memory(spans):
    def cut(request):
        def chunks():
            yield b"\0"
            raise ConnectionError

        return Response(chunks(), "text/event-stream")

    server = LoopbackServer(cut)
    started_ns = time.time_ns()
    for way in STREAMS:
        way.ask_despite_errors(server.url)
    server.close()
    # The first collection ends what was dropped, and the second frees it.
    gc.collect()
    gc.collect()

    assert len(spans.chats) == len(STREAMS)
    assert all("ProtocolError" in error_of(span) for span in spans.chats)
    assert not [each for each in gc.get_objects() if type(each) is CallRecord and each.start_ns > started_ns]
