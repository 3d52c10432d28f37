"""What each tool call's result cost."""

import pytest

from otel_claude_agent.analysis.billed_run import BilledRun
from otel_claude_agent.analysis.tool_results import tool_results
from otel_claude_agent.runs.reading import open_run
from tests.support.tool_loop import tool_loop
from tests.support.transcripts import Transcript


def results_in(path):
    """In the order of the steps, and the bill's cost of each tool's results."""
    run, bill = BilledRun.of(open_run([str(path)], with_rates=True))
    found = tool_results(run.nodes())
    costs = {part.name: part.cost_usd for part in bill.parts if part.kind == "tool_result"}
    return [found[node] for node in run.nodes() if node in found], costs


def test_the_results_of_parallel_calls_are_matched_by_order_and_add_up_to_the_bill(file):
    turns = [[("search", 100), ("search", 900), ("read", 50)], [("search", 300)]]
    results, costs = results_in(tool_loop(turns).write(file))
    assert [(each.part.name, each.part.calls, each.is_matched_by_order) for each in results] == [
        ("search", 2, True),
        ("search", 2, True),
        ("read", 2, False),
        ("search", 1, False),
    ]
    assert results[1].part.tokens > 5 * results[0].part.tokens
    assert sum(each.part.cost_usd for each in results) == pytest.approx(sum(costs.values()))
    assert results[2].part.cost_usd == pytest.approx(costs["read"])


def test_a_transcripts_results_have_their_cost_too(tmp_path):
    session = Transcript()
    session.ask()
    session.answer(0, 5000, tool="Read")
    session.result("word " * 2000)
    session.answer(5000, 3000)
    session.ask()
    session.answer(8000, 50)
    session.write(tmp_path / "session.jsonl")
    [result], costs = results_in(tmp_path / "session.jsonl")
    assert (result.part.calls, result.part.cost_usd) == (2, pytest.approx(costs["Read"]))
