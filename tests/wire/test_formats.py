"""The formats themselves, with no client: what gateways really send, any cut of the bytes, and damage."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.loopback import formats, streams
from otel_claude_agent.testing import text, thinking, tool_use
from otel_claude_agent.wire.formats import message_of, request_of
from otel_claude_agent.wire.messages import read_message
from otel_claude_agent.wire.responses import ResponseReader
from otel_claude_agent.wire.routes import CHAT_COMPLETIONS, CONVERSE, MESSAGES, may_call_claude, route_of
from otel_claude_agent.wire.streamed_message import StreamedMessage
from tests.support.clients import MARKER, MODEL, chat_body, converse_body, http_request, messages_body
from tests.support.sdk_calls import USAGE

FORMATS = st.sampled_from(["messages", "invoke", "converse", "chat"])


class Reading:
    def __init__(self, format, content_type, chunks, is_stream=True):
        self.endings = []
        header = {"content-type": content_type}.get
        reader = ResponseReader(StreamedMessage(self, True), format, is_stream, 200, header)
        for chunk in chunks:
            reader.feed(chunk)
        reader.exhausted()
        [(self.message, self.failure)] = self.endings

    def opened(self, message): ...

    def block_ended(self, block): ...

    def stream_ended(self, message, stream, failure, end_ns):
        self.endings.append((message, failure))


def answer_to(format, stream, content):
    """The route's format, and the content type and bytes of the scripted API's answer."""
    path, body = http_request(format, stream)
    usage = {**USAGE, "cache_creation": {}}
    message = {"id": "msg_1", "model": MODEL, "content": content, "stop_reason": "tool_use", "usage": usage}
    response = formats.response_of(route_of(path), body, message, streams.stream_events(message))
    return route_of(path).format, response.content_type, b"".join(response.body) if stream else response.body


def chat_stream(*deltas, finish_reason="tool_calls"):
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": finish_reason}]
    frames = (f"data:{json.dumps({'id': 'gen-1', 'choices': [each]})}\r\n\r\n".encode() for each in choices)
    return Reading(CHAT_COMPLETIONS, "text/event-stream", [b": keep-alive\n\n", *frames])


def call_piece(index, arguments, id=None):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": id, "arguments": arguments}}]}


@pytest.mark.parametrize(("format", "body"), [(CONVERSE, converse_body), (CHAT_COMPLETIONS, chat_body)])
def test_a_request_is_translated_exactly(format, body):
    assert request_of(format, body("Be brief.", True)) == messages_body("Be brief.", True)


def test_a_cache_point_marks_the_block_before_it_wherever_that_is():
    point = {"cachePoint": {"type": "default", "ttl": "1h"}}
    body = {
        "toolConfig": {"tools": [point, {"toolSpec": {"name": "look"}}]},
        "system": [point, {"text": "Rules"}],
        "messages": [{"role": "user", "content": [{"text": "Hi"}, {"cachePoint": {"type": "default"}}]}],
    }
    request = request_of(CONVERSE, body)
    assert request["tools"] == [{"name": "look", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    assert request["system"] == [text("Rules")]
    assert request["messages"][0]["content"] == [text("Hi") | MARKER]


def test_a_turns_results_become_one_message_and_keep_their_marker():
    results = [
        {"role": "tool", "tool_call_id": "a", "content": "1"},
        {"role": "tool", "tool_call_id": "b", "content": [text("2") | MARKER]},
    ]
    [message] = request_of(CHAT_COMPLETIONS, {"messages": results})["messages"]
    assert message["content"] == [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("1")]},
        {"type": "tool_result", "tool_use_id": "b", "content": [text("2")], **MARKER},
    ]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 130}, (130, 0, 0)),
        ({"prompt_tokens": 130, "prompt_tokens_details": {"cached_tokens": 100}}, (30, 100, 0)),
        (
            {"prompt_tokens": 130, "prompt_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 20}},
            (10, 100, 20),
        ),
        (
            {"prompt_tokens": 130, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20},
            (10, 100, 20),
        ),
        (
            {"prompt_tokens": 110, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20},
            (10, 100, 20),
        ),
        (
            {"prompt_tokens": 10, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20},
            (10, 100, 20),
        ),
    ],
)
def test_each_gateways_cache_counts(usage, expected):
    read = read_message(message_of(CHAT_COMPLETIONS, {"usage": usage})).usage
    assert (read.fresh_tokens, read.cache_read_tokens, read.cache_write_tokens) == expected


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, '{"n"', "a"), (1, '{"n"', "b"), (0, ":1}"), (1, ":2}")],
        [(0, '{"n"', "a"), (0, ":1}"), (0, '{"n"', "b"), (0, ":2}")],
        [(None, '{"n":1}', "a"), (None, '{"n":2}', "b")],
        [(0, '{"n"', "a"), (0, ":1}", "a"), (1, '{"n":2}', "b")],
    ],
    ids=["interleaved", "all at index 0", "whole", "id repeated"],
)
def test_parallel_calls_in_a_chat_stream(pieces):
    reading = chat_stream(*(call_piece(*piece) for piece in pieces), finish_reason="stop")
    assert reading.message["content"] == [tool_use("a", {"n": 1}, id="a"), tool_use("b", {"n": 2}, id="b")]
    assert (reading.message["stop_reason"], reading.failure) == ("tool_use", None)


def test_a_chat_stream_with_no_finish_reason():
    chunk = json.dumps({"choices": [{"delta": call_piece(0, "{}", "a")}]})
    reading = Reading(CHAT_COMPLETIONS, "text/event-stream", [f"data: {chunk}\n\ndata: [DONE]".encode()])
    assert (reading.message["stop_reason"], reading.failure) == ("tool_use", None)


@pytest.mark.parametrize(
    "model", ["anthropic/claude-sonnet-4.6", "databricks-claude-opus-4-6", "Claude", "sonnet"]
)
def test_a_gateways_name_for_claude(model):
    route = route_of("/api/v1/chat/completions")
    assert may_call_claude(route, json.dumps({"model": model}).encode())
    assert not may_call_claude(route, json.dumps({"model": "opus-mt", "user": model}).encode())


@given(
    FORMATS, st.booleans(), st.text(min_size=1), st.dictionaries(st.text(), st.text()), st.integers(1, 300)
)
def test_any_cut_of_the_bytes_gives_the_same_message(format, stream, words, arguments, size):
    content = [text(words), tool_use("look", arguments, id="toolu_1")]
    format, content_type, sent = answer_to(format, stream, content)

    reading = Reading(format, content_type, [sent[i : i + size] for i in range(0, len(sent), size)], stream)

    response = read_message(reading.message)
    assert (response.content, response.stop_reason, reading.failure) == (content, "tool_use", None)
    assert (response.usage.input_tokens, response.usage.output_tokens) == (130, 7)


@given(FORMATS, st.booleans(), st.data())
def test_damaged_bytes_end_the_message_once(format, stream, data):
    format, content_type, sent = answer_to(format, stream, [thinking("Hmm"), text("Hi"), tool_use("look")])
    damaged = bytearray(sent)
    for _ in range(3):
        start = data.draw(st.integers(0, len(damaged)))
        damaged[start : start + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=9))
    assert len(Reading(format, content_type, [bytes(damaged)], stream).endings) == 1


def damage(data, value):
    """Replace some part of a JSON value with one of another type."""
    if isinstance(value, (dict, list)) and value and data.draw(st.integers(0, 6)):
        key = data.draw(st.sampled_from(sorted(value) if isinstance(value, dict) else range(len(value))))
        value[key] = damage(data, value[key])
        return value
    return data.draw(st.sampled_from([None, 3, "x", [], [3], {}, {"x": []}, True]))


@given(st.sampled_from(["converse", "chat"]), st.data())
def test_damaged_fields_are_read_without_a_fault(name, data):
    format, _, sent = answer_to(name, False, [thinking("Hmm"), text("Hi"), tool_use("look")])
    request = damage(data, json.loads(json.dumps(http_request(name, False, with_result=True)[1])))
    answer = json.dumps(damage(data, json.loads(sent))).encode()

    assert isinstance(request_of(format, request if isinstance(request, dict) else {})["messages"], list)
    assert read_message(Reading(format, "application/json", [answer], False).message)


def test_a_whole_answer_to_a_request_for_a_stream():
    _, content_type, sent = answer_to("messages", False, [text("Hi")])
    assert Reading(MESSAGES, content_type, [sent]).message["content"] == [text("Hi")]
