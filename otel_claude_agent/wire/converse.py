"""Bedrock's Converse format, translated into the Messages API's.

It reads both the JSON on the wire and botocore's dicts, which differ only in how they hold bytes.
"""

import base64
import json
from collections.abc import Iterator, Mapping
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.wire import events
from otel_claude_agent.wire.events import Json, present

_STOP_REASONS = {"content_filtered": "refusal"}
_DOCUMENT_TYPES = {"pdf": "application/pdf", "txt": "text/plain", "md": "text/markdown"}


def request_of(body: Mapping[str, Any]) -> Json:
    """A `cachePoint` becomes a `cache_control` breakpoint on the block before it."""
    inference, tool_config = fields_of(body.get("inferenceConfig")), fields_of(body.get("toolConfig"))
    further = dict(fields_of(body.get("additionalModelRequestFields")))
    prompt: list[Json] = []
    tools = [*_blocks(tool_config.get("tools"), prompt), *list_of(further.pop("tools", None))]
    system = _blocks(body.get("system"), prompt)
    messages = [
        {"role": message.get("role"), "content": _blocks(message.get("content"), prompt)}
        for message in map(fields_of, list_of(body.get("messages")))
    ]
    choice = next(iter(fields_of(tool_config.get("toolChoice")).items()), None)
    output = fields_of(body.get("outputConfig"))
    request = present(
        max_tokens=inference.get("maxTokens"),
        temperature=inference.get("temperature"),
        top_p=inference.get("topP"),
        stop_sequences=inference.get("stopSequences"),
        tools=tools or None,
        tool_choice=choice and {"type": choice[0], **fields_of(choice[1])},
        output_config=present(effort=output.get("effort"), format=output.get("textFormat")) or None,
        system=system or None,
        messages=messages,
    )
    return {**further, **request}


def message_of(body: Mapping[str, Any]) -> Json:
    """Converse gives a message no id, and names its model only behind a prompt router."""
    return {
        "model": fields_of(fields_of(body.get("trace")).get("promptRouter")).get("invokedModelId"),
        "content": _blocks(fields_of(fields_of(body.get("output")).get("message")).get("content"), []),
        "stop_reason": _stop_reason(body),
        "usage": _usage(body),
    }


class ConverseStream:
    """Translates the events of a ConverseStream into the Messages API's.

    Only a tool call has an event for its start, and the usage comes last, after `messageStop`.
    """

    def __init__(self) -> None:
        self._started: set[int] = set()

    def translate(self, kind: str, event: Mapping[str, Any]) -> Iterator[Json]:
        index = number if type(number := event.get("contentBlockIndex")) is int else 0
        if kind == "contentBlockDelta":
            yield from self._delta(index, fields_of(event.get("delta")))
        elif kind == "contentBlockStart":
            if start := fields_of(event.get("start")):
                self._started.add(index)
                yield events.block_start(index, _block(start))
        elif kind == "contentBlockStop":
            yield events.block_stop(index)
        elif kind == "messageStop":
            yield events.message_delta(_stop_reason(event))
        elif kind == "metadata":
            yield events.message_delta(usage=_usage(event))
            yield events.MESSAGE_STOP

    def _delta(self, index: int, delta: Mapping[str, Any]) -> Iterator[Json]:
        if "toolUse" in delta:
            yield events.block_delta(index, "input_json_delta", fields_of(delta["toolUse"]).get("input"))
            return
        kind = "thinking" if "reasoningContent" in delta else "text"
        fields = fields_of(delta.get("reasoningContent", delta))
        piece, signature = fields.get("text"), fields.get("signature")
        if (piece or signature) and index not in self._started:
            self._started.add(index)
            yield events.block_start(index, {"type": kind, kind: ""})
        if piece:
            yield events.block_delta(index, f"{kind}_delta", piece)
        if signature:
            yield events.signature_delta(index, signature)


def _stop_reason(holder: Mapping[str, Any]) -> str | None:
    reason = text_of(holder.get("stopReason"))
    return _STOP_REASONS.get(reason or "", reason)


