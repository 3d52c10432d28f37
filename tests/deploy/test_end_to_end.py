"""An unmodified program under `otel-claude run`, read back from the Jaeger of jaeger-compose.yaml."""

import json
from pathlib import Path

import pytest

from otel_claude_agent.testing import Reply, tool_use
from tests.support.jaeger import one_machine_jaeger

APP = Path(__file__).with_name("app.py")
ANSWER = "717,710 people."


@pytest.fixture(params=["http/protobuf", "grpc"])
def traced(request, shell, api, tmp_path):
    """Runs the app with the given flags, and returns its spans in order of their start."""

    def run(*flags):
        api.script(Reply(tool_use("population", {"city": "Oslo"}, id="toolu_1")), ANSWER)
        settings = {"OTEL_SERVICE_NAME": "census", "OTEL_EXPORTER_OTLP_PROTOCOL": request.param}
        with one_machine_jaeger(tmp_path) as jaeger:
            url = f"http://{jaeger.grpc if request.param == 'grpc' else jaeger.http}"
            done = shell.otel_claude(
                "run", "--otlp", url, *flags, "--", "python", APP, "Monday", env=settings
            )
            assert (done.returncode, done.stdout, done.stderr) == (0, f"{ANSWER}\n", "")
            return jaeger.search("census")

    return run


def structure(span, key):
    return json.loads(span.attributes[key])


def test_the_tree_and_the_billed_tokens_come_back(traced, api):
    agent, *steps = spans = traced()
    first, _, second = steps

    assert agent.name.startswith("invoke_agent")
    assert agent.parent_id is None
    chat = "chat claude-sonnet-4-6"
    assert [step.name for step in steps] == [chat, "execute_tool population", chat]
    assert {(step.trace_id, step.parent_id) for step in steps} == {(agent.trace_id, agent.span_id)}

    for span, message in zip((first, second), api.billed, strict=True):
        usage = message["usage"]
        cached = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
        assert span.attributes["gen_ai.usage.input_tokens"] == usage["input_tokens"] + cached
        assert span.attributes["gen_ai.usage.output_tokens"] == usage["output_tokens"]
    assert first.attributes["claude_agent.cache.outcome"] == "write"
    costs = [span.attributes["claude_agent.cost.usd"] for span in (first, second)]
    assert agent.attributes["claude_agent.cost.total_usd"] == pytest.approx(sum(costs))
    assert not any(secret in repr(spans) for secret in ("Oslo", "717,710", "census only"))


def test_captured_content_comes_back_in_its_structure(traced):
    _, first, tool, last = traced("--capture-content")

    question = {"type": "text", "content": "How many people live in Oslo?"}
    assert structure(first, "gen_ai.input.messages") == [{"role": "user", "parts": [question]}]
    call = {"type": "tool_call", "id": "toolu_1", "name": "population", "arguments": {"city": "Oslo"}}
    assert structure(first, "gen_ai.output.messages")[0]["parts"] == [call]
    assert structure(tool, "gen_ai.tool.call.arguments") == {"city": "Oslo"}
    result = {"type": "tool_call_response", "id": "toolu_1", "response": "717,710"}
    assert structure(last, "gen_ai.input.messages")[-1] == {"role": "tool", "parts": [result]}
    assert structure(last, "gen_ai.output.messages")[0]["parts"] == [{"type": "text", "content": ANSWER}]


def test_the_cost_and_the_miss_are_on_the_first_tab_and_can_be_searched(shell, api, tmp_path):
    api.script(ANSWER, Reply(ANSWER, usage={"output_tokens": 8000}))
    with one_machine_jaeger(tmp_path) as jaeger:
        command = ("run", "--otlp", f"http://{jaeger.http}", "--", "python", APP, "Monday", "Tuesday")
        shell.otel_claude(*command, env={"OTEL_SERVICE_NAME": "census"})
        *_, agent, call = jaeger.search("census")
        for tag in (("claude_agent.over_10_cents", "true"), ("claude_agent.cache.outcome", "miss")):
            assert jaeger.trace_ids_with("census", *tag) == {call.trace_id}

    cost = call.attributes["gen_ai.usage.cost"]
    assert call.attributes["gen_ai.usage.cache_creation.input_tokens"] > 0
    assert agent.attributes["gen_ai.cost.total_usd"] == cost
    assert call.attributes["gen_ai.cache.outcome"] == "miss"
    assert call.attributes["gen_ai.cache.cause"] == "system_changed"
    assert call.attributes["gen_ai.cache.location"] == "system[0]"
    assert 0 < call.attributes["gen_ai.cache.lost_usd"] < cost
