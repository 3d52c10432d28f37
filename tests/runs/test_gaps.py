"""A run that records a gap says so everywhere, and passes no gate on the totals that the gap bears on."""

import json

import pytest

from otel_claude_agent.spans import names
from otel_claude_agent.spans.gaps import COST, Gap
from tests.support.saved import HOSTILE, Saved

LOST = Gap("3 spans that were lost")


def add_run(path, run_id, start_ms, gap=None, *, has_call=True, changed=()):
    saved = Saved()
    if has_call:
        saved.chat(start_ms, start_ms + 100, None, {names.RUN_ID: run_id}, cost=0.05, tokens=(900, 10))
    if gap:
        step = gap.as_step(run_id)
        saved.span(step.name, start_ms + 200, start_ms + 200, None, step.attributes | dict(changed))
    with open(path, "a") as file:
        file.write(saved.text)
    return path


@pytest.fixture
def gate(cli, tmp_path):
    base = add_run(tmp_path / "base.jsonl", "base", 0)
    return lambda new, *flags, limit="cost=10%": cli("compare", base, new, "--fail-over", limit, *flags)


def test_every_view_names_the_gap(cli, report, file):
    add_run(file, "a", 0, LOST)

    assert "at least $0.0500 · leaves out 3 spans that were lost" in cli("show", file).out
    shown = cli("report", file, columns=200).out
    assert "This run is incomplete: its totals leave out 3 spans that were lost." in shown
    assert "Nothing to fix" not in shown
    document = report(file)
    assert document["summary"]["gaps"] == [{"what": LOST.what, "measures": ["cost", "tokens", "duration"]}]
    assert (document["traces"], document["summary"]["modelCalls"]) == (1, 1)
    trace = json.loads(cli("show", file, "--trace-format=json").out)["trace"]
    assert trace["summary"]["gaps"] == document["summary"]["gaps"]


def test_only_the_gates_that_a_gap_bears_on_are_refused(gate, file):
    add_run(file, "a", 0, Gap("a price", (COST,)))
    refused = gate(file)
    assert (refused.status, gate(file, limit="tokens=10%").status) == (2, 0)
    assert f"cannot apply --fail-over to cost: the totals of {file} leave out a price" in refused.err


def test_a_gap_of_a_later_version_refuses_every_gate(gate, file):
    add_run(file, "a", 0, Gap("a price", (COST,)), changed={"claude_agent.gap.version": 2})
    assert gate(file, limit="tokens=10%").status == 2


@pytest.mark.parametrize("has_call", [True, False], ids=["some lost", "all lost"])
def test_last_keeps_the_gap_of_the_newest_run_alone(gate, file, has_call):
    add_run(file, "old", 0, LOST, has_call=has_call)
    assert gate(add_run(file, "whole", 1000), "--last").status == 0
    assert gate(add_run(file, "new", 2000, LOST, has_call=has_call), "--last").status == 2


@pytest.mark.parametrize("command", ["show", "report"])
def test_a_file_with_nothing_but_a_gap_opens_and_its_text_stays_text(cli, file, command):
    done = cli(command, "--last", add_run(file, "a", 0, Gap(f"spans {HOSTILE}"), has_call=False), columns=200)
    assert (done.status, "out spans" in done.out, "\x1b" in done.out) == (0, True, False)
