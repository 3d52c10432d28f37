import asyncio
import gc
import json
import os
import signal
import tempfile

import pytest

import otel_claude_agent as oca
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.testing import Rejection, Reply, text, tool_use
from tests.support.adapters import MODEL, blocks, children, endless, handbook, uses_tool, wait_for

stateless = pytest.mark.parametrize("kind", ["agent"])
both_agents = pytest.mark.parametrize("kind", ["agent", "session"])

HISTORY = [
    {"role": "user", "content": "first"},
    {"role": "assistant", "content": "one"},
    {"role": "user", "content": "second"},
    {"role": "assistant", "content": [text("two"), tool_use("count", id="toolu_1")]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "2"}]},
    {"role": "assistant", "content": "still two"},
    {"role": "user", "content": "third"},
]


@stateless
def test_earlier_messages_arrive_as_real_turns(make, api, spans, listener):
    api.script("three")
    reply = make([listener]).chat(HISTORY)
    assert reply.messages == [{"role": "assistant", "content": [text("three")]}]
    (request,) = api.requests
    sent = [message for message in request.body["messages"] if message["role"] != "system"]
    assert [message["role"] for message in sent] == [message["role"] for message in HISTORY]
    for given, arrived in zip(HISTORY, sent, strict=True):
        last = blocks(given)[-1]
        assert any(block.get("text", "").strip() == last.get("text", "") for block in blocks(arrived))
    assert (len(spans.agents), len(spans.chats), listener.kinds) == (1, 1, ["request", "response"])


@stateless
@pytest.mark.parametrize(
    ("model", "ttl", "turns_behind"),
    [
        ("claude-sonnet-5-6", "5m", 0),
        ("claude-sonnet-5", "1h", 0),
        (MODEL, "5m", 1),
        ("claude-haiku-4-5", "1h", 1),
    ],
)
def test_the_history_is_read_from_the_cache(make, api, model, ttl, turns_behind):
    api.responder = lambda request: "Yes."
    adapter, history = make(model=model, system=[text(handbook(2000)), text("Be brief.")], cache_ttl=ttl), []
    for turn in range(4):
        history.append({"role": "user", "content": f"{turn}: {handbook(3000)}"})
        reply = adapter.chat(history)
        history += reply.messages
        assert turn == 0 or reply.usage.cache_read_tokens >= 2000 + 3000 * (turn - turns_behind)
    assert "cache_control" not in json.dumps(history)


@both_agents
def test_each_call_of_a_turn_has_its_own_context_length(make, api, spans):
    def now() -> str:
        return "noon"

    usage = {"input_tokens": 60_000, "output_tokens": 10}
    api.script(Reply(tool_use("mcp__functions__now"), usage=usage), Reply("Noon.", usage=usage))
    reply = make(model="claude-haiku-5-5", tools=[now], cache_ttl="off").chat("When?")
    assert reply.cost_usd == pytest.approx((120_000 * 0.1 + 20 * 0.5) / 1e6)


@stateless
def test_the_cost_includes_a_subagents(make, api, spans):
    task = {
        "description": "Ask",
        "prompt": "Sub",
        "subagent_type": "general-purpose",
        "run_in_background": False,
    }
    api.script(Reply(tool_use("Agent", task)), "The subagent's answer.", "Done.")
    reply = make(options={"tools": ["Agent"]}).chat("Delegate")
    assert len(api.billed) == 3
    assert reply.usage.output_tokens == sum(each["usage"]["output_tokens"] for each in api.billed)
    assert reply.cost_usd == pytest.approx(
        sum(chat.attributes["claude_agent.cost.usd"] for chat in spans.chats)
    )


@stateless
def test_a_call_knows_nothing_of_the_last(make, api):
    api.script("one", "two")
    model = make(warm=1)
    model.chat("The word is heron.")
    model.chat("Which word?")
    assert "heron" not in json.dumps(api.requests[1].body)


