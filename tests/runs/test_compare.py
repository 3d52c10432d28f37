import json

import pytest

from tests.runs.saved import Saved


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


def test_a_regression_is_named(cli, run):
    done = cli("compare", run("base"), run("new", cost=0.2), "--fail-over=cost=10%", "--fail-over=tokens=1%")
    assert done.err == "otel-claude: cost rose from $0.1000 to $0.2000 (+100.0%), over the limit of 10%\n"


def test_a_run_without_model_calls_does_not_pass_the_guard(cli, run, file):
    saved = Saved()
    saved.span("start-up", 0, 1)
    done = cli("compare", run("base"), saved.write(file), "--fail-over=cost=10%")
    assert done.status == 2
    assert f"{file} holds no billed model call" in done.err
