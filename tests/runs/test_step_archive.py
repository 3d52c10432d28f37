"""Spans that wait compressed."""

from otel_claude_agent.core import packed_list
from otel_claude_agent.runs import step_archive
from otel_claude_agent.runs.reading import open_run
from tests.support.saved import HOSTILE, agent_run


def test_it_gives_back_what_the_spans_of_the_wanted_nodes_had(file, monkeypatch):
    monkeypatch.setattr(packed_list, "BATCH_ITEMS", 3)
    paths = [str(agent_run(HOSTILE).write(file))] * 2
    archive = step_archive.StepArchive()
    run, whole = open_run(paths, archive=archive), open_run(paths, keep_steps=True)
    assert [node.step for node in run.nodes()] == [None] * 8
    found = [(node.number, tuple(step)) for node, step in archive.steps_of(list(run.nodes())[1:])]
    assert sorted(found) == [
        (node.number, (node.step.attributes, node.step.events, node.step.status_message))
        for node in list(whole.nodes())[1:]
    ]
