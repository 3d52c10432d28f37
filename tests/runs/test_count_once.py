"""One billed call counts once, however many tracers saw it, and two calls are never taken for one."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_claude_agent.spans import names
from tests.support.saved import SONNET, Saved, miss

OURS = {names.RESPONSE_ID: "msg_1", names.CACHE_WRITE_TOKENS: 900} | miss("system_changed", 0.25, "system[0]")
KEPT = {"modelCalls": 1, "tokensIn": 1000, "costUsd": 0.5, "cacheFaults": 1, "cacheLostUsd": 0.25}
NO_USAGE = {names.OPERATION: names.CHAT, names.REQUEST_MODEL: SONNET}


def tools_of(found):
    return {tool["name"]: (tool["calls"], tool["latencyMs"]["max"]) for tool in found["tools"]}


@pytest.mark.parametrize("theirs", [{names.RESPONSE_ID: "msg_1"}, {}], ids=["with the id", "without"])
@pytest.mark.parametrize("input_tokens", [1000, 100], ids=["all input", "fresh input"])
@pytest.mark.parametrize("place", ["above", "below", "beside", "in another trace"])
def test_our_cost_and_diagnosis_stand_wherever_the_other_span_is(
    place, input_tokens, theirs, report, cli, file
):
    saved = Saved()
    other, options = saved.as_tracer("framework"), {"cost": None, "tokens": (input_tokens, 100)}
    root = saved.span("request", 0, 200)
    if place == "below":
        transport = saved.span("POST", 11, 99, saved.chat(10, 100, root, OURS, cost=0.5))
        other.chat(12, 98, transport, theirs, **options)
    else:
        outer = other.chat(5, 110, None if place == "in another trace" else root, theirs, **options)
        saved.chat(10, 100, outer if place == "above" else root, OURS, cost=0.5)
    assert report(saved.write(file))["summary"].items() >= KEPT.items()
    shown = cli("show", file).out
    assert (shown.count("chat "), shown.count("system[0] changed")) == (1, 1)
    assert "(same call)" in cli("show", "--all", file, columns=160).out


def test_a_stream_that_another_tracer_gives_two_spans(report, file):
    saved = Saved()
    other = saved.as_tracer("framework")
    other.span("request", 5, 12, attributes=NO_USAGE)
    saved.chat(10, 100, None, OURS, cost=0.5)
    other.chat(105, 105, None, {names.RESPONSE_ID: "msg_1"}, cost=None)
    assert report(saved.write(file))["summary"].items() >= (KEPT | {"partialCalls": 0}).items()


def test_a_call_that_only_the_other_tracer_saw_still_counts(report, file):
    saved = Saved()
    saved.chat(0, 100, None, OURS, cost=0.5)
    saved.as_tracer("framework").chat(0, 100, None, {names.RESPONSE_ID: "msg_2"}, cost=None)
    saved.as_tracer("framework").chat(200, 300, cost=None)
    assert report(saved.write(file))["summary"]["modelCalls"] == 3


def test_a_batch_that_two_processes_read(report, tmp_path):
    for process, start in (("first", 0), ("second", 3_600_000)):
        saved = Saved()
        for number in range(3):
            saved.chat(start, start, None, {names.RESPONSE_ID: f"msg_{number}", names.USAGE_SOURCE: "batch"})
        saved.write(tmp_path / f"{process}.jsonl")
    assert report(tmp_path)["summary"]["modelCalls"] == 3


def test_a_call_through_a_gateway_that_is_traced_too(report, file):
    saved = Saved()
    saved.chat(0, 100, None, {names.RESPONSE_ID: "msg_1", names.SERVER_ADDRESS: "gateway"})
    saved.chat(5, 95, None, {names.RESPONSE_ID: "msg_1", names.SERVER_ADDRESS: "api.anthropic.com"})
    assert report(saved.write(file))["summary"]["modelCalls"] == 1


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), ids=st.sampled_from(["own", "the same", "none"]))
def test_calls_at_the_same_time_add_up_to_the_bill_under_any_ids(seed, ids, report, file):
    generator, saved, billed = random.Random(seed), Saved(), []
    for number in range(generator.randint(2, 12)):
        start, length = generator.uniform(10, 100), generator.uniform(20, 200)
        tokens = generator.choice((1000, 2000)), generator.choice((10, 20))
        response = {} if ids == "none" else {names.RESPONSE_ID: f"msg_{number}" if ids == "own" else "relay"}
        outer = saved.as_tracer("framework").chat(
            start - 1, start + length + 1, None, response, tokens=tokens
        )
        saved.chat(start, start + length, generator.choice((outer, None)), response, tokens=tokens)
        billed.append(tokens)
    summary = report(saved.write(file))["summary"]
    counted = summary["modelCalls"], summary["tokensIn"], summary["tokensOut"]
    assert counted == (len(billed), *map(sum, zip(*billed, strict=True)))


@pytest.mark.parametrize("theirs", [{names.TOOL_CALL_ID: "toolu_1"}, {}], ids=["with the id", "without"])
def test_an_inferred_tool_yields_to_the_frameworks_own(theirs, report, cli, file):
    saved = Saved()
    inferred = {
        names.TOOL_CALL_ID: "toolu_1",
        names.TOOL_INFERRED: True,
        names.TOOL_ARGUMENTS: {"city": "Oslo"},
    }
    saved.tool("weather", 0, 100, None, inferred)
    saved.tool("only inferred", 0, 100, None, inferred | {names.TOOL_CALL_ID: "toolu_2"})
    saved.as_tracer("framework").tool("weather", 20, 50, None, theirs)
    assert tools_of(report(saved.write(file))) == {"weather": (1, 30), "only inferred": (1, 100)}
    assert cli("show", file).out.count('city="Oslo"') == 2


def test_tool_calls_that_a_gateway_gave_one_id(report, file):
    saved, same = Saved(), {names.TOOL_CALL_ID: "call_0"}
    for start in (0, 200, 400):
        saved.tool("weather", start, start + 100, None, same | {names.TOOL_INFERRED: True})
    saved.as_tracer("framework").tool("weather", 220, 250, None, same)
    assert report(saved.write(file))["summary"]["toolCalls"] == 3


def test_a_framework_span_around_our_own_tool_span(report, file):
    saved = Saved()
    saved.tool("weather", 10, 40, saved.as_tracer("framework").tool("weather", 0, 50))
    assert tools_of(report(saved.write(file))) == {"weather": (1, 30)}


def test_a_served_call_with_no_trace_context_goes_by_its_id(report, file):
    saved, call = Saved(), {names.TOOL_CALL_ID: "toolu_1"}
    saved.tool("mcp__db__query", 0, 100, None, call)
    saved.tool("query", 10, 90, None, call, kind="SERVER")
    assert tools_of(report(saved.write(file))) == {"mcp__db__query": (1, 100)}
