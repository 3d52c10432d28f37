"""The shapes that a replay relies on in a tape's calls, so that a damaged field is refused by its name."""

from typing import Annotated, Any, Required, TypedDict

import msgspec

from otel_claude_agent.replay.recording import Json, Recording

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class _Usage(TypedDict, total=False):
    input_tokens: _Count
    output_tokens: _Count
    cache_read_input_tokens: _Count
    cache_creation_input_tokens: _Count
    cache_creation: dict[str, _Count]
    output_tokens_details: dict[str, _Count]
    server_tool_use: dict[str, _Count]
    service_tier: str
    speed: str
    inference_geo: str
    iterations: "list[_Usage]"


class _Block(TypedDict, total=False):
    type: Required[str]
    id: str
    name: str
    text: str
    thinking: str
    signature: str | None
    citations: list[Json] | None


class _Answer(TypedDict, total=False):
    id: str
    model: str
    content: Required[list[_Block]]
    stop_reason: str | None
    stop_sequence: str | None


class _Call(TypedDict):
    usage: _Usage | None
    usage_at_start: _Usage | None
    answer: _Answer | None


_NEEDED_FIELDS = {
    "text": ("text",),
    "thinking": ("thinking",),
    "tool_use": ("id", "name", "input"),
    "server_tool_use": ("input",),
    "mcp_tool_use": ("input",),
}


def check_call(call: Recording) -> None:
    """Raises `ValueError` if it is damaged. Its request is not checked: a program may send anything."""
    if call.answer is None and call.error is None:
        raise ValueError("the call has neither an answer nor an error")
    fields: dict[str, Any] = {
        "usage": call.usage,
        "usage_at_start": call.usage_at_start,
        "answer": call.answer,
    }
    msgspec.convert(fields, _Call)
    for block in (call.answer or {}).get("content", ()):
        for name in _NEEDED_FIELDS.get(block["type"], ()):
            if name not in block:
                raise ValueError(f"a {block['type']} block of its answer has no {name}")
