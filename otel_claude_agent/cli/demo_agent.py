"""The demo's agent: it hands a question to a subagent, which looks the answer up with an in-process tool."""

import os
import tempfile
from typing import Any
from unittest import mock

import anyio
from claude_agent_sdk import (
    AgentDefinition,
    ClaudeAgentOptions,
    ResultMessage,
    create_sdk_mcp_server,
    query,
    tool,
)

from otel_claude_agent.cli.demo_api import HANDBOOK, MODEL, ORDERS
from otel_claude_agent.testing import Reply, ScriptedAPI, clean_environment, tool_use

COUNT_ORDERS = "mcp__shop__count_orders"


@tool("count_orders", "Count the orders that have a status.", {"status": str})
async def count_orders(arguments: dict[str, Any]) -> dict[str, Any]:
    await anyio.sleep(0.2)
    count = ORDERS.count((arguments["status"],))
    return {"content": [{"type": "text", "text": f"{count} of {len(ORDERS)}"}]}


def run_scenario() -> str:
    task = {
        "description": "Count late orders",
        "prompt": "Count the late orders.",
        "subagent_type": "analyst",
    }
    script = (
        Reply(tool_use("Agent", {**task, "run_in_background": False}), delay=0.3),
        Reply(tool_use(COUNT_ORDERS, {"status": "late"}), delay=0.2),
        Reply("12 of 84.", delay=0.2),
        Reply("12 of the 84 orders are late.", delay=0.4),
    )
    with (
        ScriptedAPI(*script) as api,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        # The SDK hands the CLI all of this process's environment, and its options can only add to that.
        mock.patch.dict(os.environ, clean_environment(home, api.url), clear=True),
    ):
        return anyio.run(_answer, "How many orders are late?", home)


async def _answer(question: str, folder: str) -> str:
    analyst = AgentDefinition("Answers questions about orders.", HANDBOOK, tools=[COUNT_ORDERS])
    options = ClaudeAgentOptions(
        model=MODEL,
        cwd=folder,
        setting_sources=[],
        tools=["Agent"],
        agents={"analyst": analyst},
        mcp_servers={"shop": create_sdk_mcp_server("shop", tools=[count_orders])},
        allowed_tools=[COUNT_ORDERS],
    )
    results = [
        each async for each in query(prompt=question, options=options) if isinstance(each, ResultMessage)
    ]
    return results[-1].result or ""
