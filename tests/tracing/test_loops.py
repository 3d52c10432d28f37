"""Tool loops that the program, or a framework with spans of its own, runs by hand."""

import itertools

import pytest

import otel_claude_agent as oca
from otel_claude_agent.testing import Reply, capture_spans, tool_use
from tests.support.sdk_calls import QUESTION

TOOLS = [{"name": "look", "input_schema": {"type": "object"}}]


def run_loop(api, run_tool=lambda call: None, *, stream=False, turns=9, **options):
    messages = api.client().messages
    history = list(QUESTION["messages"])
    for _ in range(turns):
        request = {**QUESTION, "messages": history, "tools": TOOLS, **options}
        if stream:
            with messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = messages.create(**request)
        if reply.stop_reason != "tool_use":
            return
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "x"} for call in reply.content]
        for call in reply.content:
            run_tool(call)
        history = [
            *history,
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_loop_gets_an_agent_with_its_total_and_steps_that_do_not_touch(api, spans, stream):
    api.script(Reply(tool_use("look")), Reply(tool_use("look")), "Done")
    with oca.labels(agent="support"):
        run_loop(api, stream=stream)

    (agent,) = spans.agents
    steps = [span for span in spans.all if span is not agent]
    assert (agent.name, agent.parent, agent.attributes["claude_agent.agent.inferred"]) == (
        "invoke_agent support",
        None,
        True,
    )
    assert [span.parent.span_id for span in steps] == [agent.context.span_id] * 5
    assert {span.context.trace_id for span in steps} == {agent.context.trace_id}
    total = sum(chat.attributes["claude_agent.cost.usd"] for chat in spans.chats)
    assert agent.attributes["claude_agent.cost.total_usd"] == pytest.approx(total)
    assert (agent.start_time, agent.end_time) == (steps[0].start_time, steps[-1].end_time)
    assert all(one.end_time // 1000 < other.start_time // 1000 for one, other in itertools.pairwise(steps))


def test_a_loop_that_is_never_answered_ends_at_its_last_step(api):
    api.script(Reply(tool_use("look")), Reply(tool_use("look")))
    with capture_spans() as spans:
        run_loop(api, turns=2)
    (agent,) = spans.agents
    assert agent.name == "invoke_agent test_loops.run_loop"
    assert (agent.end_time, agent.status.is_ok) == (spans.chats[-1].end_time, True)


def test_a_direct_answer_a_forced_tool_and_a_loop_under_a_span_get_no_agent(api):
    api.script("Done", Reply(tool_use("look")), Reply(tool_use("look")), "Done")
    with capture_spans() as spans:
        run_loop(api)
        run_loop(api, turns=1, tool_choice={"type": "tool", "name": "look"})
        with spans.tracer.start_as_current_span("job"):
            run_loop(api)
    assert (len(spans.chats), spans.agents) == (4, [])


@pytest.mark.parametrize("has_id", [True, False])
def test_a_frameworks_tool_span_takes_the_place_of_ours_but_is_still_shown(api, spans, has_id):
    def run_tool(call):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name}
        attributes |= {"gen_ai.tool.call.id": call.id} if has_id else {}
        spans.tracer.start_span("theirs", attributes=attributes).end()

    api.script(Reply(tool_use("look"), tool_use("look")), "Done")
    with oca.TraceContext() as trace:
        run_loop(api, run_tool)
    assert ([span.name for span in spans.tools], trace.summary["toolCalls"]) == (["theirs", "theirs"], 2)
