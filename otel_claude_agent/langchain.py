"""`ChatClaude(adapter=...)`: any of the adapters as a LangChain chat model."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Self

from otel_claude_agent.core.errors import require_extra

require_extra("langchain_core", "langchain")

# ruff: noqa: E402
import pydantic
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool

from otel_claude_agent.adapters import models
from otel_claude_agent.adapters.chat_model import Capability, ChatModel
from otel_claude_agent.adapters.errors import UnsupportedFeatureError
from otel_claude_agent.adapters.messages import Json, blocks_of
from otel_claude_agent.adapters.reply import ChatReply, add_blocks
from otel_claude_agent.core.usage import Usage

_ORIGINAL_BLOCKS = "anthropic_content"
"""In `additional_kwargs`. The API wants thinking blocks back with a tool's result, unchanged and in place."""
_TOOL_CALLS = ("tool_use", "tool_call", "invalid_tool_call")
_MEDIA = {"image": "image", "file": "document", "text-plain": "document"}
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

    @pydantic.model_validator(mode="after")
    def _describe_the_model(self) -> Self:
        """`create_agent` reads the profile to choose between JSON output and a forced tool."""
        # Before langchain-core 1.1 there is no such field.
        if "profile" in type(self).model_fields and self.profile is None:
            can = self.adapter.supported_capabilities
            self.profile = {
                "image_inputs": True,
                "pdf_inputs": True,
                "tool_calling": Capability.CALLER_TOOLS in can,
                "tool_choice": Capability.CALLER_TOOLS in can and models.takes_forced_tools(self._model),
                "structured_output": Capability.JSON_OUTPUT in can and models.gives_json_output(self._model),
                "temperature": models.takes_sampling(self._model),
            }
        return self

    @property
    def _model(self) -> str:
        return str(self.adapter.default_request_parameters.get("model", ""))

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
        if kwargs.pop("method", None) == "function_calling" and models.takes_forced_tools(self._model):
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
        yield ChatGenerationChunk(message=_closing_chunk(stream.reply))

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
        yield ChatGenerationChunk(message=_closing_chunk(stream.reply))

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        known = {**self.adapter.default_request_parameters, **self._own(), **kwargs}
        return {**super()._get_ls_params(stop or self.stop, **known), "ls_provider": self.adapter.provider}

    def _own(self) -> Json:
        own = {"temperature": self.temperature, "max_tokens": self.max_tokens, "timeout": self.timeout}
        return {
            name: value for name, value in {**own, "stop_sequences": self.stop}.items() if value is not None
        }

    def _arguments(self, messages: list[BaseMessage], stop: list[str] | None, keywords: Json) -> Json:
        is_api = Capability.CALLER_TOOLS in self.adapter.supported_capabilities
        keeps_role = is_api and models.takes_system_messages(keywords.get("model") or self._model)
        system, turns = _to_request(messages, "system" if keeps_role else "user")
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
    message = message_chunk_to_message(_closing_chunk(reply, reply.text))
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


def _to_request(messages: Sequence[BaseMessage], later_role: str) -> tuple[list[Json], list[Any]]:
    """The system blocks, and the other messages.

    A later system message stays in the conversation, since a change at the top would lose the cache and void
    the thinking blocks. The API takes it only between a user's turn and the answer, in `later_role`.
    """
    system: list[Json] = []
    turns: list[Any] = []
    waiting: list[Json] = []

    def add_waiting() -> None:
        role = later_role if waiting and turns[-1]["role"] == "user" else "user"
        add_blocks(turns, role, waiting if role == "system" else list(map(_as_reminder, waiting)))
        waiting.clear()

    for message in messages:
        role = getattr(message, "role", message.type)
        if isinstance(message, AIMessage) or role == "assistant":
            if blocks := _answer_blocks(message) if isinstance(message, AIMessage) else _content(message):
                add_waiting()
                add_blocks(turns, "assistant", blocks)
        elif isinstance(message, ToolMessage):
            add_blocks(turns, "user", [_tool_result(message)])
        elif role.lower().startswith("system"):
            (waiting if turns else system).extend(_content(message))
        elif isinstance(message, HumanMessage) or role in ("user", "human"):
            add_blocks(turns, "user", _content(message))
        else:
            raise UnsupportedFeatureError(f"Claude has no messages of the kind {role}")
    add_waiting()
    return system, turns


