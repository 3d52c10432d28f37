"""Usage is right wherever in a stream an endpoint puts it."""

import anthropic
import pytest

from otel_claude_agent.core.records import Consumer
from otel_claude_agent.instrumentor import nested_options, open_tracing
from otel_claude_agent.loopback import streams
from otel_claude_agent.loopback.server import LoopbackServer, Response
from otel_claude_agent.testing import Reply, text, thinking
from tests.support.sdk_calls import MODEL, QUESTION, USAGE, error_of, only, tokens

NOTHING = {"input_tokens": 0, "output_tokens": 0}
INPUT = {**USAGE, "output_tokens": 1}
METRICS = {
    "inputTokenCount": 10,
    "outputTokenCount": 7,
    "cacheReadInputTokenCount": 100,
    "cacheWriteInputTokenCount": 20,
}


def events_with(at_start, *later, content=(), at_stop=None):
    """A stream whose usage is placed as given. Each of `later` adds its fields to a `message_delta`."""
    message = {"id": "msg_1", "model": MODEL, "content": [*content, text("Hi")], "stop_reason": "end_turn"}
    start, *blocks, delta, stop = streams.stream_events({**message, "usage": {}})
    start["message"]["usage"] = at_start
    deltas = [{**delta, "usage": None, **fields} for fields in later or [{}]]
    return [start, *blocks, *deltas, {**stop, **(at_stop or {})}]


@pytest.fixture(params=["events", "bytes"])
def play(request):
    def read(events):
        frames = b"".join(map(streams.server_sent_event, events))
        server = LoopbackServer(lambda _: Response(frames, "text/event-stream"))
        messages = anthropic.Anthropic(base_url=server.url).beta.messages
        with messages.with_streaming_response.create(**QUESTION, stream=True) as response:
            list(response.parse() if request.param == "events" else response.iter_bytes())
        server.close()

    return read


PLACES = {
    "as the API does": events_with(INPUT, {"usage": {"output_tokens": 7}}),
    "zeros later": events_with(INPUT, {"usage": {**dict.fromkeys(USAGE, 0), "output_tokens": 7}}),
    "zeros at the start": events_with(NOTHING, {"usage": USAGE}),
    "none at the start": events_with(None, {"usage": USAGE}),
    "all at the start": events_with(USAGE),
    "all at the start, then zeros": events_with(USAGE, {"usage": NOTHING}),
    "in a second delta": events_with(NOTHING, {}, {"delta": {}, "usage": USAGE}),
    "zeros in a second delta": events_with(NOTHING, {"usage": USAGE}, {"delta": {}, "usage": NOTHING}),
    "inside the delta": events_with(NOTHING, {"delta": {"stop_reason": "end_turn", "usage": USAGE}}),
    "at the stop": events_with(NOTHING, at_stop={"usage": USAGE}),
    "in Bedrock's metrics": events_with(NOTHING, at_stop={"amazon-bedrock-invocationMetrics": METRICS}),
    "split only later": events_with({"input_tokens": 130, "output_tokens": 1}, {"usage": USAGE}),
}


@pytest.mark.parametrize("place", PLACES)
def test_usage(play, spans, place):
    play(PLACES[place])
    span = only(spans.all)
    assert (tokens(span), error_of(span)) == ((130, 7), None)
    assert span.attributes["gen_ai.usage.cache_read.input_tokens"] == 100
    assert span.attributes["gen_ai.response.finish_reasons"] == ("stop",)


def test_input_that_turns_out_to_be_cached_is_not_counted_twice(play, spans):
    later = {"input_tokens": 0, "cache_read_input_tokens": 130, "output_tokens": 7}
    play(events_with({"input_tokens": 130, "output_tokens": 1}, {"usage": later}))
    assert tokens(only(spans.all)) == (130, 7)


def test_later_zeros_keep_the_lifetime_of_a_write(play, spans):
    name = "ephemeral_1h_input_tokens"
    later = {"cache_creation": {name: 0, "ephemeral_5m_input_tokens": 0}, "output_tokens": 7}
    play(events_with({**INPUT, "cache_creation": {name: 20}}, {"usage": later}))
    assert only(spans.all).attributes[f"anthropic.usage.cache_creation.{name}"] == 20


@pytest.mark.parametrize("later", [None, NOTHING])
def test_a_placeholder_is_not_taken_for_the_output(play, spans, later):
    play(events_with(INPUT, {"usage": later}))
    assert tokens(only(spans.all)) == (130, None)
    assert spans.all[0].attributes["claude_agent.usage.partial"] is True


def test_a_gateways_cost(play, spans):
    play(events_with(INPUT, {"usage": {"output_tokens": 7, "cost": 0.0123}}))
    assert only(spans.all).attributes["claude_agent.cost.reported_usd"] == 0.0123


def test_after_a_fallback_the_model_is_the_one_that_answered(play, spans):
    fallback = {"type": "fallback", "from": {"model": MODEL}, "to": {"model": "claude-opus-4-6"}}
    play(events_with(INPUT, {"usage": USAGE}, content=[text("Well"), fallback]))
    assert only(spans.all).attributes["gen_ai.response.model"] == "claude-opus-4-6"


def test_the_cache_is_judged_by_the_first_pass(play, spans):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    first = {"input_tokens": 10, "cache_creation_input_tokens": 2000, "output_tokens": 1}
    summed = {**first, "input_tokens": 500, "cache_read_input_tokens": 2000, "output_tokens": 7}
    play(events_with(first, {"usage": summed}, content=[search, result]))
    assert tokens(only(spans.all)) == (4500, 7)
    assert spans.all[0].attributes["claude_agent.cache.outcome"] == "write"


def test_a_raw_bedrock_stream(api, spans):
    api.script(Reply("Hi", usage=USAGE))
    client = anthropic.AnthropicBedrock(
        base_url=api.url, aws_region="us-east-1", aws_access_key="id", aws_secret_key="secret"
    )
    with client.messages.with_streaming_response.create(**QUESTION, stream=True) as response:
        list(response.iter_bytes(7))
    assert (tokens(only(spans.all)), error_of(spans.all[0])) == ((130, 7), None)


@pytest.mark.parametrize("with_helper", [False, True])
def test_a_consumer_gets_signatures_and_citations(api, spans, with_helper):
    class Keeper(Consumer):
        wants_reply = True

        def ended(self, record):
            self.content = record.response.content

    citation = {"type": "char_location", "cited_text": "So", "document_index": 0}
    api.script(Reply(thinking("Hmm"), {**text("It is so. " * 5), "citations": [citation]}))
    keeper, messages = Keeper(), api.client().messages
    with open_tracing(nested_options(consumers=(keeper,))):
        if with_helper:
            with messages.stream(**QUESTION) as stream:
                stream.until_done()
        else:
            list(messages.create(**QUESTION, stream=True))

    thought, answer = keeper.content
    assert (thought["signature"], [each.cited_text for each in answer["citations"]]) == ("scripted", ["So"])
