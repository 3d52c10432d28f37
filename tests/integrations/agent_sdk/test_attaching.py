"""When and how a connection comes to be traced."""

import contextlib
import json
from pathlib import Path

import anyio
import pytest
from claude_agent_sdk import ClaudeSDKClient, query
from claude_agent_sdk._internal.query import Query
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport
from opentelemetry.instrumentation.utils import suppress_instrumentation

import otel_claude_agent as oca
from otel_claude_agent.core.records import ANTHROPIC, BEDROCK, FOUNDRY, VERTEX
from otel_claude_agent.integrations.agent_sdk import internals
from otel_claude_agent.integrations.agent_sdk.launch import read_launch
from otel_claude_agent.testing import Reply, ScriptedAPI, capture_spans
from tests.support.agents import (
    CHAT,
    NAP,
    Relay,
    ask,
    assert_exact,
    assert_tree,
    options,
    run_query,
    tokens_of_bill,
    tokens_of_span,
    use_nap,
)

UNSAVED = {"no-session-persistence": None}


@pytest.mark.parametrize("patched_before", [False, True])
@pytest.mark.parametrize("saved", [True, False])
def test_a_client_that_connected_before_tracing(api, patched_before, saved):
    async def main():
        async with ClaudeSDKClient(options(extra_args={} if saved else UNSAVED)) as client:
            await ask(client, "untraced")
            with capture_spans() as spans:
                await ask(client, "text")
                await ask(client, "tools")
        return spans

    if patched_before:
        with oca.TraceContext():
            pass
    api.script("Zero.", "One.", Reply("Napping.", use_nap(0.2), event_delay=0.03), "Two.")
    spans = anyio.run(main)
    assert [span.name for span in spans.tools] == [f"execute_tool {NAP}"]
    if saved:
        assert_exact(spans, api.billed[1:])
        return
    text, *with_tools, rest = map(tokens_of_span, spans.chats)
    bills = list(map(tokens_of_bill, api.billed))
    assert text == bills[1]
    assert with_tools == [(*bill[:3], None) for bill in bills[2:]]
    assert rest == (0, 0, 0, bills[2][3] + bills[3][3])


def test_trace_context_sees_its_own_turns_alone(api):
    async def main():
        async with ClaudeSDKClient(options()) as client:
            await ask(client, "before")
            with oca.TraceContext() as collected:
                await ask(client, "inside")
            await ask(client, "after")
        return collected

    api.script("Before.", Reply(use_nap()), "Inside.", "After.")
    summary = anyio.run(main).summary
    assert summary["toolCalls"] == 1
    assert summary["tokensOut"] == sum(each["usage"]["output_tokens"] for each in api.billed[1:3])


def test_a_suppressed_turn_has_no_spans(api, spans):
    async def main():
        async with ClaudeSDKClient(options()) as client:
            with suppress_instrumentation():
                await ask(client)
            await ask(client)

    api.script(Reply(use_nap()), "Unseen.", "Seen.")
    anyio.run(main)
    assert_tree(spans, f"invoke_agent\n  {CHAT}")
    assert_exact(spans, api.billed[2:])


def test_uninstrumenting_in_a_session_shows_the_app_no_partial_messages(api, spans):
    async def main():
        async with ClaudeSDKClient(options()) as client:
            await client.query("first")
            oca.uninstrument()
            return [message async for message in client.receive_response()] + await ask(client)

    api.script("One.", "Two.")
    assert "StreamEvent" not in {type(message).__name__ for message in anyio.run(main)}
    assert len(spans.agents) == 1


def test_a_custom_transport(api, spans):
    async def main():
        return [message async for message in query(prompt="MAIN", options=options(), transport=relay)]

    relay = Relay(options())
    api.script("Hello.")
    assert "StreamEvent" not in {type(message).__name__ for message in anyio.run(main)}
    assert_exact(spans, api.billed)
    assert list(vars(relay)) == ["inner", "frames"]


@pytest.mark.parametrize("part", ["BUILD_COMMAND", "QUERY_CONTROL", "TRANSPORT_OPTIONS"])
def test_a_missing_private_part_warns_once_and_the_rest_works(api, monkeypatch, caplog, part):
    known = getattr(internals, part)
    monkeypatch.setattr(internals, part, known._replace(name=f"{known.name}_gone"))
    api.script("One.", "Two.")
    with capture_spans() as spans:
        run_query()
        run_query()
    assert caplog.text.count("_gone") == 1
    assert_exact(spans, api.billed)


def test_uninstrument_takes_the_wrappers_off():
    original = vars(Query)["start"]
    with capture_spans():
        assert vars(Query)["start"] is not original
    assert vars(Query)["start"] is original


@pytest.mark.parametrize(
    ("environment", "endpoint"),
    [
        ({"ANTHROPIC_BASE_URL": ""}, (ANTHROPIC, "api.anthropic.com", 443)),
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, (BEDROCK, None, None)),
        (
            {"CLAUDE_CODE_USE_VERTEX": "true", "CLOUD_ML_REGION": "us-east5"},
            (VERTEX, "us-east5-aiplatform.googleapis.com", 443),
        ),
        (
            {
                "CLAUDE_CODE_USE_FOUNDRY": "1",
                "ANTHROPIC_FOUNDRY_BASE_URL": "https://user:pw@example.test:8443",
            },
            (FOUNDRY, "example.test", 8443),
        ),
        ({"CLAUDE_CODE_USE_BEDROCK": "0"}, (ANTHROPIC, "127.0.0.1", 1)),
    ],
)
def test_the_provider_comes_from_the_clis_environment(environment, endpoint):
    never_started = SubprocessCLITransport("", options(env=environment))
    assert read_launch(never_started).endpoint == endpoint


@pytest.mark.parametrize(
    ("sources", "winner"),
    [
        ([], "environment"),
        (["user"], "user"),
        (["project", "user"], "project"),
        (None, "local"),
        (None, "flag"),
    ],
)
def test_the_endpoint_is_the_one_that_the_settings_make_the_cli_call(
    api, spans, home, tmp_path, sources, winner
):
    project = tmp_path / "project"
    files = {
        "user": Path(home, ".claude", "settings.json"),
        "project": project / ".claude" / "settings.json",
        "local": project / ".claude" / "settings.local.json",
        "flag": project / "mine.json",
    }
    with contextlib.ExitStack() as stack:
        apis = {name: stack.enter_context(ScriptedAPI()) for name in files} | {"environment": api}
        for name, path in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": apis[name].url}}))
        apis[winner].script("Hello.")
        flag = "mine.json" if winner == "flag" else None
        run_query(settings=options(cwd=project, setting_sources=sources, settings=flag))
        assert_exact(spans, apis[winner].billed)
        assert apis[winner].url.endswith(f":{spans.chats[0].attributes['server.port']}")


@pytest.mark.parametrize(
    ("settings", "provider"),
    [
        ('{"env": {"CLAUDE_CODE_USE_VERTEX": 1}}', VERTEX),
        ('{"env": 3}', ANTHROPIC),
        ("{", ANTHROPIC),
        (".", ANTHROPIC),
    ],
)
def test_the_provider_in_settings(settings, provider):
    never_started = SubprocessCLITransport("", options(settings=settings))
    assert read_launch(never_started).endpoint.provider == provider
