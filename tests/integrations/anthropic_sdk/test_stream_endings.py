import asyncio
import gc
import json
import time

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace

from otel_claude_agent.loopback import streams
from otel_claude_agent.loopback.server import LoopbackServer, Response
from otel_claude_agent.testing import Reply, capture_spans, text, thinking, tool_use
from tests.support.sdk_calls import MODEL, QUESTION, USAGE, error_of, json_in, only, tokens

LONG = "A long answer. " * 20


def assert_left_early(spans):
    span = only(spans.all)
    assert (tokens(span), error_of(span)) == ((130, None), None)
    assert span.attributes["claude_agent.usage.partial"] is True
    assert span.attributes["gen_ai.response.finish_reasons"] == ("interrupted",)


def test_closed(api, spans):
    api.script(Reply(LONG, usage=USAGE))
    stream = api.client().messages.create(**QUESTION, stream=True)
    next(stream)
    assert spans.all == []
    assert trace.get_current_span() is trace.INVALID_SPAN
    stream.close()
    stream.close()
    assert_left_early(spans)


def test_break_out_of_the_helper(api, content_spans):
    api.script(Reply(LONG, usage=USAGE))
    with api.client().messages.stream(**QUESTION) as stream:
        first = next(iter(stream.text_stream))
    assert_left_early(content_spans)
    assert json_in(content_spans.all[0], "gen_ai.output.messages")[0]["parts"][0]["content"] == first


def test_break_out_of_the_async_helper(api, spans):
    async def main():
        async with api.async_client() as client, client.messages.stream(**QUESTION) as stream:
            async for _ in stream.text_stream:
                break
        assert_left_early(spans)

    api.script(Reply(LONG, usage=USAGE))
    asyncio.run(main())


def test_dropped(api, spans):
    api.script(Reply(LONG, usage=USAGE))
    stream = api.client().messages.create(**QUESTION, stream=True)
    next(stream)
    del stream
    gc.collect()
    assert_left_early(spans)


@pytest.mark.parametrize("raw", [False, True])
def test_dropped_unread(api, spans, raw):
    api.script(LONG)
    messages = api.client().messages
    (messages.with_raw_response if raw else messages).create(**QUESTION, stream=True)
    gc.collect()
    assert (tokens(only(spans.all)), error_of(spans.all[0])) == ((None, None), None)


def test_a_streaming_response_closed_unread(api, spans):
    api.script(LONG)
    with api.client().messages.with_streaming_response.create(**QUESTION) as response:
        assert response.status_code == 200
    assert error_of(only(spans.all)) is None


def test_the_span_ends_at_message_stop(api, spans):
    api.script(Reply("Hi", usage=USAGE))
    for event in api.client().messages.create(**QUESTION, stream=True):
        assert bool(spans.all) == (event.type == "message_stop")


def test_an_error_event(api, spans):
    api.script(Reply(LONG, usage=USAGE, break_after=4, break_with="overloaded_error"))
    with pytest.raises(anthropic.APIStatusError):
        list(api.client().messages.create(**QUESTION, stream=True))
    assert (tokens(only(spans.all)), error_of(spans.all[0])) == ((130, None), "overloaded_error")
    assert "http.response.status_code" not in spans.all[0].attributes


@pytest.mark.parametrize(("break_with", "error"), [(None, "incomplete_stream"), ("api_error", "api_error")])
def test_a_broken_stream_read_as_lines(api, spans, break_with, error):
    api.script(Reply(LONG, break_after=4, break_with=break_with))
    with api.client().messages.with_streaming_response.create(**QUESTION, stream=True) as response:
        list(response.iter_lines())
    assert error_of(only(spans.all)) == error


def test_cut_short(api, spans):
    api.script(Reply(LONG, break_after=4))
    assert len(list(api.client().messages.create(**QUESTION, stream=True))) == 4
    assert error_of(only(spans.all)) == "incomplete_stream"
    assert spans.all[0].attributes["gen_ai.response.finish_reasons"] == ("error",)


@pytest.mark.parametrize("pace", [{"delay": 5}, {"event_delay": 5}], ids=["waiting", "reading"])
def test_cancelled(api, spans, pace):
    async def main():
        async with api.async_client() as client, asyncio.timeout(0.5):
            async for _ in await client.messages.create(**QUESTION, stream=True):
                pass

    api.script(Reply(LONG, **pace))
    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert error_of(only(spans.all)) == "cancelled"


