"""Three causes are planted in three days of a made-up service, and one command names each."""

import json
import re
from pathlib import Path

import pytest

from tests.support import service
from tests.support.service import INPUT_LIMIT, OPUS, SONNET, Service


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    return Service().three_days().write(tmp_path_factory.mktemp("service") / "service.jsonl")


def attention(printed):
    """The report's alerts, each on one line."""
    section = printed.partition("Needs attention\n")[2].partition("\n\n")[0]
    return [" ".join(alert.split()) for alert in section.split("! ")[1:]]


@pytest.mark.parametrize("since", [[], ["--since=2027-01-02"], ["--since=2027-01-02T18:00"]])
def test_compare_names_the_customer_that_moved_to_a_dearer_model(since, cli, troubled):
    command = ("compare", troubled, "--split=2027-01-03", *since)
    first_line = cli(*command, columns=200).out.splitlines()[0]
    assert first_line.startswith("customer=acme on /rag: +$")
    assert first_line.endswith(f" from {OPUS} in place of {SONNET}.")
    found = json.loads(cli(*command, "--json").out)
    first = found["drivers"][0]
    assert (first["where"], first["reason"]) == ({"customer": "acme", "http.route": "/rag"}, "model")
    change = sum(driver["changeUsd"] for driver in found["drivers"])
    assert change == pytest.approx(found["changes"]["costUsd"]["change"])


def test_report_names_the_slow_tool(cli, troubled):
    [alert] = attention(cli("report", troubled, "--since=2027-01-03").out)
    assert alert.startswith("The tool search_docs took 80% of the time: p50 1")


def test_report_names_the_burst_of_429s_and_who_caused_it(cli, report, troubled):
    errors, limit, _ = attention(cli("report", troubled).out)
    assert errors.startswith(
        "rate_limit_error (429): 2 calls failed and 20 attempts were retried, all within"
    )
    assert "at 2027-01-02T14:00." in errors
    assert limit.startswith(f"{SONNET} used 100% of its limit of 400,000 input tokens a minute.")
    assert limit.endswith("at 2027-01-02T14:00, 100% from customer=globex.")
    found = report(troubled)
    assert found["summary"]["retries"] == 20
    assert found["time"]["retryWaitMs"] == 20 * service.RETRY_WAIT_SECONDS * 1000
    fullest = {"name": "input_tokens", "model": SONNET, "limit": INPUT_LIMIT, "leastRemaining": 0}
    assert found["rateLimits"][0].items() >= fullest.items()


def test_show_has_every_call_that_was_retried(cli, troubled):
    shown = cli("show", "--errors", troubled).out
    assert shown.count(f"chat {SONNET}") == service.RETRIED_REQUESTS
    assert shown.count("! Retry: rate_limit_error · 429 · waited 2.0s") == 20
    assert shown.count("failed: rate_limit_error 429") == service.FAILED_REQUESTS


def test_a_healthy_service_needs_no_attention_and_no_customer_is_blamed(cli, file):
    Service().three_days(healthy=True).write(file)
    assert "Needs attention" not in cli("report", file).out
    assert "in place of" not in cli("compare", file, "--split=2027-01-03", "--since=2027-01-02").out


@pytest.mark.parametrize("columns", [80, 120])
def test_the_report_fits_two_screens_and_has_no_raw_ids(columns, cli, troubled):
    lines = cli("report", troubled, columns=columns).out.splitlines()
    assert len(lines) <= 60
    assert max(map(len, lines)) <= columns
    assert not any("trace:" in line for line in lines)


def test_the_guide_shows_what_its_commands_print(cli, troubled):
    guide = (Path(__file__).parents[2] / "docs" / "on-call.md").read_text()
    printed = []
    for language, block in re.findall(r"```(\w*)\n(.*?)```", guide, re.DOTALL):
        if language == "sh":
            commands = [
                line.replace("service.jsonl", str(troubled)).split()[1:] for line in block.splitlines()
            ]
            outputs = [cli(*command).out for command in commands if "--csv" not in command]
            printed = [line.rstrip() for out in outputs for line in out.splitlines()]
        else:
            assert set(block.splitlines()) - {"..."} <= set(printed)