def _as_reminder(block: Json) -> Json:
    """Tells the model that this part of a user's turn is not the user's."""
    if block["type"] != "text":
        return block
    return {**block, "text": f"<system-reminder>\n{block['text']}\n</system-reminder>"}


def _closing_chunk(reply: ChatReply, text: str = "") -> AIMessageChunk:
    """All that a reply holds besides the text that was streamed."""
    calls = [block for block in reply.content if block["type"] == "tool_use"]
    is_plain = all(block["type"] in ("text", "tool_use") for block in reply.content)
    return AIMessageChunk(
        content=text,
        tool_call_chunks=[
            tool_call_chunk(name=call["name"], args=json.dumps(call["input"]), id=call["id"], index=index)
            for index, call in enumerate(calls)
        ],
        additional_kwargs={} if is_plain else {_ORIGINAL_BLOCKS: reply.content},
        usage_metadata=_usage_metadata(reply.usage),
        response_metadata={
            "model_name": reply.model,
            "stop_reason": reply.stop_reason,
            "cost_usd": reply.cost_usd,
        },
        chunk_position="last",
    )


def _usage_metadata(usage: Usage) -> UsageMetadata:
    output_tokens = usage.output_tokens or 0
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": output_tokens,
        "total_tokens": usage.input_tokens + output_tokens,
        "input_token_details": {
            "cache_read": usage.cache_read_tokens,
            "cache_creation": usage.cache_write_tokens,
        },
        "output_token_details": {"reasoning": usage.thinking_tokens},
    }


def _answer_blocks(message: AIMessage) -> list[Json]:
    calls = [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
        for call in message.tool_calls
    ]
    original: list[Json] = message.additional_kwargs.get(_ORIGINAL_BLOCKS, [])
    original_calls = [(block["id"], block["input"]) for block in original if block["type"] == "tool_use"]
    original_text = "".join(block["text"] for block in original if block["type"] == "text")
    unedited = original_text == message.text and original_calls == [
        (call["id"], call["input"]) for call in calls
    ]
    if original and unedited:
        return original
    thoughts = [block for block in original if block["type"].endswith("thinking")]
    return [*thoughts, *_content(message), *calls]


def _tool_result(message: ToolMessage) -> Json:
    result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": _content(message) or ""}
    return {**result, "is_error": True} if message.status == "error" else result


def _content(message: BaseMessage) -> list[Json]:
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [block for part in parts for block in _blocks(part)]


def _blocks(part: str | Json) -> list[Json]:
    if isinstance(part, str):
        return blocks_of(part)
    kind, extras = part.get("type"), {**part.get("extras", {}), **part}
    breakpoint = {"cache_control": extras["cache_control"]} if "cache_control" in extras else {}
    if kind == "text":
        return [{**block, **breakpoint} for block in blocks_of(part["text"])]
    if kind in _TOOL_CALLS or (kind == "reasoning" and "signature" not in extras):
        return []
    if kind == "reasoning":
        return [{"type": "thinking", "thinking": part.get("reasoning", ""), "signature": extras["signature"]}]
    if kind in (*_MEDIA, "image_url") and "source" not in part:
        standard: Any = HumanMessage([part]).content_blocks[0]
        return [{"type": _MEDIA.get(standard["type"], "document"), "source": _source(standard), **breakpoint}]
    return [{key: value for key, value in part.items() if key != "index"}]


def _source(block: Json) -> Json:
    if "base64" in block:
        return {"type": "base64", "media_type": block.get("mime_type"), "data": block["base64"]}
    if "text" in block:
        return {"type": "text", "media_type": "text/plain", "data": block["text"]}
    if "url" in block:
        return {"type": "url", "url": block["url"]}
    if "file_id" in block:
        return {"type": "file", "file_id": block["file_id"]}
    raise UnsupportedFeatureError(f"a block of type {block['type']} needs base64, text, url or file_id")
