"""A message in the format of Bedrock's Converse. It has text, thinking and tool calls, and no other block."""

from collections.abc import Iterable, Iterator

from otel_claude_agent.loopback.messages import Json
from otel_claude_agent.loopback.streams import aws_exception_frame, aws_frame


def body_of(message: Json) -> Json:
    """The body of a response that is not streamed."""
    content = [entry for block in message["content"] if (entry := _entry(block))]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": _stop_reason(message),
        **_metadata(message),
    }


def frames_of(message: Json, events: Iterable[Json]) -> Iterator[bytes]:
    """The Messages API's events as the frames of this format's stream."""
    for event in events:
        place = {"contentBlockIndex": event.get("index")}
        match event:
            case {"type": "message_start"}:
                yield aws_frame("messageStart", {"role": "assistant"})
            case {"content_block": {"type": "tool_use", "id": call_id, "name": name}}:
                start = {"toolUse": {"toolUseId": call_id, "name": name}}
                yield aws_frame("contentBlockStart", {**place, "start": start})
            case {"type": "content_block_delta", "delta": delta} if "citation" not in delta:
                yield aws_frame("contentBlockDelta", {**place, "delta": _delta(delta)})
            case {"type": "content_block_stop"}:
                yield aws_frame("contentBlockStop", place)
            case {"type": "message_delta"}:
                yield aws_frame("messageStop", {"stopReason": _stop_reason(message)})
            case {"type": "message_stop"}:
                yield aws_frame("metadata", _metadata(message))
            case {"type": "error", "error": error}:
                yield aws_exception_frame(error)


def _entry(block: Json) -> Json | None:
    match block["type"]:
        case "text":
            return {"text": block["text"]}
        case "thinking":
            thought = {"text": block["thinking"], "signature": block["signature"]}
            return {"reasoningContent": {"reasoningText": thought}}
        case "tool_use":
            return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
    return None


def _delta(delta: Json) -> Json:
    match delta["type"]:
        case "thinking_delta":
            return {"reasoningContent": {"text": delta["thinking"]}}
        case "signature_delta":
            return {"reasoningContent": {"signature": delta["signature"]}}
        case "input_json_delta":
            return {"toolUse": {"input": delta["partial_json"]}}
    return {"text": delta["text"]}


def _stop_reason(message: Json) -> str:
    return "content_filtered" if message["stop_reason"] == "refusal" else str(message["stop_reason"])


def _metadata(message: Json) -> Json:
    usage = message["usage"]
    counts = {
        "inputTokens": usage["input_tokens"],
        "outputTokens": usage["output_tokens"],
        "cacheReadInputTokens": usage["cache_read_input_tokens"],
        "cacheWriteInputTokens": usage["cache_creation_input_tokens"],
    }
    details = [
        {"ttl": ttl, "inputTokens": tokens}
        for ttl in ("1h", "5m")
        if (tokens := usage["cache_creation"].get(f"ephemeral_{ttl}_input_tokens"))
    ]
    return {
        "usage": {**counts, "totalTokens": sum(counts.values()), "cacheDetails": details},
        "metrics": {"latencyMs": 1},
    }
