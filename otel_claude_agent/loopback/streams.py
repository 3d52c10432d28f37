"""A message as the stream of events that the API would send for it."""

import base64
import json
import struct
import zlib
from collections.abc import Iterator

from otel_claude_agent.loopback.messages import Json
from otel_claude_agent.wire.messages import INPUT_COUNTERS

DELTA_CHARACTERS = 16
_KNOWN_ONLY_AT_THE_END = ("output_tokens", "output_tokens_details", "server_tool_use", "iterations")
_ENDING = ("stop_reason", "stop_sequence", "stop_details")


def stream_events(message: Json) -> Iterator[Json]:
    """The events from `message_start` to `message_stop`."""
    usage = message["usage"]
    early_usage = {key: value for key, value in usage.items() if key not in _KNOWN_ONLY_AT_THE_END}
    opening: Json = {
        **message,
        "content": [],
        **{name: None for name in _ENDING if name in message},
        "usage": {**early_usage, "output_tokens": 1},
    }
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(message["content"]):
        empty_block, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": empty_block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_sequence": None, **{name: message[name] for name in _ENDING if name in message}},
        "usage": {key: usage[key] for key in INPUT_COUNTERS + _KNOWN_ONLY_AT_THE_END if key in usage},
    }
    yield {"type": "message_stop"}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """A block as its stream opens it, and the deltas that fill it."""
    match block["type"]:
        case "text":
            cited = [{"type": "citations_delta", "citation": each} for each in block.get("citations") or ()]
            empty = {**block, "text": "", **({"citations": []} if cited else {})}
            return empty, [*cited, *_deltas("text_delta", "text", block["text"])]
        case "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            deltas = [*_deltas("thinking_delta", "thinking", block["thinking"]), signature]
            return {**block, "thinking": "", "signature": ""}, deltas
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            return {**block, "input": {}}, _deltas(
                "input_json_delta", "partial_json", json.dumps(block["input"])
            )
    return block, []


def _deltas(kind: str, key: str, content: str) -> list[Json]:
    starts = range(0, len(content), DELTA_CHARACTERS)
    return [{"type": kind, key: content[start : start + DELTA_CHARACTERS]} for start in starts]


def server_sent_event(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def bedrock_frame(event: Json) -> bytes:
    """An event as InvokeModel streams it."""
    if event["type"] == "error":
        return aws_exception_frame(event["error"])
    return aws_frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def aws_frame(kind: str, event: Json) -> bytes:
    """One message of AWS's binary event stream."""
    return _frame({":event-type": kind, ":message-type": "event"}, event)


def aws_exception_frame(error: Json) -> bytes:
    return _frame(
        {":exception-type": error["type"], ":message-type": "exception"}, {"message": error["message"]}
    )


def _frame(fields: dict[str, str], content: Json) -> bytes:
    string_type = 7
    headers = b"".join(
        struct.pack(
            f"!B{len(name)}sBH{len(value)}s",
            len(name),
            name.encode(),
            string_type,
            len(value),
            value.encode(),
        )
        for name, value in {**fields, ":content-type": "application/json"}.items()
    )
    payload = json.dumps(content).encode()
    lengths = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack("!I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack("!I", zlib.crc32(frame))
