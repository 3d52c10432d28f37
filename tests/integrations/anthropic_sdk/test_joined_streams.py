"""A middleware's stream of several requests keeps what they cost, however it ends."""

import asyncio
import contextlib

import anthropic
import pytest

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Rejection, Reply
from tests.support.sdk_calls import QUESTION, error_of, needs_current_sdk, only, tokens

pytestmark = needs_current_sdk

USAGE = {"input_tokens": 1000, "output_tokens": 2000}
ONE_REQUEST, ITS_INPUT = (1000 * 3 + 2000 * 15) / 1e6, 1000 * 3 / 1e6


def resumable():
    details = {"type": "max_tokens", "resumption": {"type": "available", "token": "t"}}
    return Reply("So far", stop_reason="max_tokens", usage=USAGE, fields={"stop_details": details})


def settings():
    return {"middleware": [anthropic.BetaAutoResumeMiddleware(max_resumes=5)], "max_retries": 0}


def read_events(api):
    with api.client(**settings()).beta.messages.stream(**QUESTION) as stream:
        stream.until_done()


def read_events_async(api):
    async def main():
        async for _ in await api.async_client(**settings()).beta.messages.create(**QUESTION, stream=True):
            pass

    asyncio.run(main())


def read_bytes(api):
    messages = api.client(**settings()).beta.messages
    with messages.with_streaming_response.create(**QUESTION, stream=True) as response:
        list(response.iter_bytes())


@pytest.mark.parametrize("read", [read_events, read_events_async, read_bytes])
@pytest.mark.parametrize("finished", [1, 2])
def test_a_resumed_stream_whose_next_request_fails(api, spans, read, finished):
    api.script(*(resumable() for _ in range(finished)), Rejection(529, "overloaded_error"))
    with contextlib.suppress(anthropic.APIError):
        read(api)
    span = only(spans.all)
    assert (error_of(span), tokens(span)) == ("overloaded_error", (1000 * finished, 2000 * finished))
    assert span.attributes[names.COST] == pytest.approx(finished * ONE_REQUEST)
    assert names.USAGE_PARTIAL not in span.attributes


def test_a_resumed_stream_that_breaks_has_the_last_input_too_and_says_that_it_is_partial(api, spans):
    api.script(resumable(), Reply("And " * 30, usage=USAGE, break_after=4, break_with="overloaded_error"))
    with pytest.raises(anthropic.APIError):
        read_events(api)
    attributes = only(spans.all).attributes
    assert attributes[names.COST] == pytest.approx(ONE_REQUEST + ITS_INPUT)
    assert attributes[names.USAGE_PARTIAL]


def test_a_resumed_stream_that_ends_well_counts_each_request_once(api, spans):
    api.script(resumable(), Reply("The end.", usage=USAGE))
    read_events(api)
    assert only(spans.all).attributes[names.COST] == pytest.approx(2 * ONE_REQUEST)


def test_a_refused_stream_whose_fallback_fails(api, spans):
    refusal = {"stop_details": {"type": "refusal", "category": "cyber", "fallback_credit_token": "t"}}
    api.script(Reply("Well", stop_reason="refusal", usage=USAGE, fields=refusal), Rejection())
    client = api.client(middleware=[anthropic.BetaRefusalFallbackMiddleware([{"model": "claude-haiku-4-5"}])])
    with anthropic.BetaFallbackState(), contextlib.suppress(anthropic.APIError):
        list(client.beta.messages.create(**QUESTION, stream=True))
    assert only(spans.all).attributes[names.COST] == pytest.approx(ONE_REQUEST)
