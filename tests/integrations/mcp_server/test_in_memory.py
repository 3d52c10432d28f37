import anyio
from mcp import ClientSession
from mcp.shared.memory import create_client_server_memory_streams

import otel_claude_agent as oca
from tests.support.agents import options


async def nap(seconds, meta=None):
    server = options().mcp_servers["app"]["instance"]
    async with create_client_server_memory_streams() as (ours, its), anyio.create_task_group() as group:
        group.start_soon(server.run, *its, server.create_initialization_options())
        async with ClientSession(*ours) as client:
            await client.initialize()
            result = await client.call_tool("nap", {"seconds": seconds}, meta=meta)
        group.cancel_scope.cancel()
    return result.content[0].text


def test_a_traced_tool_that_hands_its_call_to_a_server_counts_once(spans):
    @oca.traced_tool(name="nap")
    async def hand_over(seconds):
        return await nap(seconds)

    assert anyio.run(hand_over, 0.0) == "rested"
    [tool] = spans.tools
    assert tool.attributes["mcp.method.name"] == "tools/call"


def test_a_call_under_a_remote_caller_keeps_the_servers_labels(spans):
    with oca.labels(shop="north"):
        anyio.run(nap, 0.0, {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    [tool] = spans.tools
    assert tool.parent is not None
    assert tool.attributes["claude_agent.label.shop"] == "north"
