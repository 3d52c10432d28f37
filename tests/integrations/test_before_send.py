"""A policy sees, changes and refuses the calls of every client, with tracing or without."""

import asyncio
import copy
import json

import anthropic
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import context as otel_context

from otel_claude_agent import integrations
from otel_claude_agent.control.policies import Decision, Policy
from otel_claude_agent.core.errors import RequestRefusedError
from otel_claude_agent.instrumentor import instrument, uninstrument
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Rejection, Reply, tool_use
from otel_claude_agent.wire.breakpoints import NewBreakpoint, with_breakpoints
from otel_claude_agent.wire.formats import request_of
from tests.support.clients import (
    EVERY_WAY,
    MODEL,
    ON_BEDROCK,
    bedrock_client,
    converse_body,
    http_request,
)

QUESTION = NewBreakpoint("messages", 0, 0)


class OverBudgetError(RequestRefusedError):
    error_type = "over_budget"


class Spy(Policy):
    def __init__(self, *breakpoints, refuses=False):
        self.breakpoints, self.refuses = breakpoints, refuses
        self.requests, self.ended, self.rejections = [], [], []

    def before_send(self, request):
        self.requests.append(request)
        if self.refuses:
            raise OverBudgetError("The budget is spent.")
        return Decision(self.breakpoints, lambda: self.rejections.append(request), self.hear)

    def hear(self, call):
        self.ended.append(call)
        return {"spy.cost": call.response.cost_usd or 0.0}


CHANGEABLE = [way for way in EVERY_WAY if way.format != "chat"]


def is_marked(request):
    return "cache_control" in request.prompt["messages"][0]["content"][0]


def ask(api, text="Hi", **options):
    messages = [{"role": "user", "content": text}]
    return api.client().messages.create(model=MODEL, max_tokens=9, messages=messages, **options)


@pytest.mark.parametrize("way", EVERY_WAY, ids=str)
def test_a_policy_sees_a_call_and_its_cost_with_no_tracing(api, way):
    api.script("Hello")
    with integrations.enforce_in_block(spy := Spy(QUESTION)):
        way.ask(api.url)
    [request], [call], [sent] = spy.requests, spy.ended, api.requests
    assert (request.model, request.account.scope[0].startswith(api.url)) == (way.model, True)
    assert request.params["system"][0]["text"] == "Be brief."
    assert request.can_change == is_marked(sent) == (way.format != "chat")
    assert call.response.usage.output_tokens == sent.message["usage"]["output_tokens"]
    assert call.response.cost_usd > 0
    assert call.sent.scope[:2] == request.account.scope


@pytest.mark.parametrize("way", CHANGEABLE, ids=str)
def test_a_rejected_change_is_followed_by_the_programs_own_request_in_one_span(api, spans, way):
    api.responder = lambda request: Rejection() if is_marked(request) else "Hello"
    with integrations.enforce(spy := Spy(QUESTION)):
        assert way.ask(api.url)
    assert list(map(is_marked, api.requests)) == [True, False]
    assert len(spy.requests) == len(spy.rejections) == 1
    [span] = spans.chats
    assert span.status.is_ok
    assert span.attributes[names.RESEND_COUNT] == 1
    assert span.attributes["spy.cost"] == pytest.approx(span.attributes[names.COST])
    assert json.loads(spy.ended[0].sent.body)["messages"] == api.requests[1].prompt["messages"]


@pytest.mark.parametrize("way", EVERY_WAY, ids=str)
def test_a_refusal_reaches_the_program_and_ends_the_span(api, spans, way):
    earlier, later = Spy(), Spy(refuses=True)
    with integrations.enforce(earlier), integrations.enforce_in_block(later), pytest.raises(OverBudgetError):
        way.ask(api.url)
    assert (api.requests, len(later.requests)) == ([], 1)
    assert [span.attributes[names.ERROR_TYPE] for span in spans.all] == ["over_budget"]
    assert [(call.failure.type, call.sent) for call in earlier.ended] == [("over_budget", None)]


def test_an_error_that_is_not_about_the_body_is_not_sent_again(api):
    api.responder = lambda request: Rejection(401, "authentication_error")
    with integrations.enforce(spy := Spy(QUESTION)), pytest.raises(anthropic.AuthenticationError):
        ask(api)
    assert (len(api.requests), spy.rejections) == (1, [])


