"""The Agent SDK's options for a session that is a chat model and nothing more."""

from __future__ import annotations

import dataclasses
import importlib
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from otel_claude_agent.adapters import background, models
from otel_claude_agent.adapters.call import ChatCall
from otel_claude_agent.adapters.errors import McpServerError, UnsupportedFeatureError
from otel_claude_agent.adapters.messages import Json, blocks_of, error_content
from otel_claude_agent.adapters.tools import RunnableTool, Toolbox, safe_name
from otel_claude_agent.control.breakpoints import can_be_marked
from otel_claude_agent.core.errors import InputError, require_extra
from otel_claude_agent.wire.breakpoints import NewBreakpoint, with_breakpoints
from otel_claude_agent.wire.routes import MESSAGES

if TYPE_CHECKING:
    import claude_agent_sdk as sdk
else:

    class _ImportedOnFirstUse:
        """So that the adapters can be named without the `agent` extra."""

        def __getattr__(self, name):
            return getattr(importlib.import_module("claude_agent_sdk"), name)

    sdk = _ImportedOnFirstUse()

__all__ = ["PARAMETERS", "AgentSetup", "sdk"]

_SENT_IN_THE_BODY = (*models.SAMPLING_PARAMETERS, "stop_sequences")
PARAMETERS = ("model", "system", "cache_ttl", "max_turns", "effort", *_SENT_IN_THE_BODY)
"""The CLI goes on past `max_tokens`, and overrules `thinking` for some models."""

_MAX_LINE_BYTES = 64 * 2**20
_MAX_RESULT_CHARACTERS = 500_000
"""The CLI puts a longer result in a file, which an agent without built-in tools cannot read."""
_SECOND_SYSTEM_BLOCK = "\n__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__\n"
_WITHDRAWN = {"content": [{"type": "text", "text": "The question was withdrawn."}], "is_error": True}
_MERGED_OPTIONS = ("env", "extra_args", "mcp_servers")


