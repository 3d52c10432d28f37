"""An agent's requests are rebuilt from its transcripts, and judged like any other."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent import TraceContext
from otel_claude_agent.cache.reading import PromptReader
from otel_claude_agent.integrations.agent_sdk.calls import ObservedCall
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, thinking
from otel_claude_agent.wire.transcript_requests import SavedRequests
from tests.support.agents import (
    assert_exact,
    delegate,
    options,
    run_client,
    run_query,
    script_by_prompt,
    use_nap,
)

RULES = "Orders ship within two days. " * 600


def verdicts(spans):
    keys = (names.CACHE_OUTCOME, names.CACHE_CAUSE, names.CACHE_LOCATION)
    return [tuple(span.attributes[key] for key in keys if key in span.attributes) for span in spans.chats]


def usage(read, written):
    return {"input_tokens": 4, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}


def as_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def prompt_of(body):
    system = [block for block in body["system"] if "billing-header" not in block["text"]]
    return body["tools"], system, [(each["role"], as_blocks(each["content"])) for each in body["messages"]]


def marked_prefixes(prompt):
    return [(prompt.text_key(section), prefix.id) for section, prefix, _ in prompt.breakpoints]


def test_whole_files_give_the_requests_that_were_sent(api, home):
    script_by_prompt(
        api,
        SUB=[Reply(use_nap()), "Rested."],
        MAIN=[Reply(thinking("Tired…"), "Two naps.", use_nap(), use_nap()), Reply(delegate("SUB")), "Done."],
    )
    session = run_client("MAIN", "Again")[-1].session_id
    run_query("Once more", options(resume=session))
    rebuilt = {}
    for path in Path(home, ".claude", "projects").rglob("*.jsonl"):
        saved, reader = SavedRequests(), PromptReader()
        for row in map(json.loads, path.read_text().splitlines()):
            if request := saved.add(row):
                rebuilt[row["message"]["id"]] = prompt_of(json.loads(request.as_sent(0).body))
                sent, messages = request.in_parts(0)
                whole, listed = (
                    PromptReader().read(request.as_sent(0).body),
                    reader.read(sent.body, listed=messages),
                )
                assert marked_prefixes(whole[0]) == marked_prefixes(listed[0])
    assert len(rebuilt) == 7
    assert rebuilt == {request.message["id"]: prompt_of(request.body) for request in api.requests}


@pytest.mark.parametrize("delay", [0, 0.3])
def test_every_call_has_its_prompt_and_sibling_subagents_are_no_fault(api, spans, delay):
    siblings = [delegate(f"SUB {number}") for number in range(3)]
    script_by_prompt(api, SUB=[Reply("Rested.", delay=0.2)], MAIN=[Reply(*siblings, delay=delay), "Done."])
    run_client("MAIN", "Again")
    assert len(spans.chats) == 6
    assert all(names.PROMPT in span.attributes for span in spans.chats)
    assert [span.attributes.get(names.CACHE_CAUSE) for span in spans.chats] == [None] * 6


def test_an_agent_started_afresh_with_a_changed_prompt(api, spans):
    api.responder = lambda _: "Hello."
    for minute in (1, 1, 2):
        run_query("Hi", options(tools=[], system_prompt=f"Now: 12:0{minute}\n{RULES}"))
    assert verdicts(spans) == [("write",), ("hit",), ("miss", "system_changed", "system[1]")]
    assert spans.chats[2].attributes[names.CACHE_LOST] > 4000 * 3.45 / 1e6


def test_a_resumed_agent_that_writes_its_history_again(api, spans):
    api.script(Reply("Noted.", usage=usage(0, 60_000)), Reply("Noted.", usage=usage(15_000, 45_200)))
    run_query("Next.", options(resume=run_query("Next.")[-1].session_id))
    assert verdicts(spans) == [("write",), ("miss", "unknown")]
    assert spans.chats[1].attributes[names.CACHE_LOST] == pytest.approx(45_000 * 3.45 / 1e6)


@pytest.mark.parametrize("extra_args", [{}, {"no-session-persistence": None}], ids=["requests", "counters"])
def test_an_agent_that_never_caches(api, spans, extra_args):
    api.script(Reply(use_nap()), "Done.")
    run_query(settings=options(env={"DISABLE_PROMPT_CACHING": "1"}, extra_args=extra_args))
    assert verdicts(spans) == [("uncached",), ("uncached", "no_breakpoint")]
    assert (names.PROMPT in spans.chats[1].attributes) == (not extra_args)
    first = spans.chats[0].attributes[names.INPUT_TOKENS]
    assert spans.chats[1].attributes[names.CACHE_LOST] == pytest.approx(first * 2.7 / 1e6)


def test_a_live_trace_has_each_response_before_the_tool_that_it_asks_for(api, spans):
    script_by_prompt(api, SUB=[Reply(use_nap()), "Rested."], MAIN=[Reply(delegate("SUB")), "Done."])
    with TraceContext() as trace:
        run_query()
    kinds = [event["type"] for event in trace.events if event["type"] in ("llm_response", "tool_call")]
    assert kinds == ["llm_response", "tool_call"] * 2 + ["llm_response"] * 2


fields = st.sampled_from(
    [
        "id",
        "base",
        "keep",
        "tail",
        "hash",
        "shapeHash",
        "shape",
        "params",
        "message",
        "cacheControl",
        "requestRef",
    ]
)
values = st.recursive(
    st.sampled_from([None, 0, 1, -1, "a", "messages", "system", "content"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["path", "value", "content", "id"]), inner, max_size=3)
    ),
    max_leaves=6,
)
SOUND_ROWS = [
    {"type": "api-request-shape", "shapeHash": "a", "shape": {"system": "Rules"}},
    {"type": "api-request-blob", "hash": "a", "message": {"role": "user", "content": "Hi"}},
    {"type": "api-request", "id": "a", "shapeHash": "a", "params": {"model": "m"}, "tail": ["a"]},
    {"type": "assistant", "requestRef": "a", "message": {"id": "a", "content": []}},
]


@given(st.lists(st.dictionaries(fields, values, max_size=2), min_size=4, max_size=4))
def test_damaged_rows_give_a_whole_request_or_none(damages):
    saved = SavedRequests()
    *_, request = [saved.add(row | damage) for row, damage in zip(SOUND_ROWS, damages, strict=True)]
    sent = request and request.as_sent(0)
    assert isinstance(json.loads(sent.body)["messages"], list) if sent else any(damages)


def test_a_later_zero_does_not_replace_the_input_count():
    call = ObservedCall(None, 0)
    call.update({"input_tokens": 500, "output_tokens": 1}, {})
    call.update({"input_tokens": 0, "output_tokens": 9}, {"stop_reason": "end_turn"})
    assert (call.response.usage.input_tokens, call.response.usage.output_tokens) == (500, 9)


@pytest.mark.parametrize("delay", [0, 0.3])
def test_a_gateway_that_gives_every_answer_one_id(api, spans, delay):
    answers = (use_nap(), use_nap(0.2), "Done.")
    api.script(*(Reply(answer, fields={"id": "relay"}, delay=delay) for answer in answers))
    run_query(settings=options(system_prompt=RULES))
    assert_exact(spans, api.billed)
    assert [verdict[0] for verdict in verdicts(spans)][1:] == ["hit", "hit"]


def test_the_cost_that_a_gateway_reports_prices_its_alias(api, spans):
    api.script(Reply("Hello.", fields={"model": "house-model"}, usage={"cost": 0.25}))
    run_query(settings=options(model="house-model"))
    assert spans.chats[0].attributes[names.COST] == 0.25


def test_writes_for_an_hour_behind_a_gateway_that_does_not_say_so(api, spans):
    api.script(Reply("Hello.", usage={**usage(0, 5000), "cache_creation": {}}))
    run_query(settings=options(env={"ENABLE_PROMPT_CACHING_1H": "1"}))
    [chat] = spans.chats
    assert chat.attributes[names.CACHE_WRITE_1H_TOKENS] == 5000
