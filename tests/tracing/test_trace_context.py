import asyncio
import json
import threading

import anthropic
import pytest

import otel_claude_agent as oca
from otel_claude_agent.testing import Reply, tool_use
from tests.integrations.anthropic_sdk.test_tools import loop
from tests.support.sdk_calls import QUESTION, USAGE


def test_it_needs_no_provider_and_traces_only_its_block(api):
    api.script(
        Reply(tool_use("log_in", {"user": "u", "password": "p"}), usage=USAGE),
        Reply("Hi", usage=USAGE),
        "After",
    )
    with oca.TraceContext(include_results=True) as trace:
        loop(api.client(), lambda call: {"content": "welcome"})
    api.client().messages.create(**QUESTION)

    assert [event["type"] for event in trace.events] == [
        *("llm_request", "llm_response", "tool_call", "tool_result", "llm_request", "llm_response")
    ]
    assert trace.events[2]["args"] == {"user": "u", "password": "***"}
    assert (trace.summary["toolCalls"], trace.summary["tokensIn"], trace.summary["tokensOut"]) == (1, 260, 14)
    assert json.loads(trace.format("json")) == {"trace": {"events": trace.events, "summary": trace.summary}}
    assert 'log_in(user="u", password="***")' in trace.format("text")
    assert "welcome" in trace.format("text")
    assert trace.format("spans").count('"gen_ai.operation.name"') == 3
    with pytest.raises(ValueError, match="text, json or spans"):
        trace.format("yaml")


def test_each_task_and_thread_has_its_own(api, spans):
    api.responder = lambda request: Reply("Hi", delay=0.01)

    async def ask(client, times):
        async with oca.TraceContext() as trace:
            for _ in range(times):
                await client.messages.create(**QUESTION)
        return trace.summary["modelCalls"]

    async def main():
        async with api.async_client() as client:
            return await asyncio.gather(*(ask(client, times) for times in (1, 2, 3)))

    with oca.TraceContext() as outer:
        other = threading.Thread(target=api.client().messages.create, kwargs=QUESTION)
        other.start()
        assert asyncio.run(main()) == [1, 2, 3]
        other.join()

    assert (outer.summary["modelCalls"], len(spans.all)) == (6, 7)


def test_a_cost_is_asserted_only_if_it_is_known(api):
    def ask(**changes):
        return api.client(max_retries=0).messages.create(**QUESTION | changes)

    def refuses(trace, why, usd=1):
        with pytest.raises(AssertionError, match=why):
            trace.assert_cost_below(usd)

    with oca.TraceContext() as trace:
        assert trace.summary["costUsd"] == 0
        refuses(trace, "no Claude call was made")
        with pytest.raises(anthropic.BadRequestError):
            ask()
        refuses(trace, "every Claude call failed")
        api.responder = lambda request: Reply("Hi", usage=USAGE)
        ask()
        trace.assert_cost_below(1)
        refuses(trace, r"(?s)is not below.*What filled the bill.*Output", trace.summary["costUsd"])
        stream = ask(stream=True)
        next(stream)
        refuses(trace, "still running")
        stream.close()
        refuses(trace, "ended before its usage was counted")
        ask(model="claude-unheard-of")
        refuses(trace, "no known price")
    with pytest.raises(ValueError, match="above 0"):
        trace.assert_cost_below(float("nan"))
    assert "What filled the bill" in trace._repr_html_()
