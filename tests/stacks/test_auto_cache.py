import json

import pytest

from otel_claude_agent.testing import Reply, tool_use
from tests.stacks.checks import APPS
from tests.stacks.test_frameworks import agents, aws, litellm


def report_of(stack, file):
    return json.loads(stack.otel_claude("report", "--json", file).stdout)


def input_bill(api):
    rates = {"input_tokens": 1, "cache_creation_input_tokens": 1.25, "cache_read_input_tokens": 0.1}
    return sum(message["usage"][name] * rate for message in api.billed for name, rate in rates.items())


@pytest.mark.parametrize(
    "framework",
    [
        pytest.param("langchain", marks=aws),
        pytest.param("strands", marks=aws),
        pytest.param("pydantic_ai", marks=agents),
        pytest.param("litellm", marks=litellm),
    ],
)
def test_the_same_output_at_a_third_of_the_input_bill(stack, api, framework):
    def read_on(request):
        page = len(api.requests)
        return Reply(tool_use("read_page", {"number": page})) if page < 20 else "The end."

    api.responder = read_on
    command = ("python", APPS / "long_loop.py", framework)
    unchanged = stack.otel_claude("run", "--save", "unchanged.jsonl", "--", *command)
    unchanged_bill = input_bill(api)
    api.requests.clear()
    cached = stack.otel_claude("run", "--auto-cache", "--save", "cached.jsonl", "--", *command)

    assert cached.stdout.strip() == unchanged.stdout.strip() == "The end.", cached.stderr
    assert len(api.requests) == 20
    assert input_bill(api) <= unchanged_bill / 3
    before, after = report_of(stack, "unchanged.jsonl"), report_of(stack, "cached.jsonl")
    assert before["autoCache"]["billAfterUsd"] == pytest.approx(after["summary"]["costUsd"], rel=0.1)
    assert after["autoCache"] is None
