"""Errors and retries by type, and replies that stopped early."""

import anthropic
import pytest

import otel_claude_agent as oca
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Rejection, Reply, ScriptedAPI
from tests.support.saved import SONNET, Saved

MINUTE = 60_000
REQUEST = {"model": SONNET, "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}


def counts(found):
    return [(row["type"], row["errorCode"], row["calls"], row["retries"]) for row in found["errors"]]


def test_what_the_real_sdk_met(cli, report, file):
    bucket = "anthropic-ratelimit-input-tokens"
    script = (
        Rejection(429, "rate_limit_error"),
        Rejection(529, "overloaded_error"),
        Reply(
            "Hel",
            stop_reason="max_tokens",
            headers={f"{bucket}-limit": "9000", f"{bucket}-remaining": "1000"},
        ),
        Reply("No.", stop_reason="refusal"),
        Rejection(429, "rate_limit_error", error_code="enforced_spend_limit_reached"),
    )
    with ScriptedAPI(*script) as api, oca.configure(save=str(file)), api.client() as client:
        patient = client.with_options(max_retries=2)
        request_id = patient.messages.create(**REQUEST)._request_id
        patient.messages.create(**REQUEST)
        with pytest.raises(anthropic.RateLimitError):
            client.with_options(max_retries=0).messages.create(**REQUEST)
    found = report(file)
    assert counts(found) == [
        ("rate_limit_error", "enforced_spend_limit_reached", 1, 0),
        ("rate_limit_error", None, 0, 1),
        ("overloaded_error", None, 0, 1),
    ]
    assert [(row["reason"], row["firstStep"]) for row in found["earlyStops"]] == [
        ("max_tokens", 1),
        ("refusal", 2),
    ]
    assert found["time"]["retryWaitMs"] > 0
    assert found["rateLimits"][0].items() >= {"name": "input_tokens", "leastRemaining": 1000}.items()
    assert report(file, f"--where=request_id={request_id}")["summary"]["retries"] == 2
    printed = cli("report", file, columns=200).out
    assert "1 call failed. This is the monthly spend cap and no rate limit" in printed
    assert "1 reply was cut off at max_tokens. See step 1." in printed


def test_the_retries_of_older_runs(report, file):
    saved = Saved()
    saved.chat(0, 9, events=[(names.RETRY_EVENT, 1, {names.STATUS_CODE: status}) for status in (429, 503)])
    saved.chat(10, 19, None, {names.RESEND_COUNT: 1})
    told_by_the_cli = {names.STATUS_CODE: 429, names.ERROR_TYPE: "rate_limit", names.RETRY_DELAY_MS: 4}
    agent = saved.agent(None, 20, 40, events=[(names.RETRY_EVENT, 21, told_by_the_cli)])
    saved.chat(25, 30, agent, {names.RESEND_COUNT: 1})
    found = report(saved.write(file))
    assert counts(found) == [("rate_limit_error", None, 0, 2), ("503", None, 0, 1), ("unknown", None, 0, 1)]
    assert found["summary"]["retries"] == 4


@pytest.mark.parametrize(
    ("minutes", "words"),
    [
        ((30, 31, 39), ", all within 9m00s at"),
        ((0, 30, 31, 32, 90), ", 3 of them within 2m00s at"),
        ((30, 31, 40), None),
        ((30, 31), None),
        ((0, 30, 31, 32, 60, 90), None),
    ],
)
def test_a_burst_is_most_of_the_errors_within_ten_minutes(minutes, words, cli, file):
    saved = Saved()
    saved.chat(0, 1)
    for minute in minutes:
        saved.chat(minute * MINUTE, minute * MINUTE + 1, error="overloaded")
    printed = cli("report", saved.write(file), columns=200).out
    assert words in printed if words else "within" not in printed


def test_the_summary_has_what_a_budget_and_auto_cache_did(cli, report, file):
    saved = Saved()
    saved.chat(0, 900, None, {names.AUTO_CACHE_SAVED: -0.08})
    saved.chat(0, 900, None, {names.AUTO_CACHE_SAVED: 0.5})
    saved.span(
        "chat", 0, 1, None, {names.OPERATION: names.CHAT, names.REQUEST_MODEL: SONNET}, error="no more"
    )
    file.write_text(saved.text.replace("tool_error", "budget_exceeded"))
    found = report(file)
    assert found["summary"].items() >= {"autoCacheSavedUsd": 0.42, "refusedCalls": 1}.items()
    assert found["latency"][0]["calls"] == found["rateLimits"][0]["peakPerMinute"] == 2
    assert "--auto-cache saved $0.42 · 1 refused by a budget" in cli("report", file, columns=200).out