def _usage(holder: Mapping[str, Any]) -> Json | None:
    if not (usage := fields_of(holder.get("usage"))):
        return None
    lifetimes = {
        f"ephemeral_{each.get('ttl')}_input_tokens": each.get("inputTokens")
        for each in map(fields_of, list_of(usage.get("cacheDetails")))
    }
    tier = fields_of(holder.get("serviceTier")).get("type")
    return present(
        input_tokens=usage.get("inputTokens"),
        output_tokens=usage.get("outputTokens"),
        cache_read_input_tokens=usage.get("cacheReadInputTokens"),
        cache_creation_input_tokens=usage.get("cacheWriteInputTokens"),
        cache_creation=lifetimes or None,
        service_tier="standard" if tier == "default" else tier,
    )


def _blocks(entries: Any, prompt: list[Json]) -> list[Json]:
    """They are added to `prompt` too, since a `cachePoint` may follow a block of an earlier list."""
    start = len(prompt)
    for entry in map(fields_of, list_of(entries)):
        if "cachePoint" not in entry:
            prompt.append(_block(entry))
        elif prompt:
            ttl = fields_of(entry["cachePoint"]).get("ttl")
            prompt[-1]["cache_control"] = present(type="ephemeral", ttl=ttl)
    return prompt[start:]


def _block(entry: Mapping[str, Any]) -> Json:
    """Each entry has one field, whose name is its kind."""
    if "text" in entry:
        return {"type": "text", "text": entry["text"]}
    kind, value = next(iter(entry.items()), ("unknown", None))
    fields = fields_of(value)
    match kind:
        case "json":
            return {"type": "text", "text": json.dumps(value, ensure_ascii=False, default=str)}
        case "toolSpec":
            schema = fields_of(fields.get("inputSchema")).get("json")
            return present(
                name=fields.get("name"), description=fields.get("description"), input_schema=schema
            )
        case "toolUse":
            return {
                "type": "server_tool_use" if fields.get("type") == "server_tool_use" else "tool_use",
                "id": fields.get("toolUseId"),
                "name": fields.get("name"),
                "input": fields.get("input", {}),
            }
        case "toolResult":
            return present(
                type="tool_result",
                tool_use_id=fields.get("toolUseId"),
                content=_blocks(fields.get("content"), []),
                is_error=fields.get("status") == "error" or None,
            )
        case "reasoningContent" if "redactedContent" in fields:
            return {"type": "redacted_thinking", "data": _base64(fields["redactedContent"])}
        case "reasoningContent":
            thought = fields_of(fields.get("reasoningText"))
            return present(type="thinking", thinking=thought.get("text"), signature=thought.get("signature"))
        case "image" | "video" | "audio":
            return {"type": kind, "source": _source(fields, f"{kind}/{fields.get('format')}")}
        case "document":
            media_type = _DOCUMENT_TYPES.get(str(fields.get("format")), "application/octet-stream")
            source, citations = _source(fields, media_type), fields.get("citations")
            return present(type="document", title=fields.get("name"), source=source, citations=citations)
        case "guardContent" if "text" in fields:
            return {"type": "text", "text": fields_of(fields["text"]).get("text")}
        case "guardContent":
            return _block(fields)
        case "citationsContent":
            texts = (text_of(fields_of(part).get("text")) or "" for part in list_of(fields.get("content")))
            return {"type": "text", "text": "".join(texts)}
    return {**fields, "type": kind}


def _source(media: Mapping[str, Any], media_type: str) -> Json:
    source = fields_of(media.get("source"))
    if "bytes" in source:
        return {"type": "base64", "media_type": media_type, "data": _base64(source["bytes"])}
    if "s3Location" in source:
        return {"type": "url", "url": fields_of(source["s3Location"]).get("uri")}
    if "content" in source:
        return {"type": "content", "content": _blocks(source["content"], [])}
    return {"type": "text", "media_type": "text/plain", "data": source.get("text")}


def _base64(data: Any) -> str | None:
    return base64.b64encode(data).decode() if isinstance(data, (bytes, bytearray)) else text_of(data)
