"""Spans have their real times while a program's test has frozen the clock."""

import time

import pytest

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply
from tests.support.clients import SdkWay, Way

freezegun = pytest.importorskip("freezegun")


@pytest.mark.parametrize(
    "way",
    [SdkWay("Anthropic", stream=True), Way("httpx", "chat", True), Way("boto3", "converse", True)],
    ids=str,
)
def test_a_call_takes_the_time_that_it_took(api, spans, way):
    api.script(Reply("Hello", delay=0.05))
    began_ns = time.time_ns()
    with freezegun.freeze_time("2024-05-01"):
        way.ask(api.url)
    [span] = spans.chats
    first_chunk_ns = span.attributes[names.TIME_TO_FIRST_CHUNK] * 1e9
    assert began_ns <= span.start_time < span.end_time <= time.time_ns()
    assert 50e6 <= first_chunk_ns <= span.end_time - span.start_time
