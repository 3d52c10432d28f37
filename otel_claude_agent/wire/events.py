"""Events of a Messages stream, for the formats that are translated into one."""

from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]

MESSAGE_STOP: Json = {"type": "message_stop"}
DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}
"""The field of a delta that holds its output, which is also the field of the block that it adds to."""


def message_start(**message: Any) -> Json:
    return {"type": "message_start", "message": message}


def block_start(index: Any, block: Json) -> Json:
    return {"type": "content_block_start", "index": index, "content_block": block}


def block_delta(index: Any, kind: str, piece: Any) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, DELTA_FIELDS[kind]: piece}}


def signature_delta(index: Any, signature: Any) -> Json:
    delta = {"type": "signature_delta", "signature": signature}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def block_stop(index: Any) -> Json:
    return {"type": "content_block_stop", "index": index}


def message_delta(stop_reason: str | None = None, usage: Mapping[str, Any] | None = None) -> Json:
    return {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}


def present(**fields: Any) -> Json:
    """Those that have a value."""
    return {name: value for name, value in fields.items() if value is not None}