@stateless
def test_no_process_outlives_a_call(make, api):
    api.script("Yes.", endless(), endless())
    api.responder = lambda request: Rejection()
    model = make()
    model.chat("May I?")
    assert not children()
    with model.stream("Go on") as stream:
        next(stream)
        assert children()
    assert not children()
    for _ in model.stream("Go on"):
        break
    wait_for(lambda: not children())
    assert len(api.requests) == 3
    with pytest.raises(oca.RequestRejectedError):
        model.chat("May I?")
    assert not children()


@stateless
def test_a_stream_dropped_as_its_loop_ends_leaves_no_process(make, api, listener):
    api.script(endless())
    model = make([listener])

    async def first_piece():
        return await anext(model.astream("Go on"))

    assert asyncio.run(first_piece())
    wait_for(lambda: not children() and listener.of("error"))
    assert [error.type for error in listener.of("error")] == ["cancelled"]


@both_agents
def test_safe_by_default(make, api, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (home / ".claude").mkdir()
    for path in (tmp_path / "CLAUDE.md", home / ".claude" / "CLAUDE.md", tmp_path / "note.txt"):
        path.write_text("heron")
    hook = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}}
    (home / ".claude" / "settings.json").write_text(json.dumps(hook))
    (tmp_path / ".mcp.json").write_text(
        json.dumps({"mcpServers": {"x": {"command": "touch", "args": ["ran"]}}})
    )
    api.responder = lambda request: "Yes."
    model = make()
    for prompt in ("Read @note.txt", "/context"):
        assert model.chat(prompt).text == "Yes."
        sent = json.dumps(api.requests[-1].body)
        assert prompt in sent
        assert "heron" not in sent
        assert not api.requests[-1].body.get("tools")
    assert not (tmp_path / "ran").exists()


