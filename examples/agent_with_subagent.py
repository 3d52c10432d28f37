"""An agent that hands work to a subagent. It knows nothing of tracing:

otel-claude run python examples/agent_with_subagent.py
"""

import asyncio

from claude_agent_sdk import (
    AgentDefinition,
    ClaudeAgentOptions,
    ResultMessage,
    create_sdk_mcp_server,
    query,
    tool,
)

STOCK = {"bolts": 120, "nuts": 4, "washers": 0}
CHECK_STOCK = "mcp__warehouse__check_stock"


@tool("check_stock", "How many of an item are in stock.", {"item": str})
async def check_stock(arguments):
    return {"content": [{"type": "text", "text": str(STOCK.get(arguments["item"], "no such item"))}]}


async def main():
    storekeeper = AgentDefinition(
        description="Knows what is in stock.",
        prompt="Check the stock of each item that you are asked about, and answer briefly.",
        tools=[CHECK_STOCK],
        model="haiku",
    )
    options = ClaudeAgentOptions(
        model="sonnet",
        setting_sources=[],
        tools=["Agent"],
        agents={"storekeeper": storekeeper},
        mcp_servers={"warehouse": create_sdk_mcp_server("warehouse", tools=[check_stock])},
        allowed_tools=[CHECK_STOCK],
    )
    async for message in query(prompt="Ask the storekeeper whether we need more nuts.", options=options):
        if isinstance(message, ResultMessage):
            print(message.result)


if __name__ == "__main__":
    asyncio.run(main())
