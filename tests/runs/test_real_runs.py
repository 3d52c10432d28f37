"""Files that real programs wrote: our own --save, the anthropic SDK's tracing, and Jaeger."""

import json
import re

import anthropic
import pytest

from otel_claude_agent.testing import Reply, tool_use
from tests.support.jaeger import one_machine_jaeger
from tests.support.saved import SONNET
from tests.support.servers import eventually, fetch

KEY = "sk-ant-api03-" + "a1B2" * 20
TOOL_RUNNER = f"""
    import anthropic

    @anthropic.beta_tool
    def look_up(city: str, note: str) -> str:
        "Look up the weather."
        return "sunny"

    messages = [{{"role": "user", "content": "Weather?"}}]
    beta = anthropic.Anthropic().beta.messages
    beta.tool_runner(model="{SONNET}", max_tokens=99, tools=[look_up], messages=messages).until_done()
"""
SDK_TRACING = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    trace.set_tracer_provider(TracerProvider())
    exporter = ConsoleSpanExporter(out=open("sdk.jsonl", "w"))
    trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(exporter))
"""


def script(api):
    lifetimes = {"ephemeral_5m_input_tokens": 1500, "ephemeral_1h_input_tokens": 500}
    written = {"cache_creation_input_tokens": 2000, "cache_creation": lifetimes}
    fresh = {"input_tokens": 100, "output_tokens": 10}
    api.script(
        Reply(tool_use("look_up", {"city": "Oslo", "note": KEY}), usage=fresh | written),
        Reply("Sunny.", usage=fresh | {"cache_read_input_tokens": 2000}),
    )


def test_a_replay_is_the_live_trace(shell, cli):
    live = shell.otel_claude("demo", "-t", "--save", "run.jsonl", "--capture-content").stderr
    replayed = cli(
        "show", shell.folder / "run.jsonl", "--trace-format=text", "--include-results", "--include-content"
    )

    def lines(text):
        # The text around a change travels beside the span, and so is not saved.
        return [
            line
            for line in re.findall(r"^(?:\[|  |Trace).*", text, re.M)
            if not re.match(" +(was|now):", line)
        ]

    assert lines(replayed.out) == lines(live)
    assert "cache miss: system[0] changed" in replayed.out


@pytest.mark.skipif(not hasattr(anthropic, "_tracing"), reason="this anthropic has no tracing of its own")
def test_the_anthropic_sdks_own_spans_add_up_as_ours_do(shell, api, cli, report):
    script(api)
    script(api)
    content = {"ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content"}
    assert shell.run("python", shell.write("own.py", SDK_TRACING + TOOL_RUNNER), env=content).returncode == 0
    shell.otel_claude("run", "--save", "ours.jsonl", "python", shell.write("app.py", TOOL_RUNNER))
    theirs, ours = (report(shell.folder / name) for name in ("sdk.jsonl", "ours.jsonl"))
    # Per million: $3 fresh, $15 out, $3.75 and $6 written, $0.30 read.
    cost = (200 * 3 + 20 * 15 + 1500 * 3.75 + 500 * 6 + 2000 * 0.3) / 1e6
    assert theirs["summary"]["costUsd"] == pytest.approx(cost)
    for key in ("costUsd", "tokensIn", "tokensOut", "modelCalls", "toolCalls", "cacheHitRate"):
        assert theirs["summary"][key] == ours["summary"][key]
    assert theirs["cache"]["netSavedUsd"] == ours["cache"]["netSavedUsd"]
    shown = cli(
        "show", shell.folder / "sdk.jsonl", "--trace-format=text", "--include-results", "--include-content"
    ).out
    for expected in ('look_up(city="Oslo"', "tool call requested", "sunny", 'prompt: "Weather?"', "final"):
        assert expected in shown
    assert KEY[:30] not in shown


def test_a_trace_from_jaeger_reads_as_the_saved_one(shell, cli, report, tmp_path):
    saved, fetched, downloaded = (tmp_path / name for name in ("run.jsonl", "v3.json", "download.json"))
    with one_machine_jaeger(tmp_path) as jaeger:
        shell.otel_claude("demo", "--capture-content", "--save", saved, "--otlp", f"http://{jaeger.http}")
        lines = saved.read_text().splitlines()
        trace_id = json.loads(lines[0])["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"]
        eventually(lambda: len(jaeger.trace(trace_id)) == len(lines))
        fetched.write_bytes(fetch(f"http://{jaeger.query}/api/v3/traces/{trace_id}"))
        downloaded.write_bytes(fetch(f"http://{jaeger.query}/api/traces/{trace_id}"))

    def events(file):
        shown = cli("show", file, "--trace-format=json", "--include-results", "--include-content")
        return [event | {"durationMs": 0} for event in json.loads(shown.out)["trace"]["events"]]

    assert events(fetched) == events(downloaded) == events(saved)
    assert report(fetched)["parts"] == report(downloaded)["parts"] == report(saved)["parts"]
    assert report(fetched)["cache"] == report(downloaded)["cache"] == report(saved)["cache"]
    downloaded.write_text(json.dumps(dict(reversed(json.loads(downloaded.read_bytes()).items())), indent=2))
    assert report(fetched, downloaded, saved)["summary"]["modelCalls"] == 3


MCP_SERVER = """
    from mcp.server import MCPServer

    server = MCPServer("weather")

    @server.tool()
    def look_up(city: str) -> str:
        return "sunny"

    server.run()
"""
AGENT = f"""
    import sys
    import anyio
    from claude_agent_sdk import ClaudeAgentOptions, query

    async def main():
        servers = {{"weather": {{"command": sys.executable, "args": ["server.py"]}}}}
        options = ClaudeAgentOptions(
            model="{SONNET}", setting_sources=[], mcp_servers=servers, allowed_tools=["mcp__weather"]
        )
        async for _ in query(prompt="MAIN", options=options):
            pass

    anyio.run(main)
"""


def test_an_agent_with_parallel_subagents_and_an_mcp_server(shell, api, report):
    pytest.importorskip("mcp.server.mcpserver")
    support = pytest.importorskip("tests.support.agents")
    support.script_by_prompt(
        api,
        MAIN=[Reply(support.delegate("OSLO"), support.delegate("ROME")), "Both are sunny."],
        **{
            city: [Reply(tool_use("mcp__weather__look_up", {"city": city}), delay=0.2), "Sunny."]
            for city in ("OSLO", "ROME")
        },
    )
    shell.write("server.py", MCP_SERVER)
    done = shell.otel_claude("run", "-t", "--save", "run.jsonl", "python", shell.write("app.py", AGENT))
    assert done.returncode == 0, done.stderr
    found = report(shell.folder / "run.jsonl")
    assert {tool["name"]: tool["calls"] for tool in found["tools"]} == {
        "Agent": 2,
        "mcp__weather__look_up": 2,
    }
    assert {agent["name"]: agent["modelCalls"] for agent in found["agents"]} == {
        "(main agent)": 2,
        "general-purpose": 4,
    }
    assert found["summary"]["tokensOut"] == sum(message["usage"]["output_tokens"] for message in api.billed)
