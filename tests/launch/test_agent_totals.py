"""An agent's total is the same whether its process lives to add it up or is killed first."""

import pytest

from otel_claude_agent.runs.reading import open_run
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, tool_use
from tests.support.programs import attribute, saved_chats, saved_spans, write_app

# The delivery process hears of the program's own span only when it ends, which after a kill is never.
PROGRAM = """
    from opentelemetry import trace
    client, question = anthropic.Anthropic(), [{"role": "user", "content": "Hi"}]

    def run_agent(tool):
        options = {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": question}
        next(iter(runner := client.beta.messages.tool_runner(tools=[anthropic.beta_tool(tool)], **options)))
        runner.generate_tool_call_response()
        return runner

    def delegate() -> str:
        with trace.get_tracer("app").start_as_current_span("own"):
            with trace.get_tracer("app").start_as_current_span("ended"), ask(stream=True) as left_early:
                next(left_early)
            with trace.get_tracer("app").start_as_current_span("inner"):
                for _ in run_agent(work):
                    pass
        return "done"

    def work() -> str:
        for model in ("claude-unknown", "claude-haiku-5-5"):
            client.messages.create(model=model, max_tokens=9, messages=question)
        if sys.argv[1] == "killed":
            os._exit(0)
        return "done"

    for _ in run_agent(delegate):
        pass
"""
SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]


@pytest.mark.parametrize("ending", ["finished", "killed"])
def test_every_call_below_an_agent_counts_with_what_is_unknown_of_it(shell, api, ending):
    write_app(shell, PROGRAM)
    estimated = Reply(*SEARCH, "Found", usage={"input_tokens": 150_000})
    api.script(Reply(tool_use("delegate")), "Left", Reply(tool_use("work")), "Unpriced", estimated)
    api.responder = lambda request: "Done"
    shell.otel_claude("run", "--save", "run.jsonl", "python", "app.py", ending)

    costs = [attribute(chat, names.COST) or 0 for chat in saved_chats(shell)]
    inner, outer = (span for span in saved_spans(shell) if span["name"].startswith("invoke_agent"))
    flags = (names.UNPRICED_CALLS, names.PARTIAL_CALLS, names.COST_ESTIMATED)
    assert attribute(outer, names.TOTAL_COST) == pytest.approx(sum(costs))
    assert attribute(inner, names.TOTAL_COST) == pytest.approx(sum(costs[2:6]))
    assert [attribute(outer, flag) for flag in flags] == ["1", "1", True]
    assert [attribute(inner, flag) for flag in flags] == ["1", None, True]

    run = open_run([str(shell.folder / "run.jsonl")], keep_steps=True)
    read = next(node.total for node in run.nodes() if node.span_id == inner["spanId"])
    assert (read.cost_usd, read.unpriced_calls, read.estimated_calls) == (
        pytest.approx(sum(costs[2:6])),
        1,
        1,
    )
    read = next(node.total for node in run.nodes() if node.span_id == outer["spanId"])
    assert read.cost_usd == pytest.approx(sum(costs))
    stand_ins = [span for span in saved_spans(shell) if span["name"] == "unsaved span"]
    assert len(stand_ins) == (2 if ending == "killed" else 0)
    assert [node.span_id for node in run.nodes() if node.parent is None] == [outer["spanId"]]
