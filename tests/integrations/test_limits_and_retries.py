"""Rate limits, error codes and retries are on the span, on every route."""

import time
from types import SimpleNamespace

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Rejection, Reply
from otel_claude_agent.wire.rate_limits import fullest_bucket
from tests.conftest import UNSERVED_URL
from tests.support.clients import EVERY_WAY, bedrock_client, call_bedrock
from tests.support.sdk_calls import QUESTION, only

SPEND_CAP = "enforced_spend_limit_reached"


def limit_headers(prefix="", **buckets):
    return {
        f"{prefix}anthropic-ratelimit-{name.replace('_', '-')}-{part}": str(count)
        for name, counts in buckets.items()
        for part, count in zip(("limit", "remaining"), counts, strict=True)
    }


NEARLY_FULL = limit_headers(requests=(50, 49), input_tokens=(400_000, 20_000), output_tokens=(8000, 4000))
FULL = limit_headers(requests=(50, 0), input_tokens=(400_000, 20_000))


def limit_in(attributes):
    keys = (names.RATE_LIMIT_NAME, names.RATE_LIMIT_LIMIT, names.RATE_LIMIT_REMAINING)
    return tuple(map(attributes.get, keys))


def cause_in(event):
    return tuple(map(event.attributes.get, (names.STATUS_CODE, names.ERROR_TYPE, names.ERROR_CODE)))


@pytest.mark.parametrize("way", EVERY_WAY, ids=str)
def test_the_fullest_bucket_of_an_answer_and_of_a_refusal(api, spans, way):
    api.script(Reply("Hello", headers=NEARLY_FULL))
    headers = {**FULL, "x-should-retry": "false"}
    api.script(Rejection(429, "rate_limit_error", headers=headers, error_code=SPEND_CAP))
    way.ask(api.url)
    way.ask_despite_errors(api.url)
    answered, refused = (span.attributes for span in spans.chats)
    assert limit_in(answered) == ("input_tokens", 400_000, 20_000)
    assert limit_in(refused) == ("requests", 50, 0)
    assert names.ERROR_CODE not in answered
    # Bedrock's own errors have no such code, and botocore keeps none.
    assert refused.get(names.ERROR_CODE) == (None if way.client == "boto3" else SPEND_CAP)


@pytest.mark.parametrize("stream", [False, True])
def test_a_retry_of_the_sdk_has_its_cause_and_its_wait(api, spans, stream):
    ramp = Rejection(429, "rate_limit_error", "", {**FULL, "retry-after-ms": "30"}, "ramp_limit_exceeded")
    api.script(ramp, Rejection(529, "overloaded_error"), Reply("Hello", headers=NEARLY_FULL))
    list(api.client().messages.create(**QUESTION, stream=stream))
    span = only(spans.chats)
    limited, overloaded = span.events
    # The SDK closes a stream's error unread.
    assert cause_in(limited) == (429, "rate_limit_error", None if stream else "ramp_limit_exceeded")
    assert cause_in(overloaded) == (529, "overloaded_error", None)
    assert [event.attributes[names.RETRY_DELAY_MS] for event in span.events] == [30, 1]
    assert overloaded.timestamp - limited.timestamp >= 30e6
    assert (limit_in(limited.attributes)[0], limit_in(span.attributes)[0]) == ("requests", "input_tokens")


def test_a_retry_after_a_lost_connection(spans, monkeypatch):
    monkeypatch.setattr("anthropic._base_client.INITIAL_RETRY_DELAY", 0.004)
    with pytest.raises(anthropic.APIConnectionError):
        anthropic.Anthropic(base_url=UNSERVED_URL, max_retries=1).messages.create(**QUESTION)
    [event] = only(spans.chats).events
    assert "Connect" in event.attributes[names.ERROR_TYPE]
    assert event.attributes[names.RETRY_DELAY_MS] in (3, 4)


@pytest.mark.parametrize("stream", [False, True])
def test_a_retry_of_boto3_has_its_cause_and_its_wait(api, spans, monkeypatch, stream):
    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=lambda seconds: time.sleep(0.03)))
    api.script(Rejection(429, "ThrottlingException"), "Hello")
    list(call_bedrock(bedrock_client(api.url, attempts=2), "converse", stream).get("stream", ()))
    span = only(spans.chats)
    [event] = span.events
    assert cause_in(event) == (429, "ThrottlingException", None)
    waited_ms = event.attributes[names.RETRY_DELAY_MS]
    assert 30 <= waited_ms <= (span.end_time - event.timestamp) / 1e6 + 1


COUNTS = st.tuples(st.integers(1, 10**7), st.integers(0, 10**7))


@given(
    st.dictionaries(st.sampled_from(["requests", "input_tokens", "output_tokens"]), COUNTS, min_size=1),
    st.sampled_from(["", "llm_provider-"]),
)
def test_no_bucket_is_fuller_than_the_one_that_is_named(buckets, prefix):
    name, limit, remaining = fullest_bucket(limit_headers(prefix, **buckets).get)
    assert (limit, remaining) == (buckets[name][0], min(buckets[name]))
    assert all(remaining / limit <= left / size for size, left in buckets.values())


@pytest.mark.parametrize(
    "counts", [(0, 0), ("many", 1), (5, -1), (5, ""), ("9" * 5000, 1)], ids=list("abcde")
)
def test_damaged_headers_name_no_bucket(counts):
    assert fullest_bucket(limit_headers(requests=counts).get) is None
