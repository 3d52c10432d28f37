"""A failure after the start reaches the caller, and each listener exactly once."""

import asyncio
import os
import signal

import pytest

import otel_claude_agent as oca
from otel_claude_agent.testing import Rejection, Reply, tool_use
from otel_claude_agent.tracing import operations
from tests.support.adapters import FORMS, Recorder, children, endless, offered, silent, wait_for

agents_only = pytest.mark.parametrize("kind", ["agent", "session"])


@pytest.fixture
def reported(listener, spans):
    """Gives the one error that the adapter's listener heard."""
    of_the_app = Recorder()
    oca.instrument(listeners=[of_the_app])

    def the_error():
        (error,) = listener.of("error")
        assert len(of_the_app.of("error")) == 1
        assert not operations._open
        return error

    return the_error


@pytest.mark.parametrize(
    ("status", "api_type", "expected", "form"),
    [
        (429, "rate_limit_error", oca.RateLimitError, "chat"),
        (400, "invalid_request_error", oca.RequestRejectedError, "stream"),
        (401, "authentication_error", oca.AuthenticationError, "achat"),
        (500, "api_error", oca.ChatModelError, "astream"),
    ],
)
def test_a_rejection_is_a_typed_error(make, api, listener, reported, status, api_type, expected, form):
    api.responder = lambda request: Rejection(status, api_type)
    with pytest.raises(expected, match="scripted API rejected") as raised:
        FORMS[form](make([listener], max_retries=0), "Hi")
    assert type(raised.value) is expected
    assert raised.value.status_code == reported().status_code == status
    assert (reported().exception, reported().type) == (raised.value, api_type)


def test_a_retry_that_succeeds_is_no_error(make, api, listener):
    api.script(Rejection(429, "rate_limit_error"), "Yes.")
    assert make([listener]).chat("Hi").text == "Yes."
    assert listener.kinds == ["request", "response"]


def test_a_missing_key(make, api, listener, reported, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(oca.AuthenticationError, match="ANTHROPIC_API_KEY") as raised:
        make([listener]).chat("Hi")
    assert reported().exception is raised.value


def test_an_api_that_is_not_there(make, api, listener, reported):
    api.close()
    with pytest.raises(oca.ChatModelError) as raised:
        make([listener], max_retries=0).chat("Hi")
    assert reported().exception is raised.value


@pytest.mark.parametrize(("answer", "seconds"), [(silent, 1), (endless, 1), (silent, 0.001)])
def test_a_timeout(make, api, listener, reported, answer, seconds):
    api.script(answer())
    with pytest.raises(oca.ChatTimeoutError) as raised:
        make([listener]).chat("Hi", timeout=seconds)
    assert (reported().type, reported().exception) == ("timeout", raised.value)


def test_cancellation(make, api, listener, reported, kind):
    api.script(silent())
    model = make([listener])

    async def cancel():
        call = asyncio.create_task(model.achat("Hi"))
        await asyncio.to_thread(wait_for, lambda: api.requests)
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled()

    assert asyncio.run(cancel())
    assert reported().type == "cancelled"
    assert len(children()) == (kind == "session")


def test_closing_the_adapter_fails_its_call(make, api, listener, reported):
    api.script(endless())
    model = make([listener])
    stream = model.stream("Hi")
    next(stream)
    model.close()
    with pytest.raises(oca.ChatModelError, match="closed during the call") as raised:
        list(stream)
    assert reported().exception is raised.value


def test_a_loop_that_never_ends(make, api, listener, reported):
    def again() -> str:
        return "Once more."

    api.responder = lambda request: Reply(tool_use(offered(request, "again")))
    with pytest.raises(oca.TurnLimitError, match="max_turns"):
        make([listener], tools=[again], max_turns=3).chat("Hi")
    assert (reported().type, len(api.requests)) == ("max_turns", 3)


@pytest.mark.parametrize("kind", ["api"])
@pytest.mark.parametrize("break_with", [None, "overloaded_error"])
def test_a_stream_that_breaks_is_no_reply(make, api, listener, reported, break_with):
    api.script(Reply("word " * 50, break_after=4, break_with=break_with))
    with pytest.raises(oca.ChatModelError) as raised:
        make([listener]).chat("Hi")
    assert reported().exception is raised.value


@agents_only
def test_a_prompt_that_the_cli_finds_too_long(make, listener, reported):
    with pytest.raises(oca.RequestRejectedError, match="too long") as raised:
        make([listener]).chat("word " * 400_000)
    assert reported().exception is raised.value


@agents_only
def test_a_cli_that_dies(make, api, listener, reported):
    api.script(endless())
    stream = make([listener]).stream("Hi")
    next(stream)
    (cli,) = children()
    os.kill(cli, signal.SIGKILL)
    with pytest.raises(oca.AgentProcessError, match="-9") as raised:
        list(stream)
    assert reported().exception is raised.value


@agents_only
@pytest.mark.parametrize(
    ("options", "cause"),
    [({"cli_path": "no-such-claude"}, "not found"), ({"extra_args": {"no-such-flag": None}}, "no-such-flag")],
)
def test_a_cli_that_does_not_start(make, listener, reported, options, cause):
    with pytest.raises(oca.AgentProcessError, match=cause) as raised:
        make([listener], options=options).chat("Hi")
    assert reported().exception is raised.value
