"""Percentiles, where the time went, and the slowest traces."""

import random

import pytest

from otel_claude_agent.spans import names
from tests.support.saved import SONNET, Saved


def retry(time, wait_ms=None, status=429):
    details = {names.STATUS_CODE: status} | ({} if wait_ms is None else {names.RETRY_DELAY_MS: wait_ms})
    return names.RETRY_EVENT, time, details


def test_percentiles_by_model_and_by_any_key(report, file):
    saved = Saved()
    for length in range(1, 101):
        streamed = {names.TIME_TO_FIRST_CHUNK: length / 2000} if length <= 10 else {}
        saved.chat(
            0, length, None, {names.LABEL_PREFIX + "plan": "free" if length > 90 else "paid"} | streamed
        )
    found = report(saved.write(file), "--by=plan")
    expected = {"name": SONNET, "calls": 100, "p50Ms": 50, "p95Ms": 95, "p99Ms": 99, "firstChunkP50Ms": 2.5}
    assert found["latency"][0].items() >= expected.items()
    by_plan = {row["name"]: (row["p50Ms"], row["firstChunkP95Ms"]) for row in found["by"]["plan"]}
    assert by_plan == {"paid": (45, 5), "free": (95, None)}


def test_calls_that_were_turned_down_or_never_timed_are_left_out_and_a_timeout_is_not(report, file):
    saved, chat = Saved(), {names.OPERATION: names.CHAT, names.REQUEST_MODEL: SONNET}
    saved.chat(0, 900)
    saved.span("chat", 0, 60_000, None, chat, error="timed out")
    saved.span("chat", 0, 1, None, chat | {names.STATUS_CODE: 429}, error="too many")
    saved.chat(0, 0, None, {names.USAGE_SOURCE: "batch"})
    [row] = report(saved.write(file))["latency"]
    assert (row["calls"], row["p50Ms"], row["maxMs"]) == (2, 900, 60_000)


def test_each_moment_of_a_trace_counts_once(report, file):
    saved = Saved()
    request = saved.span("POST /ask", 0, 10_000)
    saved.chat(100, 3100, request, events=[retry(200, 1000), retry(1300, 500)])
    task = saved.tool("Task", 3100, 8100, request)
    saved.chat(4000, 6000, task)
    saved.chat(5000, 7000, task)
    saved.span("GET /health", 0, 99_000)
    found = report(saved.write(file))
    split = {"modelMs": 4500, "toolMs": 2000, "retryWaitMs": 1500, "otherMs": 2000}
    assert found["time"] == split
    assert found["timeByTool"] == {"Task": 2000}
    [slowest] = found["slowestTraces"]
    assert slowest.items() >= {"name": "POST /ask", "firstStep": 1, "durationMs": 10_000, **split}.items()


def test_a_wait_that_was_not_recorded_is_not_zero(report, cli, file):
    saved = Saved()
    saved.chat(0, 3000, events=[retry(100)])
    assert report(saved.write(file))["time"].items() >= {"retryWaitMs": None, "unknownWaits": 1}.items()
    assert "The wait before 1 retry was not recorded" in cli("report", file).out


@pytest.mark.parametrize("seed", range(5))
def test_the_split_agrees_with_a_count_of_each_millisecond(seed, report, file):
    chance, saved = random.Random(seed), Saved()
    root = saved.span("root", 0, 300)
    model, waiting, tools = set(), set(), set()
    for _ in range(6):
        start, wait_start, wait_end, end = sorted(chance.sample(range(300), 4))
        if chance.random() < 0.5:
            saved.tool("tool", start, end, root)
            tools.update(range(start, end))
        else:
            saved.chat(start, end, root, events=[retry(wait_start, wait_end - wait_start)])
            model.update(range(start, wait_start), range(wait_end, end))
            waiting.update(range(wait_start, wait_end))
    assert report(saved.write(file))["time"] == {
        "modelMs": len(model),
        "retryWaitMs": len(waiting - model),
        "toolMs": len(tools - model - waiting),
        "otherMs": 300 - len(model | waiting | tools),
    }


@pytest.mark.parametrize(
    ("tool_ms", "model_ms", "is_named"), [(1000, 3000, True), (1000, 3100, False), (990, 10, False)]
)
def test_a_tool_needs_attention_if_it_is_slow_and_takes_much_of_the_time(
    tool_ms, model_ms, is_named, cli, file
):
    saved = Saved()
    saved.chat(0, model_ms)
    saved.tool("search", 0, tool_ms)
    assert ("The tool search took" in cli("report", saved.write(file)).out) == is_named
