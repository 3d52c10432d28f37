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
    return tuple([_part(fields_of(block), scrubber) for block in list_of(content) if scrubber.has_room()])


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
    match kind:
        case "text":
            return {"type": "text", "content": scrubber.field(block, "text")}
        case "tool_use":
            arguments = scrubber.value(block.get("input"), _NESTING_OF_A_PART)
            return {
                "type": "tool_call",
                "id": scrubber.field(block, "id"),
                "name": scrubber.field(block, "name"),
                "arguments": arguments,
            }
        case "tool_result":
            response = tool_output(block.get("content"), scrubber)
            return {
                "type": "tool_call_response",
                "id": scrubber.field(block, "tool_use_id"),
                "response": response,
            }
        case "thinking":
            return {"type": "reasoning", "content": scrubber.field(block, "thinking")}
        case "compaction":
            return {"type": "compaction", "content": scrubber.field(block, "content")}
        case "server_tool_use" | "mcp_tool_use":
            call = _details(block, "input", scrubber)
            return {
                "type": "server_tool_call",
                "id": scrubber.field(block, "id"),
                "name": scrubber.field(block, "name"),
                "server_tool_call": call,
            }
        case "image" | "document":
            return _media(kind, fields_of(block.get("source")), scrubber)
    if kind.endswith("_tool_result"):
        outcome = _details(block, "content", scrubber)
        return {
            "type": "server_tool_call_response",
            "id": scrubber.field(block, "tool_use_id"),
            "server_tool_call_response": outcome,
        }
    given = {key: value for key, value in block.items() if value is not None}
    return {
        **scrubber.value(given, _NESTING_OF_A_PART),
        "type": f"anthropic.{scrubber.field(block, 'type') or kind}",
    }


def _details(block: Mapping[str, Any], key: str, scrubber: Scrubber) -> Part:
    return {"type": scrubber.field(block, "type"), key: scrubber.value(block.get(key), _NESTING_OF_A_PART)}


def _media(modality: str, source: Mapping[str, Any], scrubber: Scrubber) -> Part:
    if url := text_of(source.get("url")):
        return {"type": "uri", "modality": modality, "uri": scrubber.text(url)}
    if file_id := text_of(source.get("file_id")):
        return {"type": "file", "modality": modality, "file_id": scrubber.text(file_id)}
    if source.get("type") == "text":
        return {"type": "text", "content": scrubber.field(source, "data")}
    mime_type = text_of(source.get("media_type"))
    return {
        "type": "blob",
        "modality": modality,
        **({"mime_type": scrubber.text(mime_type)} if mime_type else {}),
    }
