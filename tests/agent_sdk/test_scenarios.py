"""Each scenario runs twice on the real CLI: untraced, then traced."""

import asyncio
import os
import signal
import textwrap
from collections import Counter

import anyio
import pytest
from claude_agent_sdk import (
    ClaudeSDKClient,
    HookMatcher,
    PermissionResultDeny,
    ResultMessage,
    ToolAnnotations,
    query,
    tool,
)
from opentelemetry import context as otel_context

from otel_claude_agent.genai import names
from otel_claude_agent.testing import Rejection, Reply, capture_spans, thinking, tool_use
from tests.agent_sdk.support import (
    CHAT,
    NAP,
    answer,
    ask,
    assert_exact,
    assert_same_sums,
    delegate,
    errors,
    nap,
    options,
    run_client,
    run_query,
    script_by_prompt,
    seconds,
    tokens_of_bill,
    tokens_of_span,
    use_nap,
)

SUBAGENT = "invoke_agent general-purpose"


def outline(message):
    """What stays the same from run to run."""
    if isinstance(message, Exception):
        return (type(message).__name__,)
    content = getattr(message, "content", ())
    blocks = [
        (type(block).__name__, getattr(block, "name", None))
        for block in content
        if not isinstance(block, str)
    ]
    nested = getattr(message, "parent_tool_use_id", None) is not None
    return (type(message).__name__, getattr(message, "subtype", None), nested, *blocks)


@pytest.fixture
def compare(api):
    """Returns the spans of the traced run, once the app is known to have seen the same in both."""

    def compare(scenario, *, in_order=True):
        untraced = list(map(outline, scenario()))
        api.requests.clear()
        api.advance(7200)
        with capture_spans() as spans:
            traced = list(map(outline, scenario()))
        assert traced
        assert traced == untraced if in_order else Counter(traced) == Counter(untraced)
        assert not any("synthetic" in f"{span.name}{dict(span.attributes)}" for span in spans.all)
        return spans

    return compare


def assert_tree(spans, expected):
    assert spans.tree() == textwrap.dedent(expected).strip()


def query_to_the_error(**settings):
    async def main():
        seen = []
        try:
            async for message in query(prompt="MAIN", options=options(**settings)):
                seen.append(message)
        except Exception as error:
            seen.append(error)
        return seen

    return anyio.run(main)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_text(api, compare, backend):
    def scenario():
        api.script(Reply(thinking("Let me see."), "One.", "Two."))
        return run_query(backend=backend)

    spans = compare(scenario)
    assert_tree(spans, f"invoke_agent\n  {CHAT}")
    assert_exact(spans, api.billed)
    assert errors(spans) == []
    [chat], [turn] = spans.chats, spans.agents
    assert chat.attributes[names.FINISH_REASONS] == ("stop",)
    assert chat.attributes[names.REASONING_TOKENS] > 0
    assert 0 < chat.attributes[names.TIME_TO_FIRST_CHUNK] <= seconds(chat)
    assert turn.attributes[names.TOTAL_COST] == chat.attributes[names.COST] > 0


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_built_in_and_in_process_tools(api, compare, backend):
    def scenario():
        api.script(Reply("Looking.", tool_use("Bash", {"command": "echo hi"})), Reply(use_nap()), "Done.")
        return run_query(backend=backend)

    spans = compare(scenario)
    assert_tree(
        spans,
        f"""
        invoke_agent
          {CHAT}
          execute_tool Bash
          {CHAT}
          execute_tool {NAP}
          {CHAT}
        """,
    )
    assert_exact(spans, api.billed)
    assert errors(spans) == []
    assert [span.attributes[names.CACHE_OUTCOME] for span in spans.chats] == ["write", "hit", "hit"]


def test_tools_that_queue_start_when_the_one_before_ends(api, compare):
    def scenario():
        api.script(Reply(use_nap(0.3), tool_use("Bash", {"command": "sleep 0.2"}), use_nap(0.1)), "Done.")
        return run_query()

    spans = compare(scenario)
    first, second, third = spans.tools
    assert first.end_time <= second.start_time < second.end_time <= third.start_time
    assert all(seconds(span) >= least for span, least in zip(spans.tools, (0.3, 0.2, 0.1), strict=True))
    assert_exact(spans, api.billed)


