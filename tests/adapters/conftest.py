import contextlib

import pytest

import otel_claude_agent as oca
from tests.support.adapters import MODEL, SERVER, Recorder, children, wait_for


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = children() | children(SERVER)
    yield
    wait_for(lambda: children() | children(SERVER) <= before)


@pytest.fixture
def listener():
    return Recorder()


@pytest.fixture(params=["api", "agent", "session"])
def kind(request):
    return request.param


@pytest.fixture
def make(kind, api):
    """Makes an adapter of each kind in turn."""
    with contextlib.ExitStack() as stack:

        def make(listeners=(), model=MODEL, **options):
            if kind == "session":
                session = oca.AgentSession(model=model, **options)
                stack.callback(session.close)
                return stack.enter_context(oca.AgentSessionChatModel(session, listeners=listeners))
            adapter = oca.AnthropicChatModel if kind == "api" else oca.ClaudeAgentChatModel
            return stack.enter_context(adapter(model, listeners=listeners, **options))

        yield make