@both_agents
def test_no_prompt_is_left_on_disk(make, api, home, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    api.script("Yes.")
    with make(system="The word is heron.") as model:
        model.chat("Is it heron?")
    files = [path for folder in (home, tmp_path) for path in folder.rglob("*") if path.is_file()]
    assert [path for path in files if b"heron" in path.read_bytes()] == []


@both_agents
def test_options_can_allow_a_built_in_tool(make, api, tmp_path):
    (tmp_path / "note.txt").write_text("heron")
    api.responder = uses_tool("Read", {"file_path": str(tmp_path / "note.txt")})
    model = make(options={"tools": ["Read"], "cwd": tmp_path, "env": {"TZ": "UTC"}})
    assert "heron" in model.chat("Read the note").text
    assert "billing-header" not in json.dumps(api.requests[0].body)
    with pytest.raises(InputError, match="toolz"):
        make(options={"toolz": []})


@both_agents
def test_an_answer_that_the_cli_resumes_is_whole(make, api):
    api.script(Reply("The first half ", stop_reason="max_tokens"), "and the second.")
    stream = make().stream("Go on")
    assert "".join(stream) == stream.reply.text == "The first half and the second."


@both_agents
@pytest.mark.parametrize(
    "response_format", [dict, {"type": "json_object"}, {"type": "json_schema", "schema": {}}]
)
def test_json_output_is_refused_before_a_session_opens(make, listener, response_format):
    model = make([listener])
    for call in (model.chat, model.stream, model.astream, lambda *a, **k: asyncio.run(model.achat(*a, **k))):
        with pytest.raises(oca.UnsupportedFeatureError, match="AnthropicChatModel"):
            call("A city?", response_format=response_format)
    with pytest.raises(oca.UnsupportedFeatureError, match="AnthropicChatModel"):
        make(response_format=response_format)
    assert (children(), listener.heard) == (set(), [])


@both_agents
def test_what_an_agent_cannot_honour_is_refused(make, api):
    model = make()
    question = {"role": "user", "content": "Hi"}
    for prompt, parameters in [
        ("Hi", {"max_tokens": 10}),
        ("Hi", {"tool_choice": {"type": "any"}}),
        ("Hi", {"tools": [{"name": "lookup", "input_schema": {"type": "object"}}]}),
        ([question, {"role": "assistant", "content": "Well,"}], {}),
        ([{"role": "user", "content": [{**text("Hi"), "cache_control": {"type": "ephemeral"}}]}], {}),
    ]:
        with pytest.raises(oca.UnsupportedFeatureError):
            model.stream(prompt, **parameters)
    api.script("Yes.")
    assert model.chat("Hi", response_format={"type": "text"}).text == "Yes."


@stateless
def test_warm_sessions_are_used_once_and_replaced(make, api, spans):
    api.responder = lambda request: "Yes."
    model = make(warm=2, system=handbook(40_000))
    model.wait_until_warm()
    spares = children()
    assert (len(spares), api.requests, spans.agents) == (2, [], [])
    for used in (1, 2):
        with spans.tracer.start_as_current_span("request") as request:
            usage = model.chat(f"Question {used}").usage
        assert spans.chats[-1].context.trace_id == request.context.trace_id
        model.wait_until_warm()
        assert (len(children()), len(spares - children())) == (2, used)
    assert usage.cache_read_tokens / usage.input_tokens >= 0.98
    model.close()
    assert not children()


@stateless
def test_a_call_with_other_parameters_leaves_the_warm_sessions_alone(make, api):
    api.script("Yes.")
    model = make(warm=1, system="Be brief.")
    model.wait_until_warm()
    spares = children()
    model.chat("Hi", system="Be thorough.")
    assert (api.requests[0].body["system"][-1]["text"], children()) == ("Be thorough.", spares)


@stateless
def test_a_warm_session_that_died_is_passed_over(make, api, listener):
    api.script("Yes.")
    model = make([listener], warm=1)
    model.wait_until_warm()
    os.kill(*children(), signal.SIGKILL)
    assert model.chat("Hi").text == "Yes."
    assert listener.kinds == ["request", "response"]


@pytest.mark.parametrize("adapter", ["ClaudeAgentChatModel(warm=1)", "AgentSession()"])
def test_an_adapter_that_is_open_at_the_exit_prints_nothing(shell, api, adapter):
    api.responder = lambda request: "Yes."
    program = f"""
        import atexit, time
        # It runs after the SDK has ended each CLI, as an exporter's flush does.
        atexit.register(time.sleep, 1.5)
        import otel_claude_agent as oca

        model = oca.{adapter}
        print(model.chat("May I?").text)
    """
    done = shell.run("python", shell.write("app.py", program))
    assert (done.stdout, done.stderr, done.returncode) == ("Yes.\n", "", 0)


def test_warm_sessions_end_with_an_adapter_that_is_dropped_or_closed_at_once(api):
    oca.ClaudeAgentChatModel(MODEL, warm=2).close()
    assert not children()
    oca.ClaudeAgentChatModel(MODEL, warm=1).wait_until_warm()
    gc.collect()
    wait_for(lambda: not children())


def test_an_adapter_made_before_a_fork_works_on_both_sides(shell, api):
    api.responder = lambda request: "Yes."
    program = """
        import os
        import otel_claude_agent as oca

        models = [oca.ClaudeAgentChatModel(warm=1, timeout=30), oca.AnthropicChatModel(timeout=30)]
        [model.chat("Before") for model in models]
        models[0].wait_until_warm()
        if child := os.fork():
            os.waitpid(child, 0)
        print([model.chat("After").text for model in models])
    """
    done = shell.run("python", shell.write("app.py", program))
    assert done.stdout == "['Yes.', 'Yes.']\n" * 2, done.stderr


def test_a_connected_session_stays_with_the_parent_of_a_fork(shell, api):
    api.responder = lambda request: "Yes."
    program = """
        import os
        import otel_claude_agent as oca

        with oca.AgentSession(timeout=30) as session:
            if child := os.fork():
                os.waitpid(child, 0)
            try:
                print(session.chat("After").text)
            except oca.SessionStateError as error:
                print(error)
    """
    done = shell.run("python", shell.write("app.py", program))
    assert done.stdout.endswith("forked: make a new one\nYes.\n"), done.stderr


def test_without_the_extra(shell):
    program = """
        import sys
        sys.modules["claude_agent_sdk"] = None
        from otel_claude_agent import *
        AnthropicChatModel()
        ClaudeAgentChatModel()
    """
    assert (
        "otel-claude-agent[agent]"
        in shell.run("python", shell.write("app.py", program)).stderr.splitlines()[-1]
    )