def test_the_first_chunk_is_the_first_output(api, spans):
    api.script(Reply("Hi"), Reply())
    seen = {}
    for event in api.client().messages.create(**QUESTION, stream=True):
        seen[event.type] = time.time_ns()
    list(api.client().messages.create(**QUESTION, stream=True))

    with_output, without = spans.all
    first_chunk = with_output.start_time + with_output.attributes["gen_ai.response.time_to_first_chunk"] * 1e9
    assert seen["content_block_start"] - 1000 <= first_chunk <= seen["content_block_delta"] + 1000
    assert "gen_ai.response.time_to_first_chunk" not in without.attributes
    assert without.attributes["gen_ai.response.finish_reasons"] == ("stop",)


def test_a_call_made_while_a_stream_is_open_is_not_its_child(api, spans):
    api.script(LONG, "Hi")
    client = api.client()
    with client.messages.stream(**QUESTION) as stream:
        next(stream)
        client.messages.create(**QUESTION)
    assert [span.parent for span in spans.all] == [None, None]


def valid_events():
    content = [thinking("Hmm"), text(LONG[:40]), tool_use("look", {"for": "a thing"})]
    message = {"id": "msg_1", "model": MODEL, "content": content, "stop_reason": "tool_use", "usage": USAGE}
    return list(streams.stream_events(message))


@pytest.fixture
def replay():
    """Plays any events to the real SDK, and gives what the program saw."""
    frames = []
    server = LoopbackServer(lambda request: Response(b"".join(frames), "text/event-stream"))
    client = anthropic.Anthropic(base_url=server.url)

    def play(events, names):
        frames[:] = [
            f"event: {name}\ndata: {json.dumps(event)}\n\n".encode()
            for name, event in zip(names, events, strict=True)
        ]
        try:
            return repr(list(client.messages.create(**QUESTION, stream=True)))
        except Exception as error:
            return type(error)

    yield play
    server.close()


def test_later_usage_replaces_earlier_and_a_missing_field_keeps_its_value(replay, spans):
    events = valid_events()
    events[-2]["usage"] = {"input_tokens": 50, "cache_read_input_tokens": None, "output_tokens": 9}
    replay(events, [event["type"] for event in events])
    assert tokens(only(spans.all)) == (170, 9)


def test_unknown_types_and_broken_tool_input_pass_through(replay, content_spans):
    events = valid_events()
    events[-4]["delta"]["partial_json"] = "oops"
    events[-2:-2] = [
        {"type": "content_block_start", "index": 3, "content_block": {"type": "hologram", "depth": 2}},
        {"type": "content_block_delta", "index": 3, "delta": {"type": "hologram_delta"}},
        {"type": "content_block_stop", "index": 3},
    ]
    assert "hologram_delta" in replay(events, [event["type"] for event in events])
    parts = json_in(only(content_spans.all), "gen_ai.output.messages")[0]["parts"]
    assert parts[2]["arguments"].endswith("oops")
    assert parts[3] == {"type": "anthropic.hologram", "depth": 2}


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=5)
    | st.sampled_from(["tool_use", "text_delta"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "id", "text"]), inner)
    ),
    max_leaves=4,
)


def test_damaged_events_change_nothing_for_the_program(replay):
    valid = valid_events()

    @given(st.data(), st.booleans())
    def check(data, content):
        events = json.loads(json.dumps(valid))
        order = data.draw(
            st.just(range(len(events))) | st.lists(st.integers(0, len(events) - 1), max_size=20)
        )
        for _ in range(data.draw(st.integers(1, 4))):
            holder, key = events, data.draw(st.integers(0, len(events) - 1))
            while isinstance(holder[key], dict) and holder[key] and data.draw(st.integers(0, 3)):
                holder, key = holder[key], data.draw(st.sampled_from(sorted(holder[key])))
            holder[key] = data.draw(JUNK)
        played = [events[index] for index in order], [valid[index]["type"] for index in order]
        untraced = replay(*played)
        with capture_spans(capture_content=content) as spans:
            assert replay(*played) == untraced
        assert len(spans.all) == 1

    check()


def test_a_page_of_text_in_place_of_a_message(spans):
    server = LoopbackServer(lambda request: Response(b"Please log in", "text/html"))
    answer = anthropic.Anthropic(base_url=server.url).messages.create(**QUESTION)
    server.close()
    assert (answer, tokens(only(spans.all))) == ("Please log in", (None, None))
