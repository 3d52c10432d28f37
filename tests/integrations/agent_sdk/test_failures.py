"""Failures, retries and interruptions, on the real CLI."""

import asyncio
import os
import signal
from pathlib import Path

import anyio
import pytest
from claude_agent_sdk import (
    ClaudeSDKClient,
    HookMatcher,
    PermissionResultDeny,
    StreamEvent,
    query,
    tool,
)
from opentelemetry import context as otel_context

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Rejection, Reply, tool_use
from tests.support.agents import (
    CHAT,
    NAP,
    SUBAGENT,
    answer,
    ask,
    assert_exact,
    assert_tree,
    delegate,
    errors,
    options,
    run_client,
    run_query,
    script_by_prompt,
    tokens_of_bill,
    tokens_of_span,
    use_nap,
)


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


async def until_saved(message_id):
    """A tool starts while its call still streams. Only a subagent's transcript shows when that has ended."""

    def is_saved():
        files = Path.home().glob(".claude/projects/**/*.jsonl")
        rows = (row for file in files for row in file.read_text().splitlines())
        return any(message_id in row and '"stop_reason":"tool_use"' in row for row in rows)

    with anyio.fail_after(60):
        while not is_saved():
            await anyio.sleep(0.02)


def interrupt_then_ask_again(api, reply, *, at_event="message_stop"):
    """It interrupts after that stream event, and once the tool runs if the reply asks for the nap."""

    async def main():
        @tool("nap", "Never ends", {"seconds": float})
        async def hang(arguments):
            is_running.set()
            await anyio.sleep_forever()

        api.script(reply, "Fine.")
        is_running = anyio.Event()
        async with ClaudeSDKClient(options(hang, include_partial_messages=True)) as client:
            await client.query("MAIN")
            seen = []
            async for message in client.receive_messages():
                seen.append(message)
                if isinstance(message, StreamEvent) and message.event["type"] == at_event:
                    break
            if reply.content[0].get("name") == NAP:
                await is_running.wait()
                await until_saved(api.billed[-1]["id"])
            await client.interrupt()
            seen += [message async for message in client.receive_response()] + await ask(client, "again")
        return [message for message in seen if not isinstance(message, StreamEvent)]

    return anyio.run(main)


@pytest.mark.parametrize(
    "block", ["word " * 2000, tool_use("Bash", {"command": "echo " * 2000})], ids=["text", "tool input"]
)
def test_interrupt_while_streaming(api, compare, block):
    spans = compare(
        lambda: interrupt_then_ask_again(api, Reply(block, event_delay=0.02), at_event="content_block_delta")
    )
    assert errors(spans) == [("invoke_agent", "interrupted")]
    cut, whole = spans.chats
    assert tokens_of_span(cut) == (*tokens_of_bill(api.billed[0])[:3], None)
    assert cut.attributes[names.FINISH_REASONS] == ("interrupted",)
    assert cut.attributes[names.USAGE_PARTIAL]
    assert tokens_of_span(whole) == tokens_of_bill(api.billed[1])


def test_interrupt_in_a_tool(api, compare):
    spans = compare(lambda: interrupt_then_ask_again(api, Reply(use_nap(), use_nap())))
    assert errors(spans) == [*[(f"execute_tool {NAP}", "interrupted")] * 2, ("invoke_agent", "interrupted")]
    assert_exact(spans, api.billed)


def test_interrupt_in_a_subagent(api, compare):
    def scenario():
        api.script(Reply(delegate("CHILD")))
        return interrupt_then_ask_again(api, Reply(use_nap()))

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
    causes = [(event.attributes[names.STATUS_CODE], event.attributes[names.ERROR_TYPE]) for event in retries]
    assert causes == [(429, "rate_limit_error"), (529, "overloaded_error")]
    assert all(event.attributes[names.RETRY_DELAY_MS] > 0 for event in retries)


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


def test_a_stream_that_breaks_in_a_subagent_has_no_placeholder(api, compare):
    def scenario():
        broken = Reply("word " * 6, use_nap(), break_after=5, break_with="overloaded_error")
        script_by_prompt(api, MAIN=[Reply(delegate("CHILD")), "Done."], CHILD=[broken, "Whole."])
        return run_query()

    spans = compare(scenario)
    assert errors(spans) == [(CHAT, "stream_failed")]
    bills = list(map(tokens_of_bill, api.billed))
    assert list(map(tokens_of_span, spans.chats)) == [bills[0], (*bills[1][:3], None), *bills[2:]]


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
            await has_answered.wait()
            os.kill(client._transport._process.pid, signal.SIGKILL)
            await anyio.sleep_forever()

        api.script(Reply(use_nap()))
        seen, has_answered = [], anyio.Event()
        async with ClaudeSDKClient(options(kill, include_partial_messages=True)) as client:
            await client.query("MAIN")
            try:
                async for message in client.receive_messages():
                    if not isinstance(message, StreamEvent):
                        seen.append(message)
                    elif message.event["type"] == "message_stop":
                        has_answered.set()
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
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)
        return [message]

    spans = compare(lambda: asyncio.run(main()))
    assert_tree(spans, f"invoke_agent\n  {CHAT}\n  execute_tool Bash\n  {CHAT}")
    assert_exact(spans, api.billed)
    assert errors(spans) == []
    assert "Failed to detach" not in caplog.text
