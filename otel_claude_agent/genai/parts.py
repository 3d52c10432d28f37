"""The API's content blocks as the conventions' message parts."""

import json
from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.genai.scrubbing import Scrubber

Part = dict[str, Any]

_NESTING_OF_A_PART = 2


def parts_of(content: Any, scrubber: Scrubber) -> tuple[Part, ...]:
    if isinstance(content, str):
        return ({"type": "text", "content": scrubber.text(content)},)
    return tuple([_part(fields_of(block), scrubber) for block in scrubber.within_budget(list_of(content))])


def tool_output(content: Any, scrubber: Scrubber) -> Any:
    """A tool's result. Text stays text, unless it is a JSON object or list."""
    blocks = list_of(content)
    if len(blocks) == 1 and fields_of(blocks[0]).get("type") == "text":
        content = fields_of(blocks[0]).get("text")
    return scrubber.value(_parsed(content, scrubber), _NESTING_OF_A_PART)


def _parsed(content: Any, scrubber: Scrubber) -> Any:
    if isinstance(content, str) and content.startswith(("{", "[")) and len(content) < scrubber.left // 4:
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            pass
    return content


def _part(block: Mapping[str, Any], scrubber: Scrubber) -> Part:
    kind = text_of(block.get("type")) or "unknown"
    if kind == "text":
        return {"type": "text", "content": scrubber.text(text_of(block.get("text")) or "")}

    def label(key: str) -> str:
        return scrubber.text(text_of(block.get(key)) or "")

    def details(*keys: str) -> Part:
        return {
            "type": label("type"),
            **{key: scrubber.value(block.get(key), _NESTING_OF_A_PART) for key in keys},
        }

    match kind:
        case "thinking":
            return {"type": "reasoning", "content": label("thinking")}
        case "compaction":
            return {"type": "compaction", "content": label("content")}
        case "tool_use":
            arguments = scrubber.value(block.get("input"), _NESTING_OF_A_PART)
            return {"type": "tool_call", "id": label("id"), "name": label("name"), "arguments": arguments}
        case "tool_result":
            response = tool_output(block.get("content"), scrubber)
            return {"type": "tool_call_response", "id": label("tool_use_id"), "response": response}
        case "server_tool_use" | "mcp_tool_use":
            call = details("input")
            return {
                "type": "server_tool_call",
                "id": label("id"),
                "name": label("name"),
                "server_tool_call": call,
            }
        case "image" | "document":
            return _media(kind, fields_of(block.get("source")), scrubber)
    if kind.endswith("_tool_result"):
        outcome = details("content")
        return {
            "type": "server_tool_call_response",
            "id": label("tool_use_id"),
            "server_tool_call_response": outcome,
        }
    given = {key: value for key, value in block.items() if value is not None}
    return {**scrubber.value(given, _NESTING_OF_A_PART), "type": f"anthropic.{label('type') or kind}"}


def _media(modality: str, source: Mapping[str, Any], scrubber: Scrubber) -> Part:
    if url := text_of(source.get("url")):
        return {"type": "uri", "modality": modality, "uri": scrubber.text(url)}
    if file_id := text_of(source.get("file_id")):
        return {"type": "file", "modality": modality, "file_id": scrubber.text(file_id)}
    if source.get("type") == "text":
        return {"type": "text", "content": scrubber.text(text_of(source.get("data")) or "")}
    mime_type = text_of(source.get("media_type"))
    return {
        "type": "blob",
        "modality": modality,
        **({"mime_type": scrubber.text(mime_type)} if mime_type else {}),
    }
