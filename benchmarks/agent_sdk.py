"""What tracing costs a Claude Agent SDK program: `python -m benchmarks.agent_sdk`.

The real CLI talks to the scripted API. A traced and an untraced program, each in a process of its own, take
turns, so that both meet the same load. Spans go to an SDK provider with no exporter.
"""

import argparse
import gc
import importlib.metadata
import multiprocessing
import os
import platform
import statistics
import tempfile
import time
import tracemalloc
from typing import NamedTuple

import anyio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, create_sdk_mcp_server, tool
from opentelemetry.sdk.trace import TracerProvider

import otel_claude_agent as oca
from otel_claude_agent.loopback.streams import DELTA_CHARACTERS
from otel_claude_agent.testing import Reply, ScriptedAPI, clean_environment, tool_use


class Workload(NamedTuple):
    description: str
    prompt: str
    calls: int = 1
    """In one turn."""
    pages_before: int = 0


LONG_ANSWER = "x" * DELTA_CHARACTERS * 100
PAGE = "Orders ship within two days, or three. " * 640
"""25 kB."""
WORKLOADS = (
    Workload("Short", "short"),
    Workload("A tool call, then a short one", "tool", calls=2),
    Workload("100 stream events at once", "burst"),
    Workload("100 stream events, 2 ms apart", "paced"),
    Workload("Short, after 500 kB of conversation", "short", pages_before=20),
)


@tool("noop", "Does nothing", {})
async def noop(arguments):
    return {"content": [{"type": "text", "text": "ok"}]}


def serve(connection):
    def respond(request):
        api.requests.clear()
        last = str([message for message in request.body["messages"] if message["role"] == "user"][-1])
        if "WORK-tool" in last:
            return Reply(tool_use("mcp__app__noop"))
        if "WORK-burst" in last or "WORK-paced" in last:
            return Reply(LONG_ANSWER, event_delay=0.002 if "WORK-paced" in last else 0)
        return "Done."

    with ScriptedAPI(responder=respond) as api:
        connection.send(api.url)
        connection.recv()


def new_client():
    options = ClaudeAgentOptions(
        model="claude-sonnet-4-6",
        tools=[],
        setting_sources=[],
        mcp_servers={"app": create_sdk_mcp_server("app", tools=[noop])},
        allowed_tools=["mcp__app"],
    )
    return ClaudeSDKClient(options)


async def cpu_of_turn(client, prompt, calls=1):
    began = time.process_time()
    await client.query(f"WORK-{prompt}")
    async for message in client.receive_response():
        result = message
    spent = time.process_time() - began
    if result.is_error or result.num_turns != calls:
        raise RuntimeError(f"the turn did not go as scripted: {result}")
    return spent


async def take_turns(connection, workload, is_traced):
    if is_traced:
        oca.instrument(tracer_provider=TracerProvider())
    async with new_client() as client:
        for number in range(workload.pages_before):
            await cpu_of_turn(client, f"page {number}: {PAGE}")
        while connection.recv():
            connection.send(await cpu_of_turn(client, workload.prompt, workload.calls))


def start(target, *arguments):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=target, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    return ours, process


def program(*arguments):
    anyio.run(take_turns, *arguments)


def measure_cpu(workload, turns):
    programs = [start(program, workload, is_traced) for is_traced in (False, True)]
    times = [], []
    for _ in range(turns):
        for (connection, _), own in zip(programs, times, strict=True):
            connection.send(True)
            own.append(connection.recv() * 1000 / workload.calls)
    for connection, process in programs:
        connection.send(False)
        process.join()
    plain, traced = map(statistics.median, times)
    print(
        f"| {workload.description} | {plain:.1f} ms | {traced:.1f} ms | {traced - plain:.1f} ms |", flush=True
    )


async def measure_memory(turns):
    oca.instrument(tracer_provider=TracerProvider())
    async with new_client() as client:
        await cpu_of_turn(client, "short")
        tracemalloc.start()
        for _ in range(turns):
            await cpu_of_turn(client, "short")
        gc.collect()
        held = tracemalloc.get_traced_memory()[0] / 1000
    print(f"\n{turns} more short turns leave a traced session {held:.0f} kB larger.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=30, help="for each CPU figure")
    parser.add_argument("--session-turns", type=int, default=100, help="for the memory figure")
    arguments = parser.parse_args()
    api, _ = start(serve)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        environment = clean_environment(home, api.recv())
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(home)
        print(f"Python CPU per model call, as medians of {arguments.turns} turns:\n")
        print("| Answer | Untraced | Traced | Added |\n|---|--:|--:|--:|", flush=True)
        for workload in WORKLOADS:
            measure_cpu(workload, arguments.turns)
        anyio.run(measure_memory, arguments.session_turns)
    version = importlib.metadata.version("claude-agent-sdk")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, claude-agent-sdk {version}")


if __name__ == "__main__":
    main()
