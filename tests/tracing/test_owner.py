"""A `Tracing` nests, and closing it frees what it held."""

import gc
import json
import weakref

import anthropic
import pytest

import otel_claude_agent as oca
from otel_claude_agent.cache.describer import PromptDescriber
from otel_claude_agent.testing import CapturedSpans, Reply, capture_spans, tool_use
from otel_claude_agent.tracing import owner
from tests.support.sdk_calls import QUESTION, json_in


@pytest.fixture
def ask(api):
    api.responder = lambda request: "Hi"
    client = api.client()
    return lambda **request: client.messages.create(**{**QUESTION, **request})


def test_closing_restores_the_outer_one_and_at_last_the_sdk(ask):
    untraced = vars(anthropic.Stream)["close"]
    outer, inner = CapturedSpans(), CapturedSpans()
    with oca.instrument(tracer_provider=outer.provider):
        with oca.instrument(tracer_provider=inner.provider, capture_content=True):
            ask()
        ask()
    ask()
    assert ["gen_ai.input.messages" in span.attributes for span in inner.chats + outer.chats] == [True, False]
    assert vars(anthropic.Stream)["close"] is untraced


def test_a_capture_inside_leaves_the_tracing_around_it(ask, tmp_path):
    with oca.configure(save=tmp_path / "run.jsonl"), oca.TraceContext() as trace:
        with capture_spans():
            ask()
        ask()
    assert ((tmp_path / "run.jsonl").read_text().count("\n"), trace.summary["modelCalls"]) == (2, 2)


def test_a_capture_inside_a_trace_context_leaves_it_working(ask):
    with oca.TraceContext() as trace:
        with capture_spans():
            pass
        ask()
    assert trace.summary["modelCalls"] == 1


def test_uninstrument_forgets_the_prices_and_the_prompts(ask, tmp_path):
    prices = tmp_path / "prices.json"
    prices.write_text(json.dumps({QUESTION["model"]: {"input": 0, "output": 0, "cache_read": 0}}))
    tracing = oca.instrument(prices=prices)
    with oca.TraceContext() as before:
        ask()
    history = weakref.ref(tracing.memory(PromptDescriber))
    oca.uninstrument()
    with oca.TraceContext() as after:
        ask()
    gc.collect()
    assert (before.summary["costUsd"], after.summary["costUsd"] > 0, history()) == (0, True, None)


def test_instrumenting_again_and_again_piles_nothing_up():
    for _ in range(50):
        oca.instrument()
    assert len(owner.opened()) == 2


def test_the_users_rule_sees_a_message_each_time(ask):
    hidden = []
    with capture_spans(capture_content=True, redact=lambda text: "X" if text in hidden else text) as spans:
        ask()
        hidden.append("Hello")
        ask()
    said = [json_in(span, "gen_ai.input.messages")[0]["parts"][0]["content"] for span in spans.chats]
    assert said == ["Hello", "X"]


def test_an_unanswered_tool_call_holds_nothing_of_its_parent(api, spans):
    class Document:
        pass

    api.script(Reply(tool_use("extract")))
    document = Document()
    held = weakref.ref(document)
    oca.traced_tool(lambda document: api.client().messages.create(**QUESTION) and None)(document)
    del document
    gc.collect()
    assert (held(), len(spans.all)) == (None, 2)