@dataclasses.dataclass(frozen=True)
class AgentSetup:
    """What an adapter's agent sessions are started with."""

    parameters: Mapping[str, Any]
    toolbox: Toolbox
    max_retries: int
    overrides: Mapping[str, Any]
    """Fields of `ClaudeAgentOptions`."""

    def __post_init__(self) -> None:
        require_extra("claude_agent_sdk", "agent")
        if self.toolbox.definitions:
            raise UnsupportedFeatureError(
                "an agent runs its tools itself: pass functions, or use AnthropicChatModel for definitions"
            )
        if not isinstance(self.overrides, Mapping):
            raise InputError(
                "options is a dict with the fields of ClaudeAgentOptions that you want to change"
            )
        if "output_format" in self.overrides:
            raise UnsupportedFeatureError("an agent cannot promise JSON output: use AnthropicChatModel")
        if unknown := set(self.overrides) - {
            field.name for field in dataclasses.fields(sdk.ClaudeAgentOptions)
        }:
            raise InputError(f"ClaudeAgentOptions has no {', '.join(sorted(unknown))}")
        models.check_sampling(self.parameters)
        self.system_prompt()

    def system_prompt(self) -> str:
        """The first block is cached on its own, so that what follows it may vary."""
        blocks = blocks_of(self.parameters.get("system"))
        if any(block.keys() != {"type", "text"} for block in blocks):
            raise UnsupportedFeatureError("an agent's system prompt is plain text, which it caches by itself")
        first, *others = [str(block["text"]) for block in blocks] or [""]
        return first + _SECOND_SYSTEM_BLOCK + "\n\n".join(others) if others else first

    def options(
        self, system_file: str, tools: list[RunnableTool], current_call: Callable[[], ChatCall | None]
    ) -> sdk.ClaudeAgentOptions:
        servers = _tool_servers(tools, current_call)
        fields: Json = {
            "model": self.parameters.get("model"),
            # An argument of a command holds about 128 KB, and anyone on the machine can read it.
            "system_prompt": {"type": "file", "path": system_file},
            "tools": [],
            "setting_sources": [],
            "strict_mcp_config": True,
            "verbatim_prompts": True,
            "include_partial_messages": True,
            "mcp_servers": servers,
            "max_turns": self.parameters.get("max_turns", models.DEFAULT_MAX_TURNS),
            "effort": self.parameters.get("effort"),
            "max_buffer_size": _MAX_LINE_BYTES,
            "env": self._environment(),
            "extra_args": {"no-session-persistence": None},
        }
        if self.parameters.keys() & set(models.SAMPLING_PARAMETERS) and models.takes_sampling(
            fields["model"]
        ):
            fields["thinking"] = {"type": "disabled"}  # The API takes none of them with thinking on.
        for name, value in self.overrides.items():
            fields[name] = {**fields[name], **value} if name in _MERGED_OPTIONS else value
        fields["allowed_tools"] = [*(f"mcp__{name}" for name in servers), *fields.get("allowed_tools", ())]
        return sdk.ClaudeAgentOptions(**fields)

    def with_history_marked(self, messages: list[Json]) -> list[Json]:
        """With a cache breakpoint at the end of what the next call of this conversation will send again.

        The CLI's own is behind its notes on the environment, which move to each new question, so nothing
        ever reads it. It puts those notes after the question where the model takes system messages, and
        else before. It leaves one of the four breakpoints free.
        """
        environment = {**self._environment(), **self.overrides.get("env", {})}
        if environment.get("DISABLE_PROMPT_CACHING"):
            return messages
        model = self.overrides.get("model") or self.parameters.get("model", "")
        end = len(messages) if models.takes_system_messages(model) else len(messages) - 1
        ttl = environment["CLAUDE_CODE_PROMPT_CACHE_TTL"]
        markable = [
            NewBreakpoint("messages", position, index, ttl)
            for position, message in enumerate(messages[:end])
            for index, block in enumerate(message["content"])
            if can_be_marked(block) and not message.get("clear_at")
        ]
        marked: list[Json] = with_breakpoints(MESSAGES, {"messages": messages}, markable[-1:])["messages"]
        return marked

    def _environment(self) -> dict[str, str]:
        environment = {
            # This header is the first system block, and it changes with the question.
            "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
            "CLAUDE_CODE_MAX_RETRIES": str(self.max_retries),
            "ENABLE_TOOL_SEARCH": "false",
        }
        ttl = self.parameters.get("cache_ttl", "5m")
        environment |= (
            {"DISABLE_PROMPT_CACHING": "1"} if ttl == "off" else {"CLAUDE_CODE_PROMPT_CACHE_TTL": ttl}
        )
        if body := {name: self.parameters[name] for name in _SENT_IN_THE_BODY if name in self.parameters}:
            environment["CLAUDE_CODE_EXTRA_BODY"] = json.dumps(body)
        return environment


def _tool_servers(tools: list[RunnableTool], current_call: Callable[[], ChatCall | None]) -> Json:
    """MCP servers too are reached through this process: they then outlive a session, their secrets stay off
    the command line, and each call carries its own trace context."""
    by_source: dict[str, list[sdk.SdkMcpTool[Any]]] = {}
    for tool in tools:
        by_source.setdefault(safe_name(tool.source), []).append(_served(tool, current_call))
    return {name: sdk.create_sdk_mcp_server(name, tools=served) for name, served in by_source.items()}


def _served(tool: RunnableTool, current_call: Callable[[], ChatCall | None]) -> sdk.SdkMcpTool[Any]:
    async def handle(arguments: Json) -> Json:
        call = current_call()
        if call is None:
            return _WITHDRAWN
        try:
            output = await tool.run(arguments, call)
        except (McpServerError, KeyboardInterrupt, SystemExit) as error:
            # Told of it now, the agent would go on to ask the model.
            call.stop(error)
            await background.finished(call.outcome)
            return _WITHDRAWN
        content = error_content(output.content) if output.failed else output.content
        return {"content": list(map(_mcp_content, blocks_of(content))), "is_error": output.failed}

    schema = {"properties": {}, **tool.definition["input_schema"]}
    annotations = sdk.ToolAnnotations(maxResultSizeChars=_MAX_RESULT_CHARACTERS)
    return sdk.SdkMcpTool(tool.name, tool.definition.get("description", ""), schema, handle, annotations)


def _mcp_content(block: Json) -> Json:
    if block["type"] == "image" and "data" in block["source"]:
        return {"type": "image", "data": block["source"]["data"], "mimeType": block["source"]["media_type"]}
    return {"type": "text", "text": block["text"] if block["type"] == "text" else json.dumps(block)}
