"""We follow a stream however it is read, and neither the program nor another library may notice."""

import asyncio
import contextlib
import gc
import inspect
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from otel_claude_agent.testing import Reply, capture_spans, text, thinking, tool_use
from tests.support.sdk_calls import QUESTION, USAGE, error_of, json_in, needs_native_tracing, only, tokens

WORDS = "One word after another. " * 4
REPLY = Reply(
    thinking(WORDS), text(WORDS), text(WORDS.upper()), tool_use("look", {"for": WORDS}), usage=USAGE
)
SAID = [WORDS, WORDS, WORDS.upper(), WORDS]
TURNS = st.lists(
    st.tuples(st.sampled_from(["next", "new loop", "first loop"]), st.integers(1, 9)), max_size=8
)


def said_in(span):
    parts = json_in(span, "gen_ai.output.messages")[0]["parts"]
    return [part.get("content") or part["arguments"]["for"] for part in parts]


def read_in_turns(api, turns):
    stream = api.client().messages.create(**QUESTION, stream=True)
    first, events = iter(stream), []
    for way, count in turns:
        if way == "new loop":
            with contextlib.closing(iter(stream)) as loop:
                events += itertools.islice(loop, count)
        else:
            events += [next(stream if way == "next" else first, None) for _ in range(count)]
    return [*events, *stream]


async def read_in_turns_async(api, turns):
    async with api.async_client() as client:
        stream = await client.messages.create(**QUESTION, stream=True)
        first, events = aiter(stream), []
        for way, count in turns:
            async with contextlib.aclosing(aiter(stream)) as loop:
                source = {"next": stream, "new loop": loop, "first loop": first}[way]
                events += [await anext(source, None) for _ in range(count)]
        return events + [event async for event in stream]


@pytest.mark.parametrize("read", [read_in_turns, lambda *args: asyncio.run(read_in_turns_async(*args))])
def test_a_stream_may_be_left_and_taken_up_in_any_way(api, read):
    @settings(max_examples=20)
    @given(TURNS)
    def check(turns):
        api.script(REPLY, REPLY)
        untraced = read(api, [])
        with capture_spans(capture_content=True) as spans:
            events = read(api, turns)

        assert [event.type for event in events if event] == [event.type for event in untraced]
        span = only(spans.chats)
        assert (said_in(span), tokens(span)) == (SAID, (130, 7))

    check()


@needs_native_tracing
def test_a_break_ends_the_span_without_waiting_for_the_collector(api, spans, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    api.script(REPLY)
    for _ in api.client().messages.create(**QUESTION, stream=True):
        break
    assert only(spans.all).attributes["gen_ai.response.finish_reasons"] == ("interrupted",)


def test_a_loop_outlives_the_name_of_its_stream(api, spans):
    api.script(REPLY)
    loop = iter(api.client().messages.create(**QUESTION, stream=True))
    gc.collect()
    assert inspect.isgenerator(loop)
    assert list(loop)[-1].type == "message_stop"
    assert tokens(only(spans.all)) == (130, 7)


def test_a_loop_that_alone_holds_its_stream_sees_it_cut_short(api, spans):
    api.script(Reply(WORDS, break_after=4))
    for _ in api.client().messages.create(**QUESTION, stream=True):
        pass
    assert error_of(only(spans.all)) == "incomplete_stream"


def test_an_error_thrown_into_a_loop_is_not_the_calls(api, spans):
    async def throw_and_go_on():
        async with api.async_client() as client:
            stream = await client.messages.create(**QUESTION, stream=True)
            await anext(loop := aiter(stream))
            with pytest.raises(KeyError):
                await loop.athrow(KeyError())
            return [event async for event in stream]

    api.script(REPLY, REPLY)
    stream = api.client().messages.create(**QUESTION, stream=True)
    next(loop := iter(stream))
    with pytest.raises(KeyError):
        loop.throw(KeyError())
    assert list(stream)[-1].type == asyncio.run(throw_and_go_on())[-1].type == "message_stop"
    assert [(error_of(span), tokens(span)) for span in spans.all] == [(None, (130, 7))] * 2


def noting(seen, events):
    for event in events:
        seen.append(event)
        yield event


def test_a_library_that_taps_the_stream_after_us_sees_every_event(api, spans):
    api.script(REPLY)
    stream, seen = api.client().messages.create(**QUESTION, stream=True), []
    stream._iterator = noting(seen, stream._iterator)
    assert list(stream) == seen
    assert tokens(only(spans.all)) == (130, 7)


def read_as_bytes(messages):
    with messages.with_streaming_response.create(**QUESTION, stream=True) as response:
        list(response.iter_bytes(97))


def read_by_helper(messages):
    with messages.stream(**QUESTION) as stream:
        stream.until_done()


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize(
    "read", [read_as_bytes, read_by_helper, lambda messages: list(messages.create(**QUESTION, stream=True))]
)
def test_every_delta_is_counted_and_kept_however_the_stream_is_read(api, read, content):
    api.script(REPLY, REPLY)
    events = api.client().messages.create(**QUESTION, stream=True)
    deltas = sum(event.type == "content_block_delta" for event in events)
    reader = InMemoryMetricReader()
    with capture_spans(capture_content=content, meter_provider=MeterProvider([reader])) as spans:
        read(api.client().messages)

    span = only(spans.chats)
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    mean = only([each for each in metrics if "per_output_chunk" in each.name]).data.data_points[0].sum
    streaming = (span.end_time - span.start_time) / 1e9 - span.attributes[
        "gen_ai.response.time_to_first_chunk"
    ]
    assert round(streaming / mean) + 1 == deltas
    assert not content or said_in(span) == SAID
