import json
import pickle
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.core.steps import LocalDetails, Step, StepEvent
from otel_claude_agent.render.text import TextTrace, summary_line
from otel_claude_agent.runs.events import Shown, end_event, note_event, start_event
from otel_claude_agent.runs.summary import Summary
from otel_claude_agent.spans import names
from tests.support.saved import HOSTILE, SONNET, at, miss

EVERYTHING = Shown(True, True, True)
USAGE = {names.INPUT_TOKENS: 9245, names.OUTPUT_TOKENS: 42}


@pytest.fixture(autouse=True)
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


def step(operation, attributes=(), start=1, end=523, span_id="a", parent_id=None, **fields):
    attributes = {names.OPERATION: operation, **dict(attributes)}
    return Step(operation, "t", span_id, parent_id, at(start), at(end), attributes, **fields)


def chat(attributes=(), **fields):
    return step(names.CHAT, {names.REQUEST_MODEL: SONNET, **dict(attributes)}, **fields)


def tool(name="run_query", **fields):
    return step(names.EXECUTE_TOOL, {names.TOOL_NAME: name}, **fields)


def lines(*steps, shown=EVERYTHING):
    text = TextTrace()
    events = (event(each, shown) for each in steps for event in (start_event, end_event))
    return "\n".join(text.lines(event) for event in events if event).split("\n")


def summary_of(*steps):
    summary = Summary()
    for each in steps:
        summary.add(each)
    return summary


def test_a_loop_reads_as_documented_in_local_time():
    sizes = {names.MESSAGE_COUNT: 2, names.TOOL_COUNT: 7, names.CACHE_READ_TOKENS: 9000}
    first = chat(USAGE | sizes | {names.COST: 0.0041, names.STOP_REASON: "tool_use"})
    query = tool(
        start=524, end=891, span_id="b", parent_id="a", local=LocalDetails({"sql": "SELECT 1", "n": 2})
    )
    missed = miss("system_changed", 0.0311, "system[0]", 1204) | {names.REASONING_TOKENS: 30}
    missed |= {names.COST: 0.0366, names.STOP_REASON: "end_turn"}
    second = chat(USAGE | missed, start=893, end=1402, span_id="c", parent_id="a")
    assert lines(first, query, second) == [
        "[14:00:00.001] → LLM request   claude-sonnet-4-6 · 2 messages · 7 tools",
        "[14:00:00.523] ← LLM response  522ms · 9,245 in (9,000 cached) / 42 out · $0.0041"
        " · tool call requested",
        '[14:00:00.524] → Tool          run_query(sql="SELECT 1", n=2)',
        "[14:00:00.891] ← Tool result   run_query · 367ms · ok",
        "[14:00:00.893] → LLM request   claude-sonnet-4-6",
        "[14:00:01.402] ← LLM response  509ms · 9,245 in / 42 out (30 thinking) · $0.0366 · final",
        "               ! cache miss: system[0] changed at character 1,204 · $0.0311 lost",
        "                 fix: Keep the system prompt fixed,"
        " and move what varies to after the last breakpoint.",
    ]
    assert summary_line(summary_of(first, query, second).as_json()) == (
        "Trace summary: 2 model calls · 1 tool call · 1.4s · tokens 18,490 in / 84 out · 49% cached · $0.0407"
    )


def test_events_are_plain_json_and_do_not_change_with_the_step():
    query = tool(local=LocalDetails({"ids": (1, 2)}, ("row",)))
    start, end = start_event(query, EVERYTHING), end_event(query, EVERYTHING)
    query.local.arguments["later"] = True
    assert json.loads(json.dumps([start, end])) == [start, end]
    assert start["timestamp"] == "2027-01-02T12:00:00.001Z"
    assert start["args"] == {"ids": [1, 2]}
    assert (end["durationMs"], end["success"], end["result"]) == (522, True, ["row"])


def test_nothing_is_shown_that_was_not_asked_for():
    def said(role, text):
        return {"role": role, "parts": ({"type": "text", "content": text},)}

    history = (said("user", "secret old"), said("assistant", "secret then"), said("user", "secret new"))
    content = {names.INPUT_MESSAGES: history, names.OUTPUT_MESSAGES: (said("assistant", "secret reply"),)}
    call = chat(
        content | miss("system_changed", 1.0), local=LocalDetails(changed_text=("secret a", "secret b"))
    )
    query = tool(local=LocalDetails({"q": "secret argument"}, "secret result"))
    assert "secret" not in "".join(lines(call, query, shown=Shown(args=False)))
    shown = re.findall(r"secret (\w+)", "".join(lines(call, query)))
    assert shown == ["new", "a", "b", "reply", "argument", "result"]


@pytest.mark.parametrize(
    ("ended", "expected"),
    [
        (chat(USAGE), "9,245 in / 42 out · unpriced"),
        (chat({names.INPUT_TOKENS: 10, names.COST: 0.00003}), "10 in / ? out · at least <$0.0001"),
        (chat(USAGE | {names.USAGE_SOURCE: "batch"}), "claude-sonnet-4-6 (batch) · 9,245 in"),
        (
            chat({names.ERROR_TYPE: "Overloaded", names.STATUS_CODE: 529}, failed=True),
            "failed: Overloaded 529",
        ),
        (tool(failed=True, local=LocalDetails(error="no table")), "run_query · 522ms · failed: no table"),
        (tool(failed=True, status_message="from the span"), "failed: from the span"),
        (step(names.INVOKE_AGENT, {names.ERROR_TYPE: "max_turns"}, failed=True), "522ms · failed: max_turns"),
    ],
)
def test_how_a_step_ended(ended, expected):
    assert expected in lines(ended)[-1]


