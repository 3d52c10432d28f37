"""Real frameworks replay what they recorded, though each is given the recording server's URL."""

import json

import pytest

from tests.stacks.checks import ANSWER, APPS, weather_model
from tests.stacks.test_frameworks import agents, aioboto3, aws, dspy_model, litellm


@pytest.mark.parametrize(
    ("app", "model"),
    [
        pytest.param("bedrock_loops.py aioboto3", weather_model, marks=aioboto3),
        pytest.param("strands_models.py", weather_model, marks=aws),
        pytest.param("pydantic_ai_agent.py", weather_model, marks=agents),
        pytest.param("litellm_messages_route.py", weather_model, marks=litellm),
        pytest.param("dspy_engines.py", dspy_model, marks=litellm),
    ],
)
def test_a_replay_reaches_no_server_and_costs_the_same(stack, api, app, model):
    def run(flag, saved):
        name, *arguments = app.split()
        program = ("env", f"ANTHROPIC_BASE_URL={api.url}", "python", APPS / name, *arguments)
        done = stack.otel_claude("run", flag, "app.tape", "--save", saved, "--", *program, timeout=300)
        assert done.returncode == 0, done.stderr
        return done, json.loads(stack.otel_claude("report", "--json", saved).stdout)["summary"]

    api.responder = model
    recorded, base = run("--record", "base.jsonl")
    calls = len(api.requests)
    replayed, new = run("--replay", "new.jsonl")
    assert ANSWER in replayed.stdout
    assert (replayed.stdout, len(api.requests)) == (recorded.stdout, calls)
    assert replayed.stderr.endswith(f"{calls} of {calls} calls from app.tape. The usage is as recorded\n")
    assert (new["modelCalls"], new["costUsd"]) == (calls, base["costUsd"])
