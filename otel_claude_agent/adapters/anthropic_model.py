"""The adapter for the Messages API: its parameters and its tool loop."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import anthropic
import pydantic

from otel_claude_agent.adapters import models
from otel_claude_agent.adapters.api_client import ApiClient, sdk_parameters
from otel_claude_agent.adapters.call import CallWork, ChatCall
from otel_claude_agent.adapters.chat_model import Capability, ChatModel
from otel_claude_agent.adapters.errors import TurnLimitError, UnsupportedFeatureError
from otel_claude_agent.adapters.mcp_config import McpConfig
from otel_claude_agent.adapters.messages import Json, ToolOutput, blocks_of
from otel_claude_agent.adapters.reply import Charge, ChatReply, add_blocks, total
from otel_claude_agent.adapters.tools import FUNCTIONS, RunnableTool, Toolbox, safe_name
from otel_claude_agent.control.breakpoints import has_a_cache
from otel_claude_agent.control.placement import BreakpointPlacer
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import ToolRequest
from otel_claude_agent.tracing import awaited_tools
from otel_claude_agent.tracing.listeners import ChatModelListener
from otel_claude_agent.tracing.operations import AgentRun
from otel_claude_agent.tracing.origin import traced_origin
from otel_claude_agent.tracing.traced_tool import RunningTool
from otel_claude_agent.wire.breakpoints import with_breakpoints
from otel_claude_agent.wire.routes import MESSAGES

_OWN = {"cache_ttl", "max_turns", "response_format"}
_NOT_IN_EVERY_SDK = {*models.SAMPLING_PARAMETERS, "cache_control", "diagnostics", "output_config", "speed"}
_MAX_NAME_LENGTH = 64


class AnthropicChatModel(ChatModel):
    """Chat over the Messages API, with the cache breakpoints placed for you.

    `tools` are functions, which it runs, or definitions, whose calls it returns. `client` is any `anthropic`
    client, sync or async, and stays yours to close. Other keywords are the Messages API's, or
    `response_format`.
    """

    supported_capabilities = frozenset(Capability)

    def __init__(
        self,
        model: str = models.DEFAULT_MODEL,
        *,
        system: str | Iterable[Any] | None = None,
        tools: Iterable[Any] = (),
        mcp_servers: McpConfig | None = None,
        cache_ttl: str = "5m",
        max_tokens: int = models.DEFAULT_MAX_TOKENS,
        max_turns: int = models.DEFAULT_MAX_TURNS,
        timeout: float | None = models.DEFAULT_TIMEOUT_SECONDS,
        max_retries: int | None = None,
        client: Any = None,
        listeners: Iterable[ChatModelListener] = (),
        **parameters: Any,
    ) -> None:
        named = {"model": model, "system": system, "max_tokens": max_tokens, "max_turns": max_turns}
        super().__init__(listeners, timeout, {**named, "cache_ttl": cache_ttl, **parameters})
        self._check(self.default_request_parameters)
        self._toolbox = Toolbox(tools, mcp_servers)
        self._client = ApiClient(client, max_retries)
        self._hold(self._toolbox.close, self._client.close)
        self._placers = {ttl: BreakpointPlacer(ttl) for ttl in ("5m", "1h")}
        self.provider = self._client.endpoint.provider

    def _check(self, parameters: Any) -> None:
        accepted = (sdk_parameters() | _OWN | _NOT_IN_EVERY_SDK) - {"messages", "output_format"}
        self._refuse_all_but(accepted, parameters)
        models.check_sampling({**self.default_request_parameters, **parameters})

    def _plan(self, messages: list[Json], parameters: Json, call: ChatCall) -> CallWork:
        self._check(parameters)
        request = {**self.default_request_parameters, **parameters, "messages": messages}
        if system := blocks_of(request.pop("system", None)):
            request["system"] = system
        toolbox = self._toolbox.plus(request.pop("tools", ()))
        if toolbox.runs_tools and any("input_schema" in tool for tool in toolbox.definitions):
            raise UnsupportedFeatureError(
                "tools that the adapter runs cannot be mixed with tools that you run"
            )
        parse = None
        if "response_format" in request:
            output_format, parse = json_output(request.pop("response_format"))
            request["output_config"] = {**request.get("output_config", {}), "format": output_format}
        placer = self._placers.get(request.pop("cache_ttl", "5m"))
        max_turns = request.pop("max_turns", models.DEFAULT_MAX_TURNS)
        return ToolLoop(self._client, placer, request, toolbox, max_turns, parse).run


class JsonOutput(NamedTuple):
    """The output format that a request asks for, and the parser of its answer."""

    format: Json
    parse: Callable[[str], Any]


def json_output(response_format: Any) -> JsonOutput:
    parse: Callable[[str], Any] = json.loads
    if response_format in ("json", {"type": "json_object"}):
        raise UnsupportedFeatureError("the API gives JSON only to a schema: pass one, or a type")
    try:
        if isinstance(response_format, Mapping):
            schema = response_format
            if schema.get("type") == "json_schema":
                schema = schema.get("json_schema", schema)["schema"]
        else:
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(response_format)
            schema, parse = adapter.json_schema(), adapter.validate_json
        return JsonOutput({"type": "json_schema", "schema": anthropic.transform_schema(dict(schema))}, parse)
    except (KeyError, ValueError, AssertionError, pydantic.PydanticUserError) as error:
        raise InputError(f"response_format is neither a type nor a usable JSON schema: {error}") from error


@dataclass
class ToolLoop:
    """Asks the model, runs the tools that it wants, and asks again until there is an answer."""

    client: ApiClient
    placer: BreakpointPlacer | None
    """None if caching is off."""
    request: Json
    toolbox: Toolbox
    max_turns: int
    parse: Callable[[str], Any] | None

    async def run(self, call: ChatCall) -> ChatReply:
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

    async def _converse(self, call: ChatCall) -> ChatReply:
        tools = _by_offered_name(await self.toolbox.open())
        offered = [
            *({**tool.definition, "name": name} for name, tool in tools.items()),
            *self.toolbox.definitions,
        ]
        request = {**self.request, "tools": offered} if offered else dict(self.request)
        added: list[Any] = []
        charges: list[Charge] = []
        while True:
            turn = {**request, "messages": [*request["messages"], *added]}
            answer, charge = await self._send(turn, call)
            charges.append(charge)
            blocks = blocks_of(answer.content)
            add_blocks(added, "assistant", blocks)
            wanted = [block for block in blocks if block["type"] == "tool_use"]
            runs_tools = bool(tools and wanted and answer.stop_reason == "tool_use")
            if not runs_tools and answer.stop_reason != "pause_turn":
                break
            if len(charges) >= self.max_turns:
                raise TurnLimitError(
                    f"no answer after {self.max_turns} model calls; max_turns sets the limit"
                )
            if runs_tools:
                call.end_paragraph()
                results = [await _run_tool(block, tools, call) for block in wanted]
                add_blocks(added, "user", blocks_of(results))
                _stop_forcing(request)
        return ChatReply.of(added, answer.model, answer.stop_reason, total(charges), self.parse)

    async def _send(self, request: Json, call: ChatCall) -> tuple[Any, Charge]:
        # The SDK lets `extra_body` replace any field, so the breakpoints have to fit the result.
        request = dict(request)
        request |= request.pop("extra_body", None) or {}
        if self.placer is None or not has_a_cache(request["model"], self.client.endpoint):
            return await self.client.send(request, call)
        placement, usage = self.placer.place(request, request["model"]), None
        try:
            marked = with_breakpoints(MESSAGES, request, placement.additions)
            answer, charge = await self.client.send(marked, call)
            usage = charge.usage
        finally:
            self.placer.settle(placement, usage)
        return answer, charge


def _by_offered_name(tools: list[RunnableTool]) -> dict[str, RunnableTool]:
    """A server's tool gets the server's name in front only where two would otherwise have the same."""
    counts = Counter(safe_name(tool.name) for tool in tools)
    offered: dict[str, RunnableTool] = {}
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


async def _run_tool(block: Json, tools: dict[str, RunnableTool], call: ChatCall) -> Json:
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
