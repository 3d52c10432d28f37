"""`ChatClaude(adapter=...)`: any of the adapters as a LangChain chat model."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from otel_claude_agent.core.errors import require_extra

require_extra("langchain_core", "langchain")

# ruff: noqa: E402
import pydantic
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool

from otel_claude_agent.adapters.chat_model import Capability, ChatModel
from otel_claude_agent.adapters.errors import UnsupportedFeatureError
from otel_claude_agent.adapters.langchain_messages import closing_chunk, to_request
from otel_claude_agent.adapters.messages import Json, blocks_of
from otel_claude_agent.adapters.reply import ChatReply

_TOOL_CHOICES = {"auto": "auto", "any": "any", "required": "any", "none": "none"}


class ChatClaude(BaseChatModel):
    """The other fields, and the keywords of a call, go to the adapter as parameters of that call."""

    model_config = pydantic.ConfigDict(extra="forbid")

    adapter: ChatModel
    temperature: float | None = None
    max_tokens: int | None = None
    stop: list[str] | None = None
    timeout: float | None = None
    streaming: bool = False

    @property
    def _llm_type(self) -> str:
        return "otel-claude-agent"

    @property
    def _identifying_params(self) -> Json:
        # LangChain's response cache takes its key from these, so they include the system prompt.
        return {
            "adapter": type(self.adapter).__name__,
            **self.adapter.default_request_parameters,
            **self._own(),
        }

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Json | str | None = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tools:
            self._require(Capability.CALLER_TOOLS, "hand tool calls to LangChain")
        strict, parallel = kwargs.pop("strict", None), kwargs.pop("parallel_tool_calls", None)
        if isinstance(tool_choice, str):
            kind = _TOOL_CHOICES.get(tool_choice)
            tool_choice = {"type": kind} if kind else {"type": "tool", "name": tool_choice}
        if parallel is False:
            tool_choice = {"type": "auto", **(tool_choice or {}), "disable_parallel_tool_use": True}
        return self.bind(
            tools=[_definition(tool, strict) for tool in tools], tool_choice=tool_choice, **kwargs
        )

    def with_structured_output(
        self, schema: Json | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        self._require(Capability.JSON_OUTPUT, "promise JSON output")
        if kwargs.pop("method", None) == "function_calling":
            return super().with_structured_output(schema, include_raw=include_raw, **kwargs)
        kwargs.pop("strict", None)  # The API always keeps to the schema.
        if isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
            return self.bind(response_format=schema, **kwargs) | _parser(
                schema.model_validate_json, include_raw
            )
        described = (
            schema if isinstance(schema, dict) and "type" in schema else convert_to_json_schema(schema)
        )
        return self.bind(response_format=described, **kwargs) | _parser(json.loads, include_raw)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return _result(self.adapter.chat(**self._arguments(messages, stop, kwargs)))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return _result(await self.adapter.achat(**self._arguments(messages, stop, kwargs)))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        with self.adapter.stream(**self._arguments(messages, stop, kwargs)) as stream:
            for piece in stream:
                yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
        yield ChatGenerationChunk(message=closing_chunk(stream.reply))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with self.adapter.astream(**self._arguments(messages, stop, kwargs)) as stream:
            async for piece in stream:
                yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
        yield ChatGenerationChunk(message=closing_chunk(stream.reply))

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        known = {**self.adapter.default_request_parameters, **self._own(), **kwargs}
        return {**super()._get_ls_params(stop or self.stop, **known), "ls_provider": self.adapter.provider}

    def _own(self) -> Json:
        own = {"temperature": self.temperature, "max_tokens": self.max_tokens, "timeout": self.timeout}
        return {
            name: value for name, value in {**own, "stop_sequences": self.stop}.items() if value is not None
        }

    def _arguments(self, messages: list[BaseMessage], stop: list[str] | None, keywords: Json) -> Json:
        system, turns = to_request(messages)
        arguments = {**self._own(), **keywords, "prompt": turns}
        arguments.pop("stream", None)  # LangChain's own switch.
        if stop:
            arguments["stop_sequences"] = stop
        if system:
            # After the adapter's, which then stays cached.
            first = arguments.get("system", self.adapter.default_request_parameters.get("system"))
            arguments["system"] = [*blocks_of(first), *system]
        return arguments

    def _require(self, capability: Capability, action: str) -> None:
        if capability not in self.adapter.supported_capabilities:
            raise UnsupportedFeatureError(
                f"{type(self.adapter).__name__} cannot {action}: use AnthropicChatModel"
            )


def _result(reply: ChatReply) -> ChatResult:
    message = message_chunk_to_message(closing_chunk(reply, reply.text))
    return ChatResult(generations=[ChatGeneration(message=message)])


def _definition(tool: Any, strict: bool | None) -> Json:
    if isinstance(tool, dict) and ("input_schema" in tool or str(tool.get("type"))[-8:].isdigit()):
        return tool  # Already in the API's form. The type of a server tool ends in a date.
    function = convert_to_openai_tool(tool, strict=strict)["function"]
    return {
        "name": function["name"],
        "description": function.get("description", ""),
        "input_schema": function.get("parameters") or {"type": "object", "properties": {}},
        **({"strict": True} if strict else {}),
    }


def _parser(parse: Callable[[str], Any], include_raw: bool) -> Runnable[AIMessage, Any]:
    """Strict, since LangChain's JSON parser would complete an answer that was cut."""

    def with_raw(message: AIMessage) -> Json:
        try:
            return {"raw": message, "parsed": parse(message.text), "parsing_error": None}
        except ValueError as error:
            return {"raw": message, "parsed": None, "parsing_error": error}

    return RunnableLambda(with_raw if include_raw else lambda message: parse(message.text))
