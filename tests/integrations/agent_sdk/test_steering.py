"""A policy refuses an agent's new turn and interrupts a running one, on the real CLI."""

import contextlib

import anyio
import pytest
from claude_agent_sdk import ClaudeSDKClient, ResultMessage

from otel_claude_agent import integrations
from otel_claude_agent.control.policies import Decision, Policy
from otel_claude_agent.core.errors import RequestRefusedError
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, tool_use
from tests.support.agents import MODEL, ask, delegate, errors, options, run_query, script_by_prompt

# A call may be on its way before the CLI has the interrupt. The delay gives it the time of a real one.
ANSWER_SECONDS = 0.2


class AtMost(Policy):
    """Refuses once it has heard of that many calls."""

    def __init__(self, limit):
        self.limit, self.calls, self.turns = limit, [], []

    def before_turn(self, turn):
        self.turns.append(turn)
        self.during_turn(turn)
        return Decision(on_end=self.calls.append)

    def during_turn(self, turn):
        if len(self.calls) >= self.limit:
            raise RequestRefusedError("Enough.")


def one_more_step():
    return Reply(tool_use("Bash", {"command": "true"}), delay=ANSWER_SECONDS)


def test_a_looping_query_is_interrupted_with_no_tracing(api):
    api.responder = lambda request: one_more_step()
    with integrations.enforce_in_block(policy := AtMost(2)), pytest.raises(RequestRefusedError):
        run_query(settings=options(mcp_servers={}, max_turns=30))
    assert 2 <= len(api.requests) < 10
    assert policy.turns[0].model == MODEL
    assert all(call.response.cost_usd > 0 for call in policy.calls[:2])


def test_a_turn_that_has_answered_keeps_its_answer_and_the_next_is_refused(api, spans):
    async def main():
        async with ClaudeSDKClient(options()) as client:
            messages = await ask(client)
            with pytest.raises(RequestRefusedError):
                await client.query("again")
        return messages[-1]

    api.script("Done.")
    with integrations.enforce(AtMost(1)):
        result = anyio.run(main)
    assert (type(result), result.result, len(api.requests)) == (ResultMessage, "Done.", 1)
    assert errors(spans) == [("invoke_agent", "request_refused")]


def test_a_refused_prompt_of_a_stream_is_raised(api):
    async def prompts():
        yield {"type": "user", "message": {"role": "user", "content": "MAIN"}}

    with integrations.enforce(AtMost(0)), pytest.raises(RequestRefusedError):
        run_query(prompts())
    assert api.requests == []


@pytest.mark.parametrize("background", [False, True])
def test_a_looping_subagent_is_stopped(api, spans, background):
    def respond(request):
        return one_more_step() if "CHILD" in str(request.body["messages"][0]) else main_agent(request)

    script_by_prompt(api, MAIN=[Reply(delegate("CHILD", background=background)), "Waiting."])
    main_agent, api.responder = api.responder, respond
    # After a background subagent was stopped, the main agent may have its answer before the interrupt.
    with integrations.enforce(AtMost(4)), contextlib.suppress(RequestRefusedError):
        run_query()
    assert len(api.requests) < 15
    failures = [agent.attributes[names.ERROR_TYPE] for agent in spans.agents]
    assert failures == ["request_refused", "interrupted"]
