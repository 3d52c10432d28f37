"""Another library may wrap the same method, before us or after, and take its wrapper off at any time."""

import functools
import inspect
from unittest import mock

import anthropic
import pytest
import wrapt
from anthropic._base_client import SyncAPIClient

import otel_claude_agent as oca
from otel_claude_agent.testing import capture_spans
from tests.support.sdk_calls import QUESTION


@pytest.fixture(params=[name for name in ("request", "_request") if hasattr(SyncAPIClient, name)])
def target(request):
    return request.param


@pytest.fixture(params=["wrapt", "closure"])
def wrap(request, target):
    """Wraps the method as the other library would, and gives the clients that its wrapper is called on."""
    untouched, clients = vars(SyncAPIClient)[target], []

    def with_wrapt():
        def wrapper(wrapped, client, args, kwargs):
            clients.append(client)
            return wrapped(*args, **kwargs)

        wrapt.wrap_function_wrapper(SyncAPIClient, target, wrapper)
        return clients

    def with_closure():
        original = getattr(SyncAPIClient, target)

        @functools.wraps(original)
        def wrapper(client, *args, **kwargs):
            clients.append(client)
            return original(client, *args, **kwargs)

        setattr(SyncAPIClient, target, wrapper)
        return clients

    yield with_wrapt if request.param == "wrapt" else with_closure
    oca.uninstrument()
    setattr(SyncAPIClient, target, untouched)


@pytest.mark.parametrize("ours_first", [True, False])
def test_each_sees_every_call_once_while_we_come_and_go(api, wrap, ours_first):
    if ours_first:
        oca.instrument()
    clients, client = wrap(), api.client()
    api.script(*["Hi"] * 4)

    for _ in range(2):
        with capture_spans() as spans:
            client.messages.create(**QUESTION)
        client.messages.create(**QUESTION)
        assert len(spans.all) == 1

    assert clients == [client] * 4


@pytest.mark.parametrize(
    ("owner", "name"), [(anthropic.AsyncAPIResponse, "close"), (anthropic.AsyncStream, "close")]
)
def test_a_public_method_still_looks_async(owner, name):
    untraced = getattr(owner, name)
    with capture_spans():
        traced = getattr(owner, name)
        assert traced is not untraced
        assert inspect.iscoroutinefunction(traced)
        assert inspect.signature(traced) == inspect.signature(untraced)
        with mock.patch.object(owner, name) as replacement:
            assert isinstance(replacement, mock.AsyncMock)
    assert getattr(owner, name) is untraced
