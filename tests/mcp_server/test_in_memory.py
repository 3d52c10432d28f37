import anyio
from mcp import ClientSession
from mcp.shared.memory import create_client_server_memory_streams

import otel_claude_agent as oca
from tests.agent_sdk.support import options


def test_a_traced_tool_that_hands_its_call_to_a_server_counts_once(spans):
    server = options().mcp_servers["app"]["instance"]

    @oca.traced_tool
    async def nap(seconds):
        async with create_client_server_memory_streams() as (ours, its), anyio.create_task_group() as group:
            group.start_soon(server.run, *its, server.create_initialization_options())
            async with ClientSession(*ours) as client:
                await client.initialize()
                result = await client.call_tool("nap", {"seconds": seconds})
            group.cancel_scope.cancel()
        return result.content[0].text

    assert anyio.run(nap, 0.0) == "rested"
    [tool] = spans.tools
    assert tool.attributes["mcp.method.name"] == "tools/call"