def test_the_programs_objects_are_left_as_they_were(api):
    api.responder = lambda request: Reply("Hello", tool_use("weather"))
    earlier = ask(api).content
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": earlier}]
    given = {"messages": messages, "extra_body": {"system": "Be brief."}}
    converse, (path, body) = converse_body("Be brief.", False), http_request("messages", False)
    before = copy.deepcopy((given, converse))
    with integrations.enforce(spy := Spy(NewBreakpoint("system", 0), NewBreakpoint("messages", 1, 1))):
        api.client().beta.messages.create(model=MODEL, max_tokens=9, betas=["a", "b"], **given)
    with integrations.enforce(Spy(QUESTION)), httpx.Client() as client:
        bedrock_client(api.url).converse(modelId=ON_BEDROCK, **converse)
        request = client.build_request("POST", api.url + path, json=body)
        assert client.send(request).request is request
    assert (given, converse, json.loads(request.content)) == (*before, body)
    sent = api.requests[1].body
    assert sent["system"] == [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    assert ["cache_control" in block for block in sent["messages"][1]["content"]] == [False, True]
    assert json.loads(json.dumps(spy.requests[0].params))["system"] == "Be brief."
    assert spy.requests[0].betas == "a,b"


def test_a_signed_request_is_not_changed(api):
    api.script("Hello")
    path, body = http_request("invoke", False)
    with integrations.enforce(spy := Spy(QUESTION)):
        httpx.post(api.url + path, json=body, headers={"x-amz-date": "20270101T000000Z"})
    assert (spy.requests[0].can_change, is_marked(api.requests[0])) == (False, False)


def test_a_policy_holds_where_tracing_is_suppressed_and_makes_no_span(api, spans):
    api.script(Reply(tool_use("weather")))
    token = otel_context.attach(otel_context.set_value("suppress_instrumentation", True))
    try:
        with integrations.enforce(spy := Spy()):
            ask(api, tools=[{"name": "weather", "input_schema": {"type": "object"}}])
    finally:
        otel_context.detach(token)
    assert (len(spy.ended), list(spans.all)) == (1, [])


def test_a_policy_outlasts_the_tracing_and_the_patches_go_with_the_last_of_them(api):
    original = vars(httpx.Client)["send"]
    with integrations.enforce(Spy(refuses=True)):
        instrument()
        uninstrument()
        with pytest.raises(OverBudgetError):
            ask(api)
    assert vars(httpx.Client)["send"] is original


def test_a_blocks_policy_follows_its_tasks_and_no_others(api):
    async def call():
        messages = [{"role": "user", "content": "Hi"}]
        return await api.async_client().messages.create(model=MODEL, max_tokens=9, messages=messages)

    async def main():
        outside = asyncio.create_task(call())
        with integrations.enforce_in_block(Spy(refuses=True)):
            inside = asyncio.create_task(call())
        return await asyncio.gather(outside, inside, return_exceptions=True)

    api.script("Hello")
    outside, inside = asyncio.run(main())
    assert (outside.content[0].text, type(inside)) == ("Hello", OverBudgetError)


@pytest.mark.expects_fault
@pytest.mark.parametrize("is_in_decision", [False, True])
def test_a_policys_own_fault_lets_the_call_go_as_it_was(api, is_in_decision):
    class Faulty(Policy):
        def before_send(self, request):
            if is_in_decision:
                return Decision([NewBreakpoint("messages", 7)])
            raise KeyError

    api.script("Hello")
    with integrations.enforce(Faulty()):
        assert ask(api).content[0].text == "Hello"
    assert api.requests[0].body["messages"] == [{"role": "user", "content": "Hi"}]


POSITIONS = [("tools", 0, 0), ("messages", 0, 0), ("messages", 0, 1), ("messages", 1, 0), ("system", 1, 0)]


@given(st.lists(st.sampled_from(POSITIONS), unique=True), st.sampled_from(["5m", "1h"]))
def test_cache_points_mean_what_the_breakpoints_mean_in_the_messages_form(positions, ttl):
    body = converse_body("Be brief.", True)
    body["system"].append({"text": "After a cache point."})
    body["messages"][0]["content"].append({"text": "And tomorrow?"})
    before = copy.deepcopy(body)
    breakpoints = [NewBreakpoint(*position, ttl) for position in positions]
    expected = with_breakpoints("messages", request_of("converse", body), breakpoints)
    assert request_of("converse", with_breakpoints("converse", body, breakpoints)) == expected
    assert json.dumps(expected).count("cache_control") == len(positions) + 1
    assert body == before
