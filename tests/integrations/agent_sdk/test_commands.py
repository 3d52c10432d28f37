"""Unmodified agents under `otel-claude run`, and the demo."""

import json
import signal
import sys
from pathlib import Path

import claude_agent_sdk
import pytest

from otel_claude_agent.testing import Reply, tool_use
from tests.support.agents import delegate, script_by_prompt, tokens_of_bill
from tests.support.names import plain
from tests.support.programs import saved_spans, write_app

EXAMPLE = Path(__file__).parents[3] / "examples" / "agent_with_subagent.py"
AGENT = """
    import asyncio, sys
    from claude_agent_sdk import ClaudeAgentOptions, query

    async def main():
        options = ClaudeAgentOptions(allowed_tools=["Bash"], cli_path=sys.argv[1] if sys.argv[1:] else None)
        async for message in query(prompt="Hi", options=options):
            pass

    asyncio.run(main())
"""


def test_the_example(api, shell):
    task = {"description": "Check", "prompt": "CHECK nuts", "subagent_type": "storekeeper"}
    script_by_prompt(
        api,
        CHECK=[Reply(tool_use("mcp__warehouse__check_stock", {"item": "nuts"})), "Four."],
        whether=[Reply(tool_use("Agent", {**task, "run_in_background": False})), "Yes: four are left."],
    )
    run = shell.otel_claude("run", "--trace", "--save", "run.jsonl", "python", EXAMPLE)
    assert (run.returncode, run.stdout) == (0, "Yes: four are left.\n")
    assert 'mcp__warehouse__check_stock(item="nuts")' in run.stderr
    summary = json.loads(shell.otel_claude("report", "--json", "run.jsonl").stdout)["summary"]
    bills = list(map(tokens_of_bill, api.billed))
    assert summary["toolCalls"] == 2
    assert (summary["tokensIn"], summary["tokensOut"]) == tuple(
        sum(bill[n] for bill in bills) for n in (0, 3)
    )
    spans = saved_spans(shell)
    assert len(spans) == 8
    assert len({span["traceId"] for span in spans}) == 1


def test_the_demo_ignores_the_settings_around_it(api, shell):
    around = {"ANTHROPIC_AUTH_TOKEN": "mine", "CLAUDE_CONFIG_DIR": str(shell.folder / "mine")}
    run = shell.otel_claude("demo", "--via", "agent", env=around)
    assert (run.returncode, run.stdout) == (0, "12 of the 84 orders are late.\n")
    assert "4 model calls · 2 tool calls" in run.stderr
    assert "analyst" in run.stderr
    assert api.requests == []
    assert not (shell.folder / "mine").exists()


def test_our_settings_do_not_switch_on_the_clis_telemetry(api, shell):
    bundled = Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"
    cli = shell.write("cli", f'#!/bin/sh\nenv > cli.env\nexec "{bundled}" "$@"\n')
    cli.chmod(0o755)
    api.script("Hello.")
    flags = ("--otlp", "http://127.0.0.1:1", "--metrics", "--capture-content")
    assert shell.otel_claude("run", *flags, "python", shell.write("a.py", AGENT), cli).returncode == 0
    variables = [line.partition("=")[0] for line in (shell.folder / "cli.env").read_text().splitlines()]
    about_telemetry = [name for name in variables if "OTEL" in name or "TELEMETRY" in name]
    assert set(about_telemetry) == {"_OTEL_CLAUDE_RUNS", "_OTEL_CLAUDE_RUN_SECRET"}


SERVER = """
    import mcp.server

    server = (getattr(mcp.server, "MCPServer", None) or mcp.server.FastMCP)("shop")
    server.tool(name="count")(lambda: "3")
    server.run()
"""


def test_what_the_agent_starts_is_traced_silently_and_counted_once(api, shell):
    write_app(shell, "print(ask().content[0].text)", "child.py")
    shell.write("server.py", SERVER)
    servers = {"shop": {"command": "python", "args": ["server.py"]}}
    options = f'tools=["Bash"], mcp_servers={servers}, allowed_tools=["mcp__shop", '
    shell.write("a.py", AGENT.replace("allowed_tools=[", options))
    bash = tool_use("Bash", {"command": f"{sys.executable} child.py 2>&1"})
    api.script(Reply(bash), "From the child.", Reply(tool_use("mcp__shop__count")), "Done.")

    run = shell.otel_claude("run", "--trace", "--save", "run.jsonl", "python", "a.py")

    results = [
        block
        for message in api.requests[2].body["messages"]
        for block in message["content"]
        if "tool_use_id" in block
    ]
    assert [result["content"] for result in results] == ["From the child."]
    assert "Trace summary: 4 model calls · 2 tool calls" in run.stderr
    assert "tools/call count" in [span["name"] for span in saved_spans(shell)]
    summary = json.loads(shell.otel_claude("report", "--json", "run.jsonl").stdout)["summary"]
    assert (summary["modelCalls"], summary["toolCalls"]) == (4, 2)


def wait_for_the_end():
    """A tool call that outlasts the program, however slowly that reads."""
    return tool_use("Bash", {"command": "until [ -e killed ]; do sleep 0.1; done"})


def killed_agent(shell, when, *flags):
    """Runs an agent that kills itself on the first message for which `when` holds. Returns the summary."""
    app = AGENT.replace("asyncio, sys", "asyncio, os, sys")
    app = app.replace("pass", f"if {when}: os.mkdir('killed'); os.kill(os.getpid(), {signal.SIGTERM.value})")
    run = shell.otel_claude("run", *flags, "--save", "run.jsonl", "python", shell.write("a.py", app))
    assert run.returncode in (-signal.SIGTERM, 128 + signal.SIGTERM)
    return json.loads(shell.otel_claude("report", "--json", "run.jsonl").stdout)["summary"]


@pytest.mark.parametrize("flags", [(), ("--trace",)])
def test_a_kill_as_a_tool_starts_loses_no_span(api, shell, flags):
    script_by_prompt(api, Hi=[Reply(wait_for_the_end()), "Done."])
    summary = killed_agent(shell, "'ToolUseBlock' in repr(message)", *flags)
    assert (summary["toolCalls"], summary["tokensIn"]) == (1, tokens_of_bill(api.billed[0])[0])
    failed = {plain(span["name"]) for span in saved_spans(shell) if span["status"].get("code")}
    assert {"invoke_agent", "execute_tool Bash"} <= failed


def test_a_kill_in_a_subagents_tool_keeps_the_input_of_its_call(api, shell):
    script_by_prompt(
        api,
        CHILD=[Reply(wait_for_the_end(), "It is running.", event_delay=0.1), "Slept."],
        Hi=[Reply(delegate("CHILD")), "Done."],
    )
    summary = killed_agent(shell, "\"name='Bash', input=\" in repr(message)")
    assert summary["toolCalls"] == 2
    assert summary["tokensIn"] == sum(tokens_of_bill(bill)[0] for bill in api.billed[:2])