def test_read_only_tools_overlap(api, compare):
    look = tool("look", "Looks", {"seconds": float}, ToolAnnotations(readOnlyHint=True))(nap.handler)

    def scenario():
        api.script(Reply(*(tool_use("mcp__app__look", {"seconds": each}) for each in (0.8, 0.3))), "Done.")
        return run_query(settings=options(look))

    spans = compare(scenario)
    slow, quick = spans.tools
    assert slow.start_time <= quick.start_time < quick.end_time < slow.end_time
    assert seconds(quick) >= 0.3
    assert_exact(spans, api.billed)


def test_failed_unknown_and_denied_tools(api, compare, tmp_path):
    @tool("broken", "Fails", {})
    async def broken(arguments):
        return {**answer("It broke."), "is_error": True}

    async def refuse(name, arguments, context):
        await anyio.sleep(0.1)
        return PermissionResultDeny(message="No.")

    async def block(event, call_id, context):
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny"}}

    def scenario():
        write = tool_use("Write", {"file_path": str(tmp_path / "note"), "content": ""})
        bash = tool_use("Bash", {"command": "echo hi"})
        api.script(Reply(tool_use("mcp__app__broken"), write, bash, tool_use("Missing")), "Done.")
        hooks = {"PreToolUse": [HookMatcher("Bash", [block])]}
        return run_client(
            settings=options(broken, can_use_tool=refuse, hooks=hooks, allowed_tools=["mcp__app"])
        )

    spans = compare(scenario)
    assert errors(spans) == [
        ("execute_tool Bash", "permission_denied"),
        ("execute_tool Missing", "unknown_tool"),
        ("execute_tool Write", "permission_denied"),
        ("execute_tool mcp__app__broken", "tool_error"),
    ]
    assert_exact(spans, api.billed)
    requested, answered = spans.tools[1].events
    assert (requested.name, answered.name) == (
        names.PERMISSION_REQUESTED_EVENT,
        names.PERMISSION_ANSWERED_EVENT,
    )
    assert answered.attributes[names.PERMISSION_WAIT_MS] >= 100


@pytest.mark.parametrize("forward", [False, True])
def test_foreground_and_nested_subagents(api, compare, forward):
    def scenario():
        script_by_prompt(
            api,
            MAIN=[Reply(delegate("CHILD")), "All done."],
            CHILD=[Reply("Passing it on.", delegate("NESTED"), event_delay=0.02), "The child is done."],
            NESTED=[Reply(use_nap(0.1), tool_use("Missing")), Reply("The nested one is done.", delay=0.2)],
        )
        return run_query(settings=options(forward_subagent_text=True) if forward else None)

    spans = compare(scenario, in_order=False)
    assert_tree(
        spans,
        f"""
        invoke_agent
          {CHAT}
          execute_tool Agent
            {SUBAGENT}
              {CHAT}
              execute_tool Agent
                {SUBAGENT}
                  {CHAT}
                  execute_tool {NAP}
                  execute_tool Missing
                  {CHAT}
              {CHAT}
          {CHAT}
        """,
    )
    assert_exact(spans, api.billed)
    assert errors(spans) == [("execute_tool Missing", "unknown_tool")]
    assert seconds(spans.chats[3]) >= 0.2
    total = sum(span.attributes[names.COST] for span in spans.chats)
    assert spans.agents[0].attributes[names.TOTAL_COST] == pytest.approx(total)


def test_background_subagent(api, compare):
    def scenario():
        script_by_prompt(
            api,
            MAIN=[Reply(delegate("CHILD", background=True)), "It has started.", "It has reported."],
            CHILD=[Reply(use_nap(), delay=1), "The child is done."],
        )
        return run_query()

    spans = compare(scenario, in_order=False)
    assert_tree(
        spans,
        f"""
        invoke_agent
          {CHAT}
          execute_tool Agent
            {SUBAGENT}
              {CHAT}
              execute_tool {NAP}
              {CHAT}
          {CHAT}
          {CHAT}
        """,
    )
    assert_exact(spans, api.billed)
    assert errors(spans) == []
    turn, subagent = spans.agents
    assert spans.tools[0].end_time < subagent.end_time < turn.end_time


