"""A prompt as plain messages, each with a list of plain blocks. The caller's objects are not changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.fields import fields_of

Json = dict[str, Any]

_ROLES = ("user", "assistant", "system")


class ToolOutput(NamedTuple):
    """What a tool gave, as the model is to get it."""

    content: str | list[Json]
    """In the Messages API's form."""
    failed: bool = False


def messages_of(prompt: str | Iterable[Any]) -> list[Json]:
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if isinstance(prompt, Mapping) or not isinstance(prompt, Iterable):
        raise InputError(f"a prompt is a string or a list of messages, not {type(prompt).__name__}")
    messages = []
    for position, message in enumerate(prompt):
        fields = fields_of(message)
        if fields.get("role") not in _ROLES or fields.get("content") is None:
            raise InputError(f"message {position} needs a role, user or assistant, and content")
        # A response object has an id, usage and more, which a request may not carry.
        kept = fields if isinstance(message, Mapping) else {"role": fields["role"]}
        messages.append({**kept, "content": blocks_of(fields["content"])})
    if not messages or (messages[-1]["role"] == "user" and not messages[-1]["content"]):
        raise InputError("the prompt is empty")
    return messages


def blocks_of(content: str | Iterable[Any] | None) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content.strip() else []
    return [_plain(block) for block in content or ()]


def _plain(block: Any) -> Json:
    if hasattr(block, "model_dump"):
        # The SDK's stream helper adds fields of its own, and lists them as not for the API.
        local = getattr(block, "__api_exclude__", None)
        block = block.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=local)
    if not isinstance(block, Mapping) or "type" not in block:
        raise InputError(f"a content block is an object with a type, not {type(block).__name__}")
    if block["type"] == "tool_result" and block.get("is_error"):
        return {**block, "content": error_content(block.get("content"))}
    return dict(block)


def error_content(content: Any) -> Any:
    """The API rejects a tool's error that says nothing."""
    said = [block for block in blocks_of(content) if block["type"] != "text" or block["text"].strip()]
    return (content if isinstance(content, str) else said) if said else "The tool failed and gave no reason."
