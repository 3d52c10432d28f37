"""`report --by`, the filters, runs and conversations, and `load`."""

import html
import json
import time
from datetime import UTC, datetime

import pytest

from otel_claude_agent.render.notebook import load
from otel_claude_agent.spans import names
from tests.support.saved import HOSTILE, Saved, agent_run

HOUR = 3_600_000
CUSTOMER = names.LABEL_PREFIX + "customer"


def costs(rows):
    return {row["name"]: row["costUsd"] for row in rows}


@pytest.fixture
def days(file, monkeypatch):
    """Three runs, at noon UTC on 2, 3 and 4 January, that cost $1, $2 and $4. The clock is 13 hours ahead."""
    monkeypatch.setenv("TZ", "AHEAD-13")
    time.tzset()
    saved = Saved()
    for day in (2, 0, 1):
        run, start = {names.RUN_ID: f"run {day}"}, day * 24 * HOUR
        agent = saved.agent(None, start, start + 100, None, run | {names.CONVERSATION_ID: f"ticket-{day}7"})
        saved.chat(start, start + 50, agent, run, cost=2.0**day)
        saved.tool(f"tool {day}", start + 50, start + 90, agent, run)
    yield saved.write(file)
    monkeypatch.undo()
    time.tzset()


def test_a_key_is_a_label_or_an_attribute_of_the_span_one_above_or_the_resource(report, file):
    saved = Saved(resource={"region": "north", "http.route": "not this"})
    request = saved.span("GET", 0, 10, attributes={"http.route": "/ask", "customer": "not this", "tier": 2})
    site = {names.CODE_FILE: "app.py", names.CODE_LINE: 31}
    saved.chat(1, 2, saved.span("handler", 0, 9, request), site | {CUSTOMER: "acme"}, cost=1.0)
    saved.chat(3, 4, request, {CUSTOMER: "acme", "tier": 3}, cost=2.0)
    saved.chat(5, 6, cost=4.0)
    keys = ("customer", "http.route", "tier", "region", "site")
    found = report(saved.write(file), *(f"--by={key}" for key in keys))
    assert {key: costs(rows) for key, rows in found["by"].items()} == {
        "customer": {"(none)": 4, "acme": 3},
        "http.route": {"not this": 4, "/ask": 3},
        "tier": {"(none)": 4, "3": 2, "2": 1},
        "region": {"north": 7},
        "site": {"(none)": 6, "app.py:31": 1},
    }
    assert found["by"]["customer"][0].keys() > found["models"][0].keys()


def test_a_key_that_no_call_has_is_named(cli, days):
    done = cli("report", days, "--by", "custmer")
    assert done.err == "otel-claude: no call has a label or an attribute named 'custmer'\n"


def test_days_are_local(report, days):
    assert costs(report(days, "--by=day")["by"]["day"]) == {"2027-01-03": 1, "2027-01-04": 2, "2027-01-05": 4}


@pytest.mark.parametrize(
    ("filters", "cost"),
    [
        (["--since=2027-01-04"], 6),
        (["--until=2027-01-04"], 3),
        (["--since=2027-01-03T12:00Z", "--until=2027-01-04T12:00Z"], 2),
        (["--until=2027-01-04 00:59"], 1),
        (["--since=9999d"], 7),
        (["--last"], 4),
        (["--conversation=ticket-17"], 2),
        (["--conversation=ticket-0"], 1),
    ],
)
def test_filters_work_alike_in_all_three_commands(filters, cost, report, cli, days):
    found = report(days, *filters)
    assert found["summary"]["costUsd"] == sum(part["costUsd"] for part in found["parts"]) == cost
    assert found["summary"]["toolCalls"] == found["summary"]["modelCalls"] == found["traces"] == found["runs"]
    assert f"${cost}.0000" in cli("show", days, *filters).out.splitlines()[-1]
    assert json.loads(cli("compare", "--json", days, days, *filters).out)["new"]["costUsd"] == cost


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        (["--since=01/02/2027"], "--since takes a date (2027-01-31)"),
        (["--since=2027-01-05", "--until=2027-01-03"], "--since must be earlier than --until"),
        (["--since=2028-01-01"], "the steps are from 2027-01-03 01:00:00 AHEAD to 2027-01-05"),
        (["--conversation=ticket"], "3 conversations start with 'ticket'"),
        (["--conversation=other"], "no conversation is named 'other'"),
    ],
)
def test_a_filter_that_cannot_be_used_says_why(filters, message, cli, days):
    done = cli("report", days, *filters)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_step_keeps_its_number_under_a_filter(cli, days):
    assert "\n8 ├ chat" in cli("show", days, "--last").out
    assert "$4.0000" in cli("show", days, "--step=8").out


