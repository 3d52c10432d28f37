"""A limit on the length of attributes leaves content as valid JSON."""

import json

import anthropic
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_claude_agent as oca
from otel_claude_agent.spans import names
from otel_claude_agent.spans.length_limit import shortened

TEXTS = st.builds(lambda text, times: text * times, st.text(max_size=5), st.integers(0, 60))
VALUES = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=4), inner, max_size=4),
    max_leaves=12,
)


def message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def test_a_span_under_a_providers_limit_has_valid_content_and_says_that_it_is_cut(api):
    provider, exporter = (
        TracerProvider(span_limits=SpanLimits(max_attribute_length=300)),
        InMemorySpanExporter(),
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    api.script('Say "yes".\n' * 100)
    with oca.instrument(tracer_provider=provider, capture_content=True), anthropic.Anthropic() as client:
        messages = [{"role": "user", "content": "Hello " * 100}]
        client.messages.create(model="claude-sonnet-4-6", max_tokens=999, messages=messages)

    attributes = exporter.get_finished_spans()[0].attributes
    roles = [
        json.loads(attributes[name])[0]["role"] for name in (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES)
    ]
    assert (roles, attributes[names.CONTENT_TRUNCATED]) == (["user", "assistant"], True)


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=5) | st.dictionaries(st.text(max_size=4), VALUES), st.integers(2, 600))
def test_any_structure_stays_json_of_its_kind_within_the_limit(value, limit):
    text = shortened(json.dumps(value), limit)
    assert len(text) <= limit
    assert type(json.loads(text)) is type(value)


def test_the_longest_text_is_cut_and_the_room_is_used():
    messages = [message("user", "a" * 9000), message("assistant", "b" * 100)]
    text = shortened(json.dumps(messages), 1000)
    first, second = json.loads(text)
    assert (len(text), second) == (1000, messages[1])
    assert first["parts"][0]["content"].endswith("aaa…")


def test_the_oldest_messages_go_before_a_text_is_cut_below_40_characters():
    messages = [message("user", f"{number:03} " + "a" * 100) for number in range(100)]
    texts = [each["parts"][0]["content"] for each in json.loads(shortened(json.dumps(messages), 500))]
    assert texts == [f"{number:03} " + "a" * 35 + "…" for number in range(95, 100)]


def test_plain_text_is_only_cut():
    assert shortened("[not JSON at all", 8) == "[not JSO"
