"""The adapter for the Messages API."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import anthropic
import pydantic

from otel_claude_agent.adapters import defaults
from otel_claude_agent.adapters.api_client import ApiClient, sdk_parameters
from otel_claude_agent.adapters.call import Call, Work
from otel_claude_agent.adapters.chat_model import Capability, ChatModel
from otel_claude_agent.adapters.errors import UnsupportedFeatureError
from otel_claude_agent.adapters.mcp_config import McpConfig
from otel_claude_agent.adapters.messages import Json, blocks_of
from otel_claude_agent.adapters.tool_loop import ToolLoop
from otel_claude_agent.adapters.toolbox import Toolbox
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.integrations.anthropic_sdk.clients import profile_of
from otel_claude_agent.tracing.listeners import ChatModelListener

_OWN = {"cache_ttl", "max_turns", "response_format"}
_NOT_IN_EVERY_SDK = {"temperature", "top_p", "top_k", "cache_control", "diagnostics", "speed"}


class AnthropicChatModel(ChatModel):
    """Chat over the Messages API, with the cache breakpoints placed for you.

    `tools` are functions, which it runs, or definitions, whose calls it returns. `client` is any `anthropic`
    client, sync or async, and stays yours to close. Other keywords are the Messages API's, or
    `response_format`.
    """

    supported_capabilities = frozenset(Capability)

    def __init__(
        self,
        model: str = defaults.MODEL,
        *,
        system: str | Iterable[Any] | None = None,
        tools: Iterable[Any] = (),
        mcp_servers: McpConfig | None = None,
        cache_ttl: str = "5m",
        max_tokens: int = defaults.MAX_TOKENS,
        max_turns: int = defaults.MAX_TURNS,
        timeout: float | None = defaults.TIMEOUT_SECONDS,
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
        self.provider = profile_of(self._client.client).endpoint.provider

    def _check(self, parameters: Any) -> None:
        accepted = (sdk_parameters() | _OWN | _NOT_IN_EVERY_SDK) - {"messages", "output_format"}
        self._refuse_all_but(accepted, parameters)

    def _plan(self, messages: list[Json], parameters: Json, call: Call) -> Work:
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
        cache_ttl, max_turns = request.pop("cache_ttl", "5m"), request.pop("max_turns", defaults.MAX_TURNS)
        return ToolLoop(self._client, self.provider, request, toolbox, cache_ttl, max_turns, parse).run


class JsonOutput(NamedTuple):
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