def test_an_agent_is_the_sum_of_the_calls_that_are_left(cli, file):
    rows = cli("show", agent_run().write(file), "--since=2027-01-02T12:00:02Z").out.splitlines()[2:4]
    assert [(row.split()[0], row.split()[-1]) for row in rows] == [("1", "$0.0045"), ("8", "$0.0045")]


def test_compare_refuses_different_numbers_of_runs(cli, days, tmp_path):
    once = Saved()
    once.chat(0, 50, None, {names.RUN_ID: "base"}, cost=4.0)
    files = once.write(tmp_path / "base.jsonl"), days, "--fail-over=cost=10%"
    done = cli("compare", *files)
    assert (done.status, done.out) == (2, "")
    assert f"holds 1 run and {days} 3 runs: give --last" in done.err
    assert cli("compare", *files, "--last").status == 0
    assert cli("compare", *files, "--all-runs").status == 1


def test_last_says_so_when_a_file_names_no_run(cli, file):
    assert "name no run, so --last takes them all" in cli("show", "--last", agent_run().write(file)).err


CHATS = """
    import anthropic
    from opentelemetry import trace

    client = anthropic.Anthropic()
    with trace.get_tracer("app").start_as_current_span("batch") if {in_one_trace} else open(__file__):
        histories = {{name: [] for name in {names}}}
        for turn in range(3):
            for name, history in histories.items():
                history.append({{"role": "user", "content": f"{{name}} asks question {{turn}}."}})
                reply = client.messages.create(
                    model="claude-sonnet-4-6", max_tokens=9, system="Be kind. " * {length}, messages=history
                )
                history.append({{"role": "assistant", "content": reply.content}})
"""


@pytest.mark.parametrize(
    ("speakers", "length", "in_one_trace"),
    [(["Ann", "Bob"], 500, False), (["Ann", "Bob"], 500, True), (["Ann"], 1, False)],
    ids=["a trace a call", "one trace", "too short for fingerprints"],
)
def test_calls_that_continue_one_history_are_one_conversation(
    speakers, length, in_one_trace, shell, api, report
):
    api.responder = lambda request: "Hello."
    app = shell.write("app.py", CHATS.format(names=speakers, length=length, in_one_trace=in_one_trace))
    assert shell.otel_claude("run", "--save", "run.jsonl", "python", app).returncode == 0
    saved = shell.folder / "run.jsonl"
    conversations = report(saved)["conversations"]
    assert [row["modelCalls"] for row in conversations] == [3] * len(speakers)
    name = conversations[-1]["name"]
    alone = report(saved, "--conversation", name.partition(":")[2][:10])
    assert [(row["name"], row["modelCalls"]) for row in alone["conversations"]] == [(name, 3)]
    assert ("system" in {part["kind"] for part in alone["parts"]}) == (length > 1)


def test_load_gives_what_the_report_does(report, days):
    since = datetime(2027, 1, 3, tzinfo=UTC)
    run, found = load(days, since=since), report(days, "--since", since.isoformat())
    assert (run.summary, run.parts, run.fixes) == (found["summary"], found["parts"], found["fixes"])
    assert [(step["step"], step["operation"], step.get("costUsd")) for step in run.steps[:3]] == [
        (4, "invoke_agent", None),
        (5, "chat", 2),
        (6, "execute_tool", None),
    ]
    assert "$6.0000" in repr(run)
    assert "What filled the bill" in str(run)


def test_load_raises_and_warns_as_python_does(file, tmp_path):
    with pytest.raises(ValueError, match="cannot read"):
        load(tmp_path / "absent")
    file.write_text(agent_run().text + '{"resourceSpans":[{')
    with pytest.warns(UserWarning, match="line 9 is torn"):
        assert load(str(file)).summary["modelCalls"] == 3


def test_a_notebook_gets_text_as_text(file):
    drawing = load(agent_run(HOSTILE).write(file))._repr_html_()
    assert "<script>" not in drawing
    assert "<script>alert(1)</script>" in html.unescape(drawing)
    assert "What filled the bill" in drawing
