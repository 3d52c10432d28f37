import json
import re

import pytest

from otel_claude_agent.spans import names
from tests.support.saved import Saved, miss


@pytest.fixture
def run(tmp_path):
    def write(name, *, cost=0.1, tokens=1000, duration=1000, tools=(), unpriced=False):
        saved = Saved()
        saved.chat(0, duration, cost=cost, tokens=(tokens - 100, 100))
        if unpriced:
            saved.chat(0, 1, model="mystery", cost=None, tokens=(1, 1))
        for tool in tools:
            saved.tool(tool, 0, 1)
        return saved.write(tmp_path / name)

    return write


def test_absolute_and_relative_changes(cli, run):
    files = (
        run("base", tools=["gone", "kept"]),
        run("new", cost=0.15, duration=500, tools=["kept"] * 3 + ["added"]),
    )
    done = cli("compare", *files)
    rows = [" ".join(line.split()) for line in done.out.splitlines()]
    assert done.status == 0
    assert {"Cost $0.1000 $0.1500 +$0.0500 +50.0%", "Duration 1.0s 500ms -500ms -50.0%"} <= set(rows)
    assert rows[-3:] == ["kept 1 3 +2 +200.0%", "added 0 1 +1 new", "gone 1 0 -1 -100.0%"]
    changes = json.loads(cli("compare", "--json", *files).out)["changes"]
    assert changes["costUsd"] == {"base": 0.1, "new": 0.15, "change": 0.05, "percent": 50}


@pytest.mark.parametrize(
    ("new", "limit", "status"),
    [
        ({"cost": 0.11}, "cost=10%", 0),
        ({"cost": 0.1101}, "cost=10%", 1),
        ({"cost": 0.01}, "cost=0%", 0),
        ({"cost": 9.0}, "tokens=0%", 0),
        ({"tokens": 1030}, "cost=50%, tokens=2.5%", 1),
        ({"duration": 1201}, "duration=20%", 1),
        ({"cost": 0.2, "unpriced": True}, "cost=10%", 1),
        ({"unpriced": True}, "cost=10%", 2),
        ({"unpriced": True}, "tokens=10%", 0),
        *(({}, bad, 2) for bad in ("cost", "cost=10", "cost=-1%", "cost=nan%", "speed=1%", "")),
    ],
)
def test_fail_over(new, limit, status, cli, run):
    assert cli("compare", run("base"), run("new", **new), "--fail-over", limit).status == status


@pytest.mark.parametrize(("cost", "status"), [(0.109, 0), (0.1092, 2), (0.11, 2), (0.1101, 1)])
def test_a_simulated_rise_just_under_the_limit_cannot_be_judged(cost, status, cli, run, file):
    saved = Saved()
    saved.chat(0, 1, None, {names.USAGE_SIMULATED: True}, cost=cost)
    saved.write(file)
    assert cli("compare", run("base"), file, "--fail-over", "cost=10%").status == status


def test_a_regression_is_named(cli, run):
    done = cli("compare", run("base"), run("new", cost=0.2), "--fail-over=cost=10%", "--fail-over=tokens=1%")
    assert done.err == "otel-claude: cost rose from $0.1000 to $0.2000 (+100.0%), over the limit of 10%\n"


def test_a_run_without_model_calls_does_not_pass_the_guard(cli, run, file):
    saved = Saved()
    saved.span("start-up", 0, 1)
    done = cli("compare", run("base"), saved.write(file), "--fail-over=cost=10%")
    assert done.status == 2
    assert f"{file} holds no billed model call" in done.err


@pytest.mark.parametrize(
    "counts", [{names.INPUT_TOKENS: 900, names.COST: 0.001}, {}], ids=["input", "nothing"]
)
def test_streams_that_were_left_early_do_not_pass_for_a_saving(counts, cli, run, file):
    saved = Saved()
    saved.chat(0, 1, cost=0.001, tokens=(1, 1))
    saved.span("chat", 0, 1000, attributes={names.OPERATION: names.CHAT, names.USAGE_PARTIAL: True} | counts)
    files = run("base"), saved.write(file)
    for measure in ("cost", "tokens"):
        done = cli("compare", *files, f"--fail-over={measure}=10%")
        assert done.status == 2
        assert f"to {measure}: the totals of {file} leave out 1 call whose output is not known" in done.err
    assert re.search(r"^Cost +\$0.1000 +\$0.00\d0\+ +\? +\?$", done.out, re.M)
    assert cli("compare", *files, "--fail-over=duration=10%").status == 0
    assert json.loads(cli("compare", *files, "--json").out)["changes"]["costUsd"]["percent"] is None
    assert "at least $0.00" in cli("show", file).out
    assert re.search(r"^\w{32} .* (\$0.0010\+|\?)$", cli("report", file, "--by=trace").out, re.M)


def test_a_refused_call_leaves_nothing_out(cli, run, file):
    saved = Saved()
    saved.chat(0, 1000, cost=0.1)
    saved.span("chat", 0, 1, attributes={names.OPERATION: names.CHAT}, error="overloaded")
    assert cli("compare", run("base"), saved.write(file), "--fail-over=cost=0%").status == 0


def test_an_agents_own_totals_make_up_for_a_call_without_its_output(cli, run, file):
    saved = Saved()
    agent = saved.agent(None, 0, 1000)
    saved.chat(0, 500, agent, {names.USAGE_PARTIAL: True}, cost=0.05, tokens=(900, 0))
    saved.chat(999, 999, agent, {names.USAGE_SOURCE: "reconciled"}, cost=0.05, tokens=(0, 100))
    assert cli("compare", run("base"), saved.write(file), "--fail-over=cost=0%").status == 0


def test_a_damaged_line_may_have_been_a_call(cli, run):
    new = run("new")
    new.write_text(new.read_text() + new.read_text()[:200])
    done = cli("compare", run("base"), new, "--fail-over=cost=10%")
    assert done.status == 2
    assert f"the totals of {new} leave out 1 damaged line" in done.err


def test_an_estimated_cost_is_judged_and_said(cli, run, file):
    saved = Saved()
    saved.chat(0, 1, None, {names.COST_ESTIMATED: True}, cost=0.2)
    done = cli("compare", run("base"), saved.write(file), "--fail-over=cost=10%")
    assert done.status == 1
    assert f"the cost of 1 call in {file} is an estimate" in done.err
    assert "cost estimated for 1 call" in cli("report", file, columns=160).out


def test_a_failure_names_the_new_misses_and_simulated_usage(cli, run, file):
    saved = Saved()
    saved.chat(0, 1, None, miss("system_changed", 0.1, "system[0]") | {names.USAGE_SIMULATED: True}, cost=0.2)
    done = cli("compare", run("base"), saved.write(file), "--fail-over=cost=10%")
    assert "1 new cache miss: system_changed at system[0]" in done.err
    assert f"the usage of 1 call in {file} is simulated" in done.err
    assert "usage simulated for 1 call" in cli("report", file, columns=160).out
