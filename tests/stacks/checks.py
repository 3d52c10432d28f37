"""What has to hold for every app: the same behaviour, the right bill, each tool once, and no content."""

import json
import re
import threading
from pathlib import Path

import pytest

from otel_claude_agent.testing import Reply, tool_use
from tests.support.collector import Collector

APPS = Path(__file__).parent / "apps"
ANSWER = "Bring-sunglasses"
CONTENT = ("Tromso", "sunny-result", ANSWER)
"""Words of the prompt and the arguments, of the tool's result, and of the reply."""
USAGE = {
    "input_tokens": 1000,
    "cache_read_input_tokens": 2000,
    "cache_creation_input_tokens": 400,
    "cache_creation": {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 0},
    "output_tokens": 50,
}
LIST_PRICE_USD = (1000 * 3 + 2000 * 0.3 + 400 * 3.75 + 50 * 15) / 1e6
REGIONAL_PREMIUM = 1.1


def weather_model(request):
    """Asks for `get_weather` if it is offered, and answers once it has the result. For every format."""
    offered = [tool["name"] for tool in request.prompt.get("tools", ())]
    if "get_weather" in offered and "sunny-result" not in json.dumps(request.prompt["messages"]):
        return Reply(tool_use("get_weather", {"city": "Tromso"}), usage=USAGE)
    return Reply(ANSWER, usage=USAGE)


def assert_traced_right(stack, api, app, *arguments, loops=1, tools=None, model=weather_model):
    """Run the app untraced, then under `run`. It makes `loops` tool loops. Gives the report and the spans."""
    command = ("python", APPS / app, *arguments)
    api.responder = model
    untraced = stack.run(*command)
    assert untraced.returncode == 0, untraced.stderr
    assert untraced.stdout.count(ANSWER) >= loops, untraced.stderr
    sent_untraced = _sent(api)
    api.requests.clear()

    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.02,), daemon=True).start()
        traced = stack.otel_claude("run", "--save", "run.jsonl", "--otlp", collector.url, "--", *command)
        collector.shutdown()

    assert (traced.returncode, traced.stdout) == (0, untraced.stdout), traced.stderr
    assert _own_lines(traced.stderr) == _own_lines(untraced.stderr)
    assert _sent(api) == sent_untraced

    report = json.loads(stack.otel_claude("report", "--json", "run.jsonl").stdout)
    _assert_billed_right(report["summary"], api.billed)
    tools = loops if tools is None else tools
    assert [(tool["name"], tool["calls"]) for tool in report["tools"]] == [("get_weather", tools)] * bool(
        tools
    )
    # AutoGen gives the making of an agent a trace of its own.
    assert (
        len({span.trace_id for span in collector.spans if not span.name.startswith("create_agent")}) == loops
    )

    exported = b"".join(collector.bodies["/v1/traces"]) + (stack.folder / "run.jsonl").read_bytes()
    assert [word for word in (*CONTENT, "scripted-") if word.encode() in exported] == []
    return report, collector.spans


def _assert_billed_right(summary, billed):
    cost = sum(
        LIST_PRICE_USD * (REGIONAL_PREMIUM if each["model"].startswith("us.") else 1) for each in billed
    )
    expected = {
        "modelCalls": len(billed),
        "modelErrors": 0,
        "partialCalls": 0,
        "tokensIn": 3400 * len(billed),
        "tokensOut": 50 * len(billed),
        "cacheReadTokens": 2000 * len(billed),
        "cacheWriteTokens": 400 * len(billed),
        "costUsd": pytest.approx(cost),
    }
    assert {name: summary[name] for name in expected} == expected


def _sent(api):
    return [(each.path, re.sub(rb"toolu_\w+", b"", each.content)) for each in api.requests]


def _own_lines(stderr):
    """Those of the app, without their times."""
    return [re.sub(r"\d", "", line) for line in stderr.splitlines() if not line.startswith("otel-claude")]
