"""What tracing costs a Claude Agent SDK program: `python -m benchmarks.agent_sdk`.

The real CLI talks to the scripted API, which has a process of its own. Spans go to an SDK provider with no
exporter. A traced and an untraced client take turns, so that both meet the same load.
"""

import argparse
import gc
import multiprocessing
import os
import statistics
import tempfile
import time
import tracemalloc

import anyio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, create_sdk_mcp_server, tool
from opentelemetry.sdk.trace import TracerProvider

import otel_claude_agent as oca
from otel_claude_agent.testing import Reply, ScriptedAPI, clean_environment, tool_use
from otel_claude_agent.testing.wire import DELTA_CHARACTERS

LONG_ANSWER = "x" * DELTA_CHARACTERS * 100
WORKLOADS = {
    "short": ("a short answer", 1),
    "tool": ("a tool call and an answer", 2),
    "burst": ("100 stream events at once", 1),
    "paced": ("100 stream events, 2 ms apart", 1),
}
"""By prompt: the description, and the model calls in a turn."""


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


async def cpu_of_turn(client, workload):
    began = time.process_time()
    await client.query(f"WORK-{workload}")
    async for message in client.receive_response():
        result = message
    spent = time.process_time() - began
    if result.is_error or result.num_turns != WORKLOADS[workload][1]:
        raise RuntimeError(f"the turn did not go as scripted: {result}")
    return spent


async def measure_cpu(workload, turns, provider):
    description, calls = WORKLOADS[workload]
    plain, traced = [], []
    async with new_client() as untraced_client:
        oca.instrument(tracer_provider=provider)
        async with new_client() as traced_client:
            for _ in range(turns):
                oca.instrument(tracer_provider=provider)
                traced.append(await cpu_of_turn(traced_client, workload))
                oca.uninstrument()
                plain.append(await cpu_of_turn(untraced_client, workload))
    without, with_tracing = (statistics.median(times) * 1000 / calls for times in (plain, traced))
    print(f"{description:32}{without:9.2f}{with_tracing:9.2f}{with_tracing - without:9.2f}")


async def measure_memory(turns, provider):
    oca.instrument(tracer_provider=provider)
    async with new_client() as client:
        tracemalloc.start()
        for turn in range(1, turns + 1):
            await cpu_of_turn(client, "tool" if turn % 2 else "short")
            if turn % (turns // 5) == 0:
                gc.collect()
                print(f"after {turn:5} turns {tracemalloc.get_traced_memory()[0] / 1024:9.0f} KiB")


async def main(arguments):
    provider = TracerProvider()
    print(f"{'Python CPU per model call, ms':32}{'untraced':>9}{'traced':>9}{'added':>9}")
    for workload in WORKLOADS:
        await measure_cpu(workload, arguments.turns, provider)
    print("\nPython memory allocated since connecting, and still held")
    await measure_memory(arguments.session_turns, provider)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100, help="for each CPU figure")
    parser.add_argument("--session-turns", type=int, default=1000, help="for the memory figures")
    arguments = parser.parse_args()
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        environment = clean_environment(home, ours.recv())
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(home)
        anyio.run(main, arguments)
