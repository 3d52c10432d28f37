"""An unmodified MCP server under `otel-claude run`, spoken to over its stdin and stdout."""

import json
import os
import sys

import anyio
import pytest
from claude_agent_sdk import ClaudeSDKClient

from otel_claude_agent.testing import Reply, tool_use
from tests.support.agents import ask, options
from tests.support.programs import saved_spans

SERVER = """
    import anyio
    from opentelemetry import trace
    try:
        from mcp.server.mcpserver import MCPServer as Server
    except ImportError:
        from mcp.server.fastmcp import FastMCP as Server

    server = Server("sums")

    @server.tool()
    def add(a: int, b: int) -> int:
        with trace.get_tracer("app").start_as_current_span("adding"):
            return a + b

    @server.tool()
    def fail() -> int:
        raise ValueError("private words")

    @server.tool()
    async def hang() -> int:
        await anyio.sleep_forever()

    server.run()
"""
TRACE_ID, SPAN_ID = "a" * 32, "b" * 16
TRACEPARENT = f"00-{TRACE_ID}-{SPAN_ID}-01"
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def call(name, meta=None, **arguments):
    return "tools/call", {"name": name, "arguments": arguments, **({"_meta": meta} if meta else {})}


def converse(shell, prefix, requests, env=None):
    """The lines that the server writes. A `hang` is not waited for."""

    def send(**message):
        server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        server.stdin.flush()

    lines = []
    with shell.start(*prefix, "python", shell.write("server.py", SERVER), env=env) as server:
        for number, (method, params) in enumerate([("initialize", HELLO), *requests]):
            send(id=number, method=method, params=params)
            if params.get("name") != "hang":
                lines.append(server.stdout.readline())
            if method == "initialize":
                send(method="notifications/initialized")
        rest, stderr = server.communicate(timeout=60)
    assert "internal error" not in stderr
    return [*lines, rest]


@pytest.fixture
def serve(shell):
    def serve(*requests, flags=(), env=None):
        converse(shell, ("otel-claude", "run", "--save", "run.jsonl", *flags), requests, env)
        spans = saved_spans(shell)
        for span in spans:
            span["attributes"] = {each["key"]: each["value"] for each in span.get("attributes", ())}
        tools = [span for span in spans if "gen_ai.operation.name" in span["attributes"]]
        return sorted(tools, key=lambda span: int(span["startTimeUnixNano"])), spans

    return serve


def text(span, name):
    return span["attributes"][name]["stringValue"]


def test_stdout_is_the_same_traced_or_not(shell):
    requests = [("tools/list", {}), call("add", a=1, b=2), call("fail"), call("missing")]
    assert converse(shell, ("otel-claude", "run", "--trace"), requests) == converse(shell, (), requests)


def test_one_span_a_call_under_the_caller(serve):
    meta = {"traceparent": TRACEPARENT, "claudecode/toolUseId": "toolu_1", "progressToken": 1}
    [tool], spans = serve(call("add", meta, a=1, b=2))
    assert (tool["name"], tool["traceId"], tool["parentSpanId"]) == ("tools/call add", TRACE_ID, SPAN_ID)
    assert [
        text(tool, name) for name in ("mcp.method.name", "jsonrpc.request.id", "gen_ai.tool.call.id")
    ] == [
        "tools/call",
        "1",
        "toolu_1",
    ]
    assert [span["parentSpanId"] for span in spans if span["name"] == "adding"] == [tool["spanId"]]
    assert "gen_ai.tool.call.arguments" not in tool["attributes"]


def test_the_environment_gives_the_parent_when_the_request_has_none(serve):
    tools, _ = serve(
        call("add", a=1, b=2), call("add", {"traceparent": "x"}, a=1, b=2), env={"TRACEPARENT": TRACEPARENT}
    )
    assert [(tool["traceId"], tool["parentSpanId"]) for tool in tools] == [(TRACE_ID, SPAN_ID)] * 2


def test_failures_have_a_type_and_no_text(serve):
    tools, spans = serve(call("hang"), call("fail"), call("add", a=1, b=2))
    errors = {tool["name"]: text(tool, "error.type") for tool in tools if tool["status"].get("code")}
    assert errors == {"tools/call hang": "cancelled", "tools/call fail": "tool_error"}
    assert "private words" not in json.dumps(spans)


def test_content_when_it_is_captured(serve):
    [tool], _ = serve(call("add", a=1200, b=34), flags=["--capture-content"])
    assert "1200" in json.dumps(tool["attributes"]["gen_ai.tool.call.arguments"])
    assert "1234" in json.dumps(tool["attributes"]["gen_ai.tool.call.result"])


def test_a_server_that_an_agent_starts_shares_the_calls_id(api, shell, spans):
    path = os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"]))
    arguments = [
        "run",
        "--save",
        str(shell.folder / "run.jsonl"),
        "python",
        str(shell.write("server.py", SERVER)),
    ]
    server = {"command": "otel-claude", "args": arguments, "env": {"PATH": path}}

    async def main():
        async with ClaudeSDKClient(
            options(mcp_servers={"sums": server}, allowed_tools=["mcp__sums"])
        ) as client:
            while (await client.get_mcp_status())["mcpServers"][0]["status"] == "pending":
                await anyio.sleep(0.05)
            await ask(client)

    api.script(Reply(tool_use("mcp__sums__add", {"a": 1, "b": 2}, id="toolu_shared")), "Three.")
    anyio.run(main)
    [asked] = spans.tools
    assert (asked.status.is_ok, asked.attributes["gen_ai.tool.call.id"]) == (True, "toolu_shared")
    [served] = [span for span in saved_spans(shell) if span["name"] == "tools/call add"]
    assert "toolu_shared" in json.dumps(served)
