"""A message in the format of chat completions, with its cache counts where LiteLLM's proxy puts them."""

import json
import time
from collections.abc import Iterable, Iterator

from otel_claude_agent.loopback.messages import Json

_FINISH_REASONS = {"max_tokens": "length", "tool_use": "tool_calls", "refusal": "content_filter"}


def body_of(message: Json) -> Json:
    """The body of a response that is not streamed."""
    blocks = message["content"]
    answer: Json = {
        "role": "assistant",
        "content": "".join(block.get("text", "") for block in blocks) or None,
    }
    if thought := "".join(block.get("thinking", "") for block in blocks):
        answer["reasoning_content"] = thought
    if calls := [_call(block, json.dumps(block["input"])) for block in blocks if block["type"] == "tool_use"]:
        answer["tool_calls"] = calls
    choice = {"index": 0, "message": answer, "finish_reason": _finish_reason(message)}
    return {**_head(message, "chat.completion"), "choices": [choice], "usage": _usage(message)}


def frames_of(message: Json, events: Iterable[Json], with_usage: bool) -> Iterator[bytes]:
    """The Messages API's events as the frames of this format's stream."""
    head, last_call = _head(message, "chat.completion.chunk"), -1

    def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
        return _frame({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    for event in events:
        match event:
            case {"type": "message_start"}:
                yield chunk({"role": "assistant", "content": ""})
            case {"content_block": {"type": "tool_use"} as block}:
                last_call += 1
                yield chunk({"tool_calls": [{"index": last_call, **_call(block, "")}]})
            case {"delta": {"partial_json": piece}}:
                yield chunk({"tool_calls": [{"index": last_call, "function": {"arguments": piece}}]})
            case {"delta": {"text": piece}}:
                yield chunk({"content": piece})
            case {"delta": {"thinking": piece}}:
                yield chunk({"reasoning_content": piece})
            case {"type": "message_delta"}:
                yield chunk({}, _finish_reason(message))
            case {"type": "message_stop"}:
                if with_usage:
                    yield _frame({**head, "choices": [], "usage": _usage(message)})
                yield b"data: [DONE]\n\n"
            case {"type": "error", "error": error}:
                yield _frame({"error": error})


def _frame(chunk: Json) -> bytes:
    return f"data: {json.dumps(chunk)}\n\n".encode()


def _head(message: Json, kind: str) -> Json:
    return {"id": message["id"], "object": kind, "created": int(time.time()), "model": message["model"]}


def _call(block: Json, arguments: str) -> Json:
    return {
        "id": block["id"],
        "type": "function",
        "function": {"name": block["name"], "arguments": arguments},
    }


def _finish_reason(message: Json) -> str:
    return _FINISH_REASONS.get(message["stop_reason"], "stop")


def _usage(message: Json) -> Json:
    usage = message["usage"]
    read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
    prompt = usage["input_tokens"] + read + written
    return {
        "prompt_tokens": prompt,
        "completion_tokens": usage["output_tokens"],
        "total_tokens": prompt + usage["output_tokens"],
        "prompt_tokens_details": {
            "cached_tokens": read,
            "cache_creation_tokens": written,
            "cache_creation_token_details": usage["cache_creation"],
        },
        "completion_tokens_details": {
            "reasoning_tokens": usage.get("output_tokens_details", {}).get("thinking_tokens", 0)
        },
        **({"cost": usage["cost"]} if "cost" in usage else {}),
    }