def test_many_turns_with_compaction_and_clear(api, compare):
    def scenario():
        api.script("One.", "Two.", "<summary>A summary.</summary>", "Three.", "Four.")
        return run_client("first", "second", "/compact", "third", "/clear", "fourth")

    spans = compare(scenario)
    assert list(map(tokens_of_span, spans.chats)) == list(map(tokens_of_bill, api.billed))
    assert [span.attributes.get(names.USAGE_SOURCE) for span in spans.chats] == [
        None,
        None,
        "reconciled",
        None,
        None,
    ]
    assert [span.parent.span_id for span in spans.chats] == [
        spans.agents[n].context.span_id for n in (0, 1, 2, 3, 5)
    ]
    [event] = spans.agents[2].events
    assert (event.name, event.attributes[names.COMPACTION_TRIGGER]) == (names.COMPACTION_EVENT, "manual")
    ids = [span.attributes[names.CONVERSATION_ID] for span in spans.chats]
    assert len(set(ids[:4])) == 1 != len(set(ids))
    assert not any(names.CACHE_CAUSE in span.attributes for span in spans.chats)
    assert errors(spans) == []


def test_resume(api, compare):
    def scenario():
        api.script("One.", Reply(use_nap()), "Two.")
        first = run_query()
        return first + run_query("again", options(resume=first[-1].session_id))

    spans = compare(scenario)
    assert_exact(spans, api.billed)
    assert len({span.attributes[names.CONVERSATION_ID] for span in spans.agents + spans.chats}) == 1


def interrupt_then_ask_again(api, reply, *, requests_first=1):
    async def main():
        api.script(reply, "Fine.")
        before = len(api.requests)
        async with ClaudeSDKClient(options()) as client:
            await client.query("MAIN")
            while len(api.requests) < before + requests_first:
                await anyio.sleep(0.02)
            await anyio.sleep(0.7)
            await client.interrupt()
            return [message async for message in client.receive_response()] + await ask(client, "again")

    return anyio.run(main)


@pytest.mark.parametrize(
    "block", ["word " * 2000, tool_use("Bash", {"command": "echo " * 2000})], ids=["text", "tool input"]
)
def test_interrupt_while_streaming(api, compare, block):
    spans = compare(lambda: interrupt_then_ask_again(api, Reply(block, event_delay=0.02)))
    assert errors(spans) == [("invoke_agent", "interrupted")]
    cut, whole = spans.chats
    assert tokens_of_span(cut) == (*tokens_of_bill(api.billed[0])[:3], None)
    assert cut.attributes[names.FINISH_REASONS] == ("interrupted",)
    assert cut.attributes[names.USAGE_PARTIAL]
    assert tokens_of_span(whole) == tokens_of_bill(api.billed[1])


def test_interrupt_in_a_tool(api, compare):
    spans = compare(lambda: interrupt_then_ask_again(api, Reply(use_nap(30), use_nap(30))))
    assert errors(spans) == [*[(f"execute_tool {NAP}", "interrupted")] * 2, ("invoke_agent", "interrupted")]
    assert_exact(spans, api.billed)


def test_interrupt_in_a_subagent(api, compare):
    def scenario():
        api.script(Reply(delegate("CHILD")))
        return interrupt_then_ask_again(api, Reply(use_nap(30)), requests_first=2)

    spans = compare(scenario, in_order=False)
    interrupted = ("execute_tool Agent", f"execute_tool {NAP}", "invoke_agent", SUBAGENT)
    assert errors(spans) == [(name, "interrupted") for name in interrupted]
    assert_exact(spans, api.billed)


def test_retries(api, compare):
    def scenario():
        script_by_prompt(
            api,
            MAIN=[Rejection(429, "rate_limit_error"), Reply(delegate("CHILD")), "Done."],
            CHILD=[Rejection(529, "overloaded_error"), "The child is done."],
        )
        return run_query()

    spans = compare(scenario)
    assert_exact(spans, api.billed)
    assert errors(spans) == []
    assert [span.attributes.get(names.RESEND_COUNT) for span in spans.chats] == [1, 1, None]
    retries = [event for span in spans.all for event in span.events if event.name == names.RETRY_EVENT]
    assert [event.attributes[names.STATUS_CODE] for event in retries] == [429, 529]


@pytest.mark.parametrize("events", [1, 3])
def test_overload_in_the_middle_of_a_stream(api, compare, events):
    def scenario():
        api.script(Reply("word " * 50, break_after=events, break_with="overloaded_error"), "Whole.")
        return run_query()

    spans = compare(scenario)
    assert errors(spans) == [(CHAT, "stream_failed")]
    broken, whole = spans.chats
    assert tokens_of_span(broken) == (*tokens_of_bill(api.billed[0])[:3], None)
    assert tokens_of_span(whole) == tokens_of_bill(api.billed[1])


