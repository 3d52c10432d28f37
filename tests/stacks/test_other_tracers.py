"""Beside another tracer, its export goes on, and ours holds no prompt and counts each call once."""

import json
from pathlib import Path

import pytest

from otel_claude_agent.testing import Reply, tool_use
from tests.support.collector import serving_collector

APP = Path(__file__).parent / "apps" / "beside_a_tracer.py"
TRACERS = [
    *("logfire", "logfire on anthropic", "phoenix", "phoenix on anthropic", "langfuse", "sentry"),
    *("datadog", "datadog as the provider", "traceloop", "openinference", "httpx", "botocore"),
]


@pytest.mark.stack("tracers")
@pytest.mark.parametrize("tracer", TRACERS)
def test_beside(stack, api, tracer):
    def run(*launcher):
        api.requests.clear()
        api.script(Reply(tool_use("get_weather", {"city": "Bergen"})), "Take a coat.")
        with serving_collector() as own:
            result = stack.run(*launcher, "python", APP, tracer, env={"OWN_COLLECTOR": own.url})
        return result, b"".join(body for bodies in own.bodies.values() for body in bodies)

    untraced, own_before = run()
    with serving_collector() as ours:
        traced, own_after = run("otel-claude", "run", "--save", "run.jsonl", "--otlp", ours.url)

    assert (traced.returncode, traced.stdout) == (0, untraced.stdout) == (0, "Take a coat.\n"), traced.stderr
    assert "otel-claude" not in traced.stderr
    assert (b"own-job" in own_before, b"own-job" in own_after) == (True, True)
    assert (b"raining" in own_after) == (b"raining" in own_before)

    exported = b"".join(ours.bodies["/v1/traces"]) + (stack.folder / "run.jsonl").read_bytes()
    assert [text for text in (b"raining", b"Bergen", b"Drizzle", b"a coat") if text in exported] == []
    assert (
        sum(any(each.key == "claude_agent.cost.usd" for each in span.attributes) for span in ours.spans) == 2
    )

    summary = json.loads(stack.otel_claude("report", "--json", "run.jsonl").stdout)["summary"]
    tokens_in, tokens_out = (
        sum(each["usage"][f"{side}_tokens"] for each in api.billed) for side in ("input", "output")
    )
    assert [summary[key] for key in ("modelCalls", "toolCalls", "tokensIn", "tokensOut")] == [
        2,
        1,
        tokens_in,
        tokens_out,
    ]
    regional = 1.1 if tracer == "botocore" else 1
    assert summary["costUsd"] == pytest.approx((3 * tokens_in + 15 * tokens_out) / 1e6 * regional)
