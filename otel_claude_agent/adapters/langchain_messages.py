"""LangChain's messages as the Messages API's, and a reply as LangChain's."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call_chunk

from otel_claude_agent.adapters.errors import UnsupportedFeatureError
from otel_claude_agent.adapters.messages import Json, blocks_of
from otel_claude_agent.adapters.reply import ChatReply, add_blocks
from otel_claude_agent.core.usage import Usage

_ORIGINAL_BLOCKS = "anthropic_content"
"""In `additional_kwargs`. The API wants thinking blocks back with a tool's result, unchanged and in place."""
_TOOL_CALLS = ("tool_use", "tool_call", "invalid_tool_call")
_MEDIA = {"image": "image", "file": "document", "text-plain": "document"}


def to_request(messages: Sequence[BaseMessage]) -> tuple[list[Json], list[Any]]:
    """The system blocks, and the other messages."""
    system: list[Json] = []
    turns: list[Any] = []
    for message in messages:
        role = getattr(message, "role", message.type)
        if isinstance(message, AIMessage):
            add_blocks(turns, "assistant", _answer_blocks(message))
        elif isinstance(message, ToolMessage):
            add_blocks(turns, "user", [_tool_result(message)])
        elif role.lower().startswith("system"):
            system += _content(message)
        elif isinstance(message, HumanMessage) or role in ("user", "human", "assistant"):
            add_blocks(turns, "assistant" if role == "assistant" else "user", _content(message))
        else:
            raise UnsupportedFeatureError(f"Claude has no messages of the kind {role}")
    return system, turns


def closing_chunk(reply: ChatReply, text: str = "") -> AIMessageChunk:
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
    marker = {"cache_control": extras["cache_control"]} if "cache_control" in extras else {}
    if kind == "text":
        return [{**block, **marker} for block in blocks_of(part["text"])]
    if kind in _TOOL_CALLS or (kind == "reasoning" and "signature" not in extras):
        return []
    if kind == "reasoning":
        return [{"type": "thinking", "thinking": part.get("reasoning", ""), "signature": extras["signature"]}]
    if kind in (*_MEDIA, "image_url") and "source" not in part:
        standard: Any = HumanMessage([part]).content_blocks[0]
        return [{"type": _MEDIA.get(standard["type"], "document"), "source": _source(standard), **marker}]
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
