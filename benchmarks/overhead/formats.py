"""An exchange as each route carries it: the arguments of the call, and the answers on the wire."""

import json

from benchmarks.overhead.clients import Answer, as_answer
from benchmarks.overhead.conversations import MODEL, Exchange, Json
from otel_claude_agent.loopback.streams import server_sent_event, stream_events

Call = tuple[Json, list[Answer]]

_BEDROCK_MODEL = f"us.anthropic.{MODEL}"
_CACHE_POINT = {"cachePoint": {"type": "default"}}


def messages(exchange: Exchange) -> Call:
    return exchange.request, [as_answer(reply) for reply in exchange.replies]


def streamed(exchange: Exchange) -> Call:
    body = b"".join(map(server_sent_event, stream_events(exchange.replies[0])))
    return exchange.request, [({"content-type": "text/event-stream", "request-id": "req_1"}, body)]


def invoke_model(exchange: Exchange) -> Call:
    body = exchange.request | {"anthropic_version": "bedrock-2023-05-31"}
    del body["model"]
    [reply] = exchange.replies
    headers, content = as_answer(reply)
    counts = {
        f"x-amzn-bedrock-{side}-token-count": str(reply["usage"][f"{side}_tokens"])
        for side in ("input", "output")
    }
    return {"modelId": _BEDROCK_MODEL, "body": json.dumps(body)}, [(headers | counts, content)]


def converse(exchange: Exchange) -> Call:
    """For a conversation of text that is cached after its system prompt and at its end."""
    request, [reply] = exchange.request, exchange.replies
    turns = [{"role": each["role"], "content": _texts(each["content"])} for each in request["messages"]]
    turns[-1]["content"].append(_CACHE_POINT)
    arguments = {
        "modelId": _BEDROCK_MODEL,
        "system": [*_texts(request["system"]), _CACHE_POINT],
        "messages": turns,
        "inferenceConfig": {"maxTokens": request["max_tokens"]},
    }
    usage = {
        "inputTokens": reply["usage"]["input_tokens"],
        "outputTokens": reply["usage"]["output_tokens"],
        "cacheReadInputTokens": reply["usage"]["cache_read_input_tokens"],
        "cacheWriteInputTokens": reply["usage"]["cache_creation_input_tokens"],
    }
    answer = {
        "output": {"message": {"role": "assistant", "content": _texts(reply["content"])}},
        "stopReason": reply["stop_reason"],
        "usage": usage | {"totalTokens": sum(usage.values())},
        "metrics": {"latencyMs": 900},
    }
    return arguments, [as_answer(answer)]


def _texts(content: str | list[Json]) -> list[Json]:
    return [{"text": content}] if isinstance(content, str) else [{"text": block["text"]} for block in content]
