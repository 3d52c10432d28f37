"""The busiest minute, as each limit counts it."""

import random

import pytest

from otel_claude_agent.spans import names
from tests.support.saved import SONNET, Saved

SECOND = 1000


def peaks(found):
    return {row["name"]: row["peakPerMinute"] for row in found["rateLimits"]}


def limit(remaining):
    bucket = {names.RATE_LIMIT_NAME: "input_tokens", names.RATE_LIMIT_LIMIT: 1000}
    return bucket | {names.RATE_LIMIT_REMAINING: remaining}


def test_cache_reads_batches_and_refused_requests_do_not_count(report, file):
    saved, cached = Saved(), {names.CACHE_READ_TOKENS: 9000, names.CACHE_WRITE_TOKENS: 700}
    saved.chat(0, 1, None, cached, tokens=(10_000, 50))
    saved.chat(0, 1, None, {names.USAGE_SOURCE: "batch", names.SERVICE_TIER: "batch"})
    refused = {names.OPERATION: names.CHAT, names.REQUEST_MODEL: SONNET, names.STATUS_CODE: 429}
    saved.span("chat", 0, 1, None, refused, error="too many")
    assert peaks(report(saved.write(file))) == {"requests": 1, "input_tokens": 1000, "output_tokens": 50}


@pytest.mark.parametrize("seed", range(3))
def test_the_minute_slides_and_each_key_has_its_own_peak(seed, report, file):
    chance, saved = random.Random(seed), Saved()
    calls = [(chance.randrange(300), chance.randrange(1, 999), chance.choice("ab")) for _ in range(40)]
    for second, tokens, team in calls:
        saved.chat(
            second * SECOND,
            second * SECOND + 1,
            None,
            {names.LABEL_PREFIX + "team": team},
            tokens=(tokens, 1),
        )

    def peak(teams):
        own = [(second, tokens) for second, tokens, team in calls if team in teams]
        return max(sum(tokens for at, tokens in own if start <= at < start + 60) for start in range(300))

    found = report(saved.write(file), "--by=team")
    assert peaks(found)["input_tokens"] == peak("ab")
    by_team = {row["name"]: row["peakInputTokensPerMinute"] for row in found["by"]["team"]}
    assert by_team == {"a": peak("a"), "b": peak("b")}


def test_a_long_reply_counts_as_it_is_generated(report, file):
    saved = Saved()
    saved.chat(0, 310 * SECOND, tokens=(10, 31_000))
    assert peaks(report(saved.write(file)))["output_tokens"] == 6000


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("us.anthropic.claude-sonnet-4-6", {"tokens": 1500}),
        ("us.anthropic.claude-opus-4-8", {"tokens": 2500}),
        ("us.anthropic.claude-sonnet-5", {"tokens": 2000}),
        ("a-profile", {"input_tokens": 1000, "output_tokens": 100}),
    ],
)
def test_bedrock_counts_output_several_times(model, expected, report, file):
    saved = Saved()
    saved.chat(0, 1, None, {names.PROVIDER: "aws.bedrock"}, model=model)
    assert peaks(report(saved.write(file))) == {"requests": 1, **expected}


@pytest.mark.parametrize(("remaining", "is_near"), [(200, True), (210, False)])
def test_a_limit_needs_attention_from_four_fifths_on(remaining, is_near, cli, file):
    saved = Saved()
    saved.chat(0, 1, None, limit(900))
    saved.chat(0, 1, None, limit(remaining))
    printed = cli("report", saved.write(file)).out
    assert "Rate limit, a minute" in printed
    assert ("of its limit of 1,000 input tokens" in printed) == is_near


def test_the_headers_of_a_retried_429_count(report, file):
    saved = Saved()
    saved.chat(0, 9, None, limit(900), events=[(names.RETRY_EVENT, 1, limit(0))])
    assert report(saved.write(file))["rateLimits"][0]["leastRemaining"] == 0


def test_a_limit_that_no_response_named_is_unknown(report, cli, file):
    saved = Saved()
    saved.chat(0, 9, events=[(names.RETRY_EVENT, 1, {names.STATUS_CODE: 429})])
    assert {(row["limit"], row["leastRemaining"]) for row in report(saved.write(file))["rateLimits"]} == {
        (None, None)
    }
    assert f"The busiest minute of {SONNET} had 1,000 input tokens" in cli("report", file).out