def test_only_our_own_span_events_become_notes():
    retry = note_event(chat(), StepEvent(names.RETRY_EVENT, at(5), {names.RETRY_ATTEMPT: 2}))
    assert TextTrace().lines(retry) == "[14:00:00.005] ! Retry         attempt=2"
    assert note_event(chat(), StepEvent("exception", at(5), {})) is None


def tags(*moves):
    text = TextTrace()
    printed = [text.lines(event(each, EVERYTHING)) for event, each in moves]
    return [found and found[1] for found in (re.match(r"\S+ #(\w+)", line) for line in printed)]


@pytest.mark.parametrize("parent_id", [None, "request"])
def test_each_response_has_the_tag_of_its_request(parent_id):
    one, two, later = chat(span_id="1", parent_id=parent_id), chat(span_id="2", parent_id=parent_id), chat()
    marks = tags(
        (start_event, one), (start_event, two), (end_event, one), (end_event, two), (start_event, later)
    )
    assert marks[0] is marks[2] is None
    assert marks[1] == marks[3] != marks[4]
    assert all((marks[1], marks[4]))


def test_parallel_subagents_are_indented_and_told_apart():
    tasks = [tool("Task", span_id=f"task{n}", parent_id="turn") for n in (0, 1)]
    agents = [step(names.INVOKE_AGENT, span_id=f"agent{n}", parent_id=f"task{n}", depth=1) for n in (0, 1)]
    calls = [chat(span_id=f"call{n}", parent_id=f"agent{n}", depth=1) for n in (0, 1)]
    marks = tags(*((start_event, each) for each in (*tasks, *agents, *calls)))
    assert marks[:3] == [None] * 3
    assert marks[3] == marks[5] != marks[4]
    assert lines(calls[0])[0].startswith("[14:00:00.001]   → LLM request")


@given(st.text() | st.just(HOSTILE) | st.just("x" * 100_000))
def test_no_text_can_steer_the_terminal_or_flood_it(text):
    labels = (names.REQUEST_MODEL, names.STOP_REASON, names.CACHE_CAUSE, names.AGENT_NAME, names.ERROR_TYPE)
    attributes = dict.fromkeys((*labels, names.USAGE_SOURCE, names.API_MISS_REASON), text)
    details = LocalDetails({text: text, "nested": [text]}, text, text, (text, text))
    steps = [
        chat(attributes, local=details),
        chat(miss("tools_changed", 1.0, text)),
        tool(text, failed=True, local=details),
        step(names.INVOKE_AGENT, attributes, failed=True, depth=1),
    ]
    note = note_event(chat(), StepEvent(f"claude_agent.{text}", at(1), {text: text}))
    printed = [*lines(*steps), TextTrace().lines(note)]
    assert all(line.isprintable() and len(line) < 1000 for line in printed)
    assert all(line.startswith(("[14:00:00.", " " * 15)) for line in printed)


def test_a_total_says_what_it_leaves_out():
    priced, unpriced, refused = chat(USAGE | {names.COST: 0.5}), chat(USAGE), chat(failed=True)
    assert summary_of(unpriced).as_json()["costUsd"] is None
    assert summary_line(summary_of(unpriced).as_json()).endswith("· unpriced")
    line = summary_line(summary_of(priced, unpriced, refused).as_json())
    assert "3 model calls (1 failed)" in line
    assert line.endswith("$0.5000 + 1 unpriced call")


def test_output_learned_later_is_not_another_call():
    later = {names.INPUT_TOKENS: 0, names.OUTPUT_TOKENS: 7, names.USAGE_SOURCE: "reconciled"}
    totals = summary_of(chat({names.INPUT_TOKENS: 10}), chat(later)).as_json()
    assert (totals["modelCalls"], totals["tokensOut"]) == (1, 7)


def test_tokens_come_from_chat_steps_alone():
    totals = summary_of(step(names.INVOKE_AGENT, USAGE | {names.COST: 1.0}), chat(USAGE)).as_json()
    assert (totals["tokensIn"], totals["costUsd"]) == (9245, None)


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 30), st.booleans())))
def test_merged_summaries_count_each_millisecond_once(intervals):
    steps = [(chat(USAGE, start=start, end=start + length), here) for start, length, here in intervals]
    merged = summary_of(*(each for each, here in steps if here))
    elsewhere = summary_of(*(each for each, here in steps if not here))
    merged.merge(elsewhere)
    busy = {moment for start, length, _ in intervals for moment in range(start, start + length)}
    assert merged.as_json() == summary_of(*(each for each, _ in steps)).as_json()
    assert merged.as_json()["totalDurationMs"] == len(busy)


def test_a_long_run_keeps_its_duration_in_a_bounded_state(monkeypatch):
    monkeypatch.setattr("otel_claude_agent.runs.busy_time._KEPT_INTERVALS", 8)
    summary = summary_of(*(tool(start=2 * n, end=2 * n + 1) for n in range(1000)))
    assert summary.as_json()["totalDurationMs"] == 1000
    assert len(pickle.dumps(summary)) < 1000
