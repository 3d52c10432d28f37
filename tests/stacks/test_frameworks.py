import json

import pytest

from otel_claude_agent.testing import Reply, tool_use
from tests.stacks.checks import ANSWER, APPS, USAGE, assert_traced_right

aws, aioboto3, litellm, agents, autogen, crewai = map(
    pytest.mark.stack, ("aws", "aioboto3", "litellm", "agents", "autogen", "crewai")
)


@pytest.mark.parametrize(
    ("command", "loops"),
    [
        pytest.param("bedrock_loops.py boto3", 4, marks=aws),
        pytest.param("bedrock_loops.py aioboto3", 4, marks=aioboto3),
        pytest.param("bedrock_loops.py aiobotocore", 4, marks=agents),
        pytest.param("langchain_on_bedrock.py", 3, marks=aws),
        pytest.param("strands_models.py", 2, marks=aws),
        pytest.param("with_own_export.py strands_models.py", 2, marks=aws),
        pytest.param("litellm_completions.py", 12, marks=litellm),
        pytest.param("litellm_messages_route.py", 6, marks=litellm),
        pytest.param("openai_on_gateway.py", 4, marks=litellm),
        pytest.param("pydantic_ai_agent.py", 4, marks=agents),
        pytest.param("with_own_export.py pydantic_ai_agent.py", 4, marks=agents),
        pytest.param("autogen_assistant.py", 1, marks=autogen),
        pytest.param("with_own_export.py autogen_assistant.py", 1, marks=autogen),
    ],
)
def test_app(stack, api, command, loops):
    assert_traced_right(stack, api, *command.split(), loops=loops)


@crewai
def test_crewai_and_its_counts_of_tokens(stack, api):
    api.serve("/v1/messages/count_tokens", {"input_tokens": 100})
    assert_traced_right(stack, api, "crewai_agent.py")


def dspy_model(request):
    """Unless tools are offered, DSPy wants them called in its own text format."""
    has_result = "sunny-result" in json.dumps(request.prompt["messages"])
    name, arguments = ("submit", {"answer": ANSWER}) if has_result else ("get_weather", {"city": "Tromso"})
    thought = "[[ ## next_thought ## ]]\nGo on.\n\n"
    if request.prompt.get("tools"):
        return Reply(f"{thought}[[ ## completed ## ]]", tool_use(name, arguments), usage=USAGE)
    calls = json.dumps({"tool_calls": [{"name": name, "args": arguments}]})
    return Reply(f"{thought}[[ ## tool_calls ## ]]\n{calls}\n\n[[ ## completed ## ]]", usage=USAGE)


@litellm
def test_dspy(stack, api):
    assert_traced_right(stack, api, "dspy_engines.py", loops=5, model=dspy_model)


# CrewAI brings an older `openai`, which retries any exception.
@pytest.mark.parametrize("ways", [pytest.param(8, marks=litellm), pytest.param(3, marks=crewai)])
def test_a_refusal_is_neither_retried_nor_wrapped(stack, api, ways):
    api.script(ANSWER)
    done = stack.run("python", APPS / "over_budget.py")
    *refused, other = [line.rpartition(": ")[2] for line in done.stdout.splitlines() if ": " in line]
    assert refused == ["BudgetExceededError 1"] * ways, done.stdout + done.stderr
    assert (other, len(api.requests)) == ("BadRequestError", 2)
