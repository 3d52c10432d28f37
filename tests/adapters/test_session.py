import asyncio
import dataclasses
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

import otel_claude_agent as oca
from otel_claude_agent.testing import Rejection, Reply
from tests.support.adapters import MODEL, Recorder, children, endless, silent, text_of, wait_for
from tests.support.agents import Relay


@pytest.fixture
def session(api):
    with oca.AgentSession(model=MODEL, timeout=30) as session:
        yield session


@pytest.fixture
def model(session, listener):
    return oca.AgentSessionChatModel(session, listeners=[listener])


def last_question(request):
    return text_of([message for message in request.body["messages"] if message["role"] == "user"][-1])


def answers_only_the_next(request):
    return "the next answer" if last_question(request).strip().endswith("next") else endless()


def test_only_the_latest_message_is_sent_and_the_session_remembers(model, api, spans):
    api.script("one", "two")
    model.chat("first")
    made_up = [{"role": "user", "content": "heron"}, {"role": "assistant", "content": "heron"}]
    reply = model.chat([*made_up, {"role": "user", "content": "second"}])
    sent = api.requests[1].body["messages"]
    assert "heron" not in json.dumps(sent)
    assert [message["role"] for message in sent] == ["user", "assistant", "user"]
    assert reply.usage.output_tokens == api.billed[1]["usage"]["output_tokens"]
    assert len({span.context.trace_id for span in spans.agents}) == 2


def test_the_adapter_never_closes_the_session(model, session, api):
    def fail():
        api.responder = lambda request: Rejection()
        with pytest.raises(oca.RequestRejectedError):
            model.chat("Hi")

    def abandon():
        api.responder = lambda request: endless()
        next(model.stream("Go on"))

    process = children()
    api.responder = answers_only_the_next
    for use in (lambda: model.chat("next"), lambda: list(model.stream("next")), abandon, fail, model.close):
        use()
        assert session.state == "idle"
        api.responder = answers_only_the_next
        assert session.chat("next").text == "the next answer"
        assert children() == process


@pytest.mark.parametrize("pieces_read", [0, 1])
def test_after_an_abandoned_stream_comes_the_next_answer(model, api, pieces_read):
    api.responder = answers_only_the_next
    for _ in range(5):
        stream = model.stream("Go on")
        for _ in range(pieces_read):
            next(stream)
        del stream
        assert "".join(model.stream("next")) == "the next answer"


@pytest.mark.parametrize("seconds", [0.001, 0.003, 0.5])
def test_after_a_timeout_comes_the_next_answer(model, api, seconds):
    api.responder = lambda request: (
        answers_only_the_next(request) if "next" in last_question(request) else silent()
    )
    with pytest.raises(oca.ChatTimeoutError):
        model.chat("Wait", timeout=seconds)
    assert model.chat("next").text == "the next answer"


def test_of_calls_that_race_exactly_one_wins(model, api, listener):
    api.script("Yes.")
    start = threading.Barrier(8)

    def call():
        start.wait()
        return model.stream("Hi")

    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(call) for _ in range(8)]
    (winner,) = [call.result() for call in calls if not isinstance(call.exception(), oca.SessionStateError)]
    assert "".join(winner) == "Yes."
    assert (len(api.requests), listener.kinds) == (1, ["request", "response"])


def test_of_two_tasks_that_race_exactly_one_wins(api):
    api.script(Reply("Yes.", delay=0.1))

    async def race():
        async with oca.AgentSession(model=MODEL) as session:
            calls = (oca.AgentSessionChatModel(session).achat("Hi") for _ in range(2))
            return await asyncio.gather(*calls, return_exceptions=True)

    assert [type(outcome) for outcome in asyncio.run(race())] == [oca.ChatReply, oca.SessionStateError]


def test_the_states(model, session, api, listener):
    api.script("Yes.")
    assert session.state is oca.SessionState.IDLE
    stream = model.stream("Hi")
    wait_for(lambda: listener.of("response"))
    assert session.state is oca.SessionState.ACTIVE
    with pytest.raises(oca.SessionStateError, match="busy"):
        model.astream("Hi")
    assert list(stream) == ["Yes."]
    assert session.state is oca.SessionState.IDLE
    session.close()
    assert (session.state, children()) == (oca.SessionState.CLOSED, set())
    for refused in (lambda: model.stream("Hi"), session.__enter__):
        with pytest.raises(oca.SessionStateError, match="closed"):
            refused()
    assert listener.of("error") == []


def test_closing_the_session_fails_the_adapters_call(model, session, api, listener):
    session.listeners.append(of_the_session := Recorder())
    api.script(endless())
    stream = model.stream("Go on")
    next(stream)
    session.close()
    with pytest.raises(oca.ChatModelError, match="AgentSession was closed"):
        list(stream)
    assert listener.kinds == of_the_session.kinds
    assert (len(listener.of("error")), session.state) == (1, "closed")


def test_every_call_fails_once_the_cli_is_dead(model, listener):
    os.kill(*children(), signal.SIGKILL)
    for _ in range(2):
        with pytest.raises(oca.AgentProcessError):
            model.chat("Hi")
    assert len(listener.of("error")) == 2


def test_a_parameter_of_one_call_is_refused(model):
    with pytest.raises(oca.UnsupportedFeatureError, match="system"):
        model.stream("Hi", system="Be brief.")


def new_client(**options):
    return ClaudeSDKClient(ClaudeAgentOptions(model=MODEL, tools=[], setting_sources=[], **options))


def test_a_client_that_the_session_connects(api, spans):
    api.script("Yes.")
    with oca.AgentSession(new_client()) as session:
        assert list(session.stream("/context")) == ["Yes."]
    assert (children(), len(spans.chats)) == (set(), 1)
    with pytest.raises(oca.UnsupportedFeatureError):
        oca.AgentSession(new_client(), system="Be brief.")


def test_a_reply_has_the_price_of_the_region_in_the_agents_options(api):
    api.script(Reply("Yes.", usage={"input_tokens": 1000, "output_tokens": 100}))
    regional = ClaudeAgentOptions(
        model=MODEL, env={"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "us-east5"}
    )
    # The CLI itself gets other options, so that it calls the scripted API.
    relay = Relay(dataclasses.replace(new_client().options, env={"DISABLE_PROMPT_CACHING": "1"}))
    with oca.AgentSession(ClaudeSDKClient(regional, relay)) as session:
        assert session.chat("Hi").cost_usd == pytest.approx((1000 * 3 + 100 * 15) * 1.1 / 1e6)


@pytest.mark.parametrize("instrumented", [False, True])
def test_a_connected_client_stays_the_callers(api, listener, instrumented):
    api.script("for the caller", "for the session", "for a thread", "for the caller again")
    if instrumented:
        oca.instrument()

    async def share():
        async with new_client() as client:
            await client.query("The caller never reads this answer")
            await asyncio.to_thread(wait_for, lambda: client._query._result_received)
            async with oca.AgentSession(client, listeners=[listener]) as session:
                stream = session.astream("Hi")
                assert [piece async for piece in stream] == ["for the session"]
                assert stream.reply.usage.output_tokens == api.billed[1]["usage"]["output_tokens"]
                with pytest.raises(RuntimeError, match="async form"):
                    session.chat("Hi")
                assert (await asyncio.to_thread(session.chat, "Hi")).text == "for a thread"
            await client.query("Hi")
            return [message async for message in client.receive_response()][-1].result

    assert asyncio.run(share()) == "for the caller again"
    assert listener.kinds == ["request", "response"] * 2
