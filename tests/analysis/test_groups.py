"""What each customer cost: `--by` with several keys, `--where` and `--csv`."""

import csv
import io
import json
import time

import pytest

from otel_claude_agent.render.notebook import load
from otel_claude_agent.spans import names
from tests.support.saved import SONNET, Saved, at

HOUR = 3_600_000
CUSTOMER = names.LABEL_PREFIX + "customer"


def hour(number):
    return time.strftime("%Y-%m-%dT%H:00", time.localtime(at(number * HOUR) // 10**9))


def rows_of(done):
    assert done.status == 0, done.err
    return list(csv.DictReader(io.StringIO(done.out)))


@pytest.fixture
def requests(file):
    """Each has a model call that asks for a tool, the tool, and a call to a cheaper model."""
    saved = Saved()
    for number, (customer, cost) in enumerate((("globex", 1.0), ("globex-eu", 2.0), ("globex", 4.0))):
        start, label = number * HOUR, {CUSTOMER: customer}
        request = saved.span("POST", start, start + 90, attributes={"http.route": f"/v{number % 2}"})
        saved.chat(start, start + 30, request, label | {names.REQUEST_ID: f"req_{number}"}, cost=cost)
        saved.tool("search", start + 30, start + 60, request, label)
        saved.chat(start + 60, start + 90, request, label, model="claude-haiku-4-5", cost=0.25)
    return saved.write(file)


@pytest.mark.parametrize(
    ("where", "usd", "tools"),
    [
        (["customer=globex"], 5.5, 2),
        (["http.route=/v1"], 2.25, 1),
        (["customer=globex", f"model={SONNET}"], 5, 2),
        (["model=claude-haiku-4-5"], 0.75, 0),
        (["request_id=req_1"], 2, 1),
        (["anthropic.request.id=req_1"], 2, 1),
        ([f"hour={hour(2)}"], 4.25, 1),
    ],
)
def test_where_is_exact_and_alike_in_every_command(where, usd, tools, cli, report, requests):
    options = [f"--where={condition}" for condition in where]
    summary = report(requests, *options)["summary"]
    assert (summary["costUsd"], summary["toolCalls"]) == (usd, tools)
    assert (
        json.loads(cli("show", requests, "--trace-format=json", *options).out)["trace"]["summary"] == summary
    )
    assert json.loads(cli("compare", requests, requests, "--json", *options).out)["new"]["costUsd"] == usd
    assert load(requests, where=dict(condition.split("=") for condition in where)).summary == summary


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--where=customer=glob", "the values of customer are globex, globex-eu"),
        ("--where=customer", "--where takes KEY=VALUE"),
        ("--where=custmer=globex", "no call has a label or an attribute named 'custmer'"),
        ("--by=customer,", "give one key or several"),
    ],
)
def test_a_mistake_is_named(option, words, cli, requests):
    done = cli("report", requests, option)
    assert done.status == 2
    assert words in done.err


def test_a_row_for_each_combination_in_the_order_of_time(cli, report, requests):
    rows = report(requests, "--by=customer,hour")["by"]["customer,hour"]
    assert [(*row["where"].values(), row["costUsd"]) for row in rows] == [
        ("globex", hour(0), 1.25),
        ("globex-eu", hour(1), 2.25),
        ("globex", hour(2), 4.25),
    ]
    table = cli("report", requests, "--by=hour", "--top=1").out.partition("By hour")[2].splitlines()
    assert [(line.split()[0], line.split()[-1]) for line in table[2:4]] == [
        ("2", "$3.5000"),
        (hour(2), "$4.2500"),
    ]


@pytest.mark.parametrize(("unlabelled", "is_said"), [(10.0, True), (9.0, False)])
def test_a_table_says_when_a_tenth_of_the_cost_has_no_label(unlabelled, is_said, cli, file):
    saved = Saved()
    saved.chat(0, 1, None, {CUSTOMER: "acme"}, cost=100 - unlabelled)
    saved.chat(0, 1, cost=unlabelled)
    words = "of the cost has no value for customer"
    assert (words in cli("report", saved.write(file), "--by=customer").out) == is_said
    assert (words in cli("report", file, "--by=customer", "--csv").err) == is_said
    assert (words in cli("compare", file, file, "--by=customer").err) == is_said


def test_the_csv_of_a_table_has_the_figures_of_the_json(cli, report, requests):
    rows = rows_of(cli("report", requests, "--csv", "--by=customer,http.route"))
    for row, expected in zip(
        rows, report(requests, "--by=customer,http.route")["by"]["customer,http.route"], strict=True
    ):
        del expected["name"]
        expected = expected.pop("where") | expected
        assert list(row.items()) == [
            (key, "" if value is None else str(value)) for key, value in expected.items()
        ]


def test_the_csv_of_the_calls_has_the_rows_of_load(cli, requests):
    rows = rows_of(cli("report", requests, "--csv"))
    calls = [step for step in load(requests).steps if step["operation"] == "chat"]
    assert [(row.pop("customer"), row.pop("http.route")) for row in rows[1:3]] == [
        ("globex", "/v0"),
        ("globex-eu", "/v1"),
    ]
    assert rows[2] == {key: "" if calls[2][key] is None else str(calls[2][key]) for key in rows[2]}
    assert sum(float(row["costUsd"]) for row in rows) == 7.75


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *(
            (formula, f"'{formula}")
            for formula in ("=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\n=1", "\uff1d1")
        ),
        ("\t=1", "\\t=1"),
        ("\x1b[2J", "\\x1b[2J"),
        ('a, "b"\nç', 'a, "b"\nç'),
    ],
)
def test_text_stays_text_in_a_spreadsheet(text, cell, cli, file):
    saved = Saved()
    saved.chat(
        0,
        1,
        None,
        {CUSTOMER: text, names.LABEL_PREFIX + "=key": "v", names.LABEL_PREFIX + "step": "v"},
        model=text,
    )
    [row] = rows_of(cli("report", saved.write(file), "--csv"))
    assert (row["customer"], row["model"], row["'=key"], row["label.step"], row["step"]) == (
        cell,
        cell,
        "v",
        "v",
        "1",
    )
    assert rows_of(cli("report", file, "--csv", "--by=customer"))[0]["customer"] == cell


def test_an_unpriced_call_has_an_empty_cost_and_a_warning(cli, file):
    saved = Saved()
    saved.chat(0, 1, model="mystery", cost=None)
    done = cli("report", saved.write(file), "--csv")
    assert rows_of(done)[0]["costUsd"] == ""
    assert "No price is known for calls to mystery" in done.err