def test_rejection(api, compare):
    spans = compare(query_to_the_error)
    assert errors(spans) == [(CHAT, "invalid_request_error"), ("invoke_agent", "invalid_request_error")]
    [chat] = spans.chats
    assert chat.attributes[names.STATUS_CODE] == 400
    assert names.INPUT_TOKENS not in chat.attributes
    assert names.COST not in chat.attributes


def test_rejection_in_a_subagent(api, compare):
    def scenario():
        script_by_prompt(api, MAIN=[Reply(delegate("CHILD")), "Done."], CHILD=[Rejection()])
        return run_query()

    spans = compare(scenario)
    assert {(CHAT, "invalid_request_error"), (SUBAGENT, "invalid_request_error")} <= set(errors(spans))
    assert spans.agents[0].status.is_ok
    assert_exact(spans, api.billed)


def test_max_turns(api, compare):
    api.responder = lambda request: Reply(use_nap())
    spans = compare(lambda: query_to_the_error(max_turns=2))
    assert errors(spans) == [("invoke_agent", "max_turns")]
    assert_exact(spans, api.billed)


@pytest.mark.parametrize(
    ("stop_reason", "error"), [("max_tokens", "max_output_tokens"), ("refusal", "refusal")]
)
def test_stop_reasons_that_the_cli_retries(api, compare, stop_reason, error):
    api.responder = lambda request: Reply("Partly", stop_reason=stop_reason)
    spans = compare(query_to_the_error)
    assert errors(spans) == [("invoke_agent", error)]
    assert_exact(spans, api.billed)
    assert len(spans.chats) == len(api.billed)


def test_killed_cli(api, compare):
    async def main():
        @tool("nap", "Kills the CLI", {"seconds": float})
        async def kill(arguments):
            await anyio.sleep(0.3)
            os.kill(client._transport._process.pid, signal.SIGKILL)
            await anyio.sleep(0.5)
            return answer("too late")

        api.script(Reply(use_nap()))
        seen = []
        async with ClaudeSDKClient(options(kill)) as client:
            await client.query("MAIN")
            try:
                async for message in client.receive_messages():
                    seen.append(message)
            except Exception as error:
                seen.append(error)
        return seen

    spans = compare(lambda: anyio.run(main))
    assert errors(spans) == [(f"execute_tool {NAP}", "cli_exited"), ("invoke_agent", "cli_exited")]
    assert_exact(spans, api.billed)


def test_breaking_out_early(api, compare, caplog):
    async def main():
        api.script(Reply(tool_use("Bash", {"command": "sleep 0.3"})), "Nobody reads this.")
        before = otel_context.get_current()
        async for message in query(prompt="MAIN", options=options(mcp_servers={})):
            if hasattr(message, "content"):
                break
        assert otel_context.get_current() == before
        # The loop finalises the generator in a task of its own.
        await asyncio.sleep(0.05)
        while len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0.02)
        return [message]

    spans = compare(lambda: asyncio.run(main()))
    assert_tree(spans, f"invoke_agent\n  {CHAT}\n  execute_tool Bash\n  {CHAT}")
    assert_exact(spans, api.billed)
    assert errors(spans) == []
    assert "Failed to detach" not in caplog.text


def test_without_transcripts_the_sums_are_still_exact(api, compare):
    def scenario():
        script_by_prompt(
            api, MAIN=[Reply(delegate("CHILD")), "Done."], CHILD=[Reply(use_nap()), "Child done."]
        )
        return run_query(settings=options(extra_args={"no-session-persistence": None}))

    spans = compare(scenario)
    assert_same_sums(spans, api.billed)
    [seen] = [span for span in spans.chats if span.attributes.get(names.USAGE_PARTIAL)]
    assert tokens_of_span(seen) == (*tokens_of_bill(api.billed[1])[:3], None)
    assert [span.attributes.get(names.USAGE_SOURCE) for span in spans.chats].count("reconciled") == 1


def test_an_app_that_wants_partial_messages_gets_them(api, compare):
    def scenario():
        api.script("Hello there, and a good day to you.")
        messages = run_query(settings=options(include_partial_messages=True))
        assert any(type(message).__name__ == "StreamEvent" for message in messages)
        assert isinstance(messages[-1], ResultMessage)
        return messages

    assert_exact(compare(scenario), api.billed)
