"""Ask the Messages API, run the tools that it wants, and ask again until there is an answer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.adapters.api_client import ApiClient
from otel_claude_agent.adapters.breakpoints import with_breakpoints
from otel_claude_agent.adapters.call import Call
from otel_claude_agent.adapters.errors import TurnLimitError
from otel_claude_agent.adapters.messages import Json, blocks_of
from otel_claude_agent.adapters.reply import ChatReply, add_blocks, charge_for
from otel_claude_agent.adapters.toolbox import Toolbox
from otel_claude_agent.adapters.tools import FUNCTIONS, Tool, ToolOutput, safe_name
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import ToolRequest
from otel_claude_agent.tracing import awaited_tools
from otel_claude_agent.tracing.operations import AgentRun
from otel_claude_agent.tracing.origin import traced_origin
from otel_claude_agent.tracing.traced_tool import RunningTool

_MAX_NAME_LENGTH = 64


@dataclass
class ToolLoop:
    client: ApiClient
    provider: str
    request: Json
    toolbox: Toolbox
    cache_ttl: str
    max_turns: int
    parse: Callable[[str], Any] | None

    async def run(self, call: Call) -> ChatReply:
        origin = traced_origin() if self.toolbox.runs_tools else None
        prompt = self.request["messages"][-1]["content"]
        agent = guarded(AgentRun)(origin, model=self.request["model"], prompt=prompt) if origin else None
        if agent is None:
            return await self._converse(call)
        try:
            with agent.as_parent().entered():
                reply = await self._converse(call)
        except BaseException as error:
            agent.finish(call.failure_of(error))
            raise
        agent.finish(answer=reply.content)
        return reply

    async def _converse(self, call: Call) -> ChatReply:
        tools = _by_offered_name(await self.toolbox.open())
        offered = [
            *({**tool.definition, "name": name} for name, tool in tools.items()),
            *self.toolbox.definitions,
        ]
        request = {**self.request, "tools": offered} if offered else dict(self.request)
        added: list[Any] = []
        answers = []
        while True:
            turn = {**request, "messages": [*request["messages"], *added]}
            answer = await self.client.send(with_breakpoints(turn, self.cache_ttl), call)
            answers.append(answer)
            blocks = blocks_of(answer.content)
            add_blocks(added, "assistant", blocks)
            wanted = [block for block in blocks if block["type"] == "tool_use"]
            runs_tools = bool(tools and wanted and answer.stop_reason == "tool_use")
            if not runs_tools and answer.stop_reason != "pause_turn":
                break
            if len(answers) >= self.max_turns:
                raise TurnLimitError(
                    f"no answer after {self.max_turns} model calls; max_turns sets the limit"
                )
            if runs_tools:
                call.end_paragraph()
                add_blocks(added, "user", [await _run_tool(block, tools, call) for block in wanted])
                _stop_forcing(request)
        usage, cost = call.bill(
            lambda: [charge_for(each.usage, each.model, self.provider) for each in answers]
        )
        return ChatReply(added, answer.model, answer.stop_reason, usage, cost, self.parse)


def _by_offered_name(tools: list[Tool]) -> dict[str, Tool]:
    """A server's tool gets the server's name in front only where two would otherwise have the same."""
    counts = Counter(safe_name(tool.name) for tool in tools)
    offered: dict[str, Tool] = {}
    for tool in tools:
        clashes = counts[safe_name(tool.name)] > 1 and tool.source != FUNCTIONS
        name = safe_name(f"{tool.source}__{tool.name}" if clashes else tool.name)[:_MAX_NAME_LENGTH]
        if name in offered:
            name = f"{name[: _MAX_NAME_LENGTH - 6]}_{len(offered)}"
        offered[name] = tool
    return offered


def _stop_forcing(request: Json) -> None:
    """A tool that is forced on every turn would never let the model answer."""
    choice = request.get("tool_choice", {})
    if choice.get("type") in ("any", "tool"):
        request["tool_choice"] = {key: value for key, value in choice.items() if key != "name"} | {
            "type": "auto"
        }


async def _run_tool(block: Json, tools: dict[str, Tool], call: Call) -> Json:
    tool = tools.get(block["name"])
    request = ToolRequest(
        block["name"], block["id"], block["input"], tool and tool.definition.get("description")
    )
    origin = traced_origin()
    with RunningTool(guarded(awaited_tools.start_tool)(request, origin) if origin else None) as running:
        unknown = ToolOutput(f"There is no tool named {block['name']}.", failed=True)
        output = await tool.run(block["input"], call) if tool else unknown
        running.result, running.failed = output.content, output.failed
    result = {"type": "tool_result", "tool_use_id": block["id"], "content": output.content}
    return {**result, "is_error": True} if output.failed else result
