"""Each library's switch, pasted as the report gives it into an app on the real package."""

import json
import re

import pytest

import otel_claude_agent as oca
from otel_claude_agent.testing import Reply, tool_use
from tests.stacks.checks import APPS
from tests.stacks.test_frameworks import agents, aws, litellm

APP = APPS / "switches.py"
PAUSE_SECONDS = 600
ON_AWS = (
    "sdk tool_runner boto3 strands strands_on_the_sdk "
    "langchain_agent langchain_agent_on_bedrock langchain_model langchain_model_on_bedrock"
)


def reader(api):
    """Reads three pages if it has the tool. The slow cases pause after each call."""
    setup = {}

    def answer(request):
        # On a thread that the server holds, only the first request has the system prompt and the tools.
        if "system" in request.prompt:
            setup.update({"tools": (), **request.prompt})
        if "-slow" in json.dumps(setup["system"]):
            api.advance(PAUSE_SECONDS)
        tools = {tool["name"] for tool in setup["tools"]}
        page = max(
            map(int, re.findall(r"Page (\d)\. It was", json.dumps(request.prompt["messages"]))), default=0
        )
        if "read_page" in tools and page < 3 and "-single" not in json.dumps(setup["system"]):
            return Reply(tool_use("read_page", {"number": page + 1}))
        if "final_answer" in tools:
            return Reply(tool_use("final_answer", {"answer": "The end."}))
        return "The end."

    return answer


def line_of(app):
    lines = APP.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {app}"))


@pytest.mark.parametrize(
    "apps",
    [
        pytest.param(ON_AWS, marks=aws, id="aws"),
        pytest.param("pydantic_ai pydantic_ai_on_bedrock", marks=agents, id="agents"),
        pytest.param("litellm smolagents openai_agents", marks=litellm, id="litellm"),
    ],
)
def test_a_pasted_switch_gives_the_predicted_bill(stack, api, apps):
    def run(name, codes):
        stack.write("code.json", json.dumps(codes))
        ran = stack.otel_claude("run", "--save", name, "--", "python", APP, *cases)
        assert ran.returncode == 0, ran.stderr
        return {case: oca.load(stack.folder / name, where={"case": case}) for case in cases}

    api.responder = reader(api)
    cases = [f"{app}{pace}" for app in apps.split() for pace in ("", "-slow")]
    # LangChain's switches always cache the last message too, so single questions get none.
    cases += [f"{app}-single" for app in apps.split() if not app.startswith("langchain")]
    before = run("before.jsonl", {})
    for case, saved in before.items():
        site = f"switches.py:{line_of(case.partition('-')[0])}"
        assert [fix["sites"] for fix in saved.fixes] == [[site]], f"{case}: {saved}"
        assert ("1h" in saved.fixes[0]["code"]) == case.endswith("-slow"), f"{case}: {saved}"
    after = run("after.jsonl", {case: saved.fixes[0]["code"] for case, saved in before.items()})

    predicted = {case: saved.fixes[0]["billAfterUsd"] for case, saved in before.items()}
    billed = {case: saved.summary["costUsd"] for case, saved in after.items()}
    for case in cases:
        was, error = before[case].summary["costUsd"], predicted[case] / billed[case] - 1
        print(f"{case}: ${was:.3f} -> ${billed[case]:.3f}, {error:+.1%}")
    assert predicted == pytest.approx(billed, rel=0.05)
    assert {case: str(saved) for case, saved in after.items() if saved.fixes} == {}
