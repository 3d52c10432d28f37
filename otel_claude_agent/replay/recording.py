"""One call as a tape holds it."""

import json
from typing import Any

import msgspec
from msgspec import Struct

from otel_claude_agent.core.usage import Usage

Json = dict[str, Any]

TIMED_OUT, CANCELLED, DISCONNECTED = "timeout", "cancelled", "connection"
"""The types of a `RecordedError` where the API gave no answer."""


class RecordedError(Struct, omit_defaults=True):
    type: str
    message: str = ""
    status: int | None = None
    """None if the API did not refuse the call: its stream broke, or no answer came."""


class Recording(Struct, omit_defaults=True, kw_only=True, eq=False):
    started_ms: int
    answered_ms: int
    """When the response began. On a tape, the three times count from the start of its first call."""
    ended_ms: int
    account: str = ""
    """Calls of one account share a prompt cache. On a tape it is only a number."""
    by_agent: bool = False
    retries: list[int | None] = []
    """The status of each attempt that failed before the last. None for one that got no answer."""
    error: RecordedError | None = None
    usage: Json | None = None
    """In the API's form. It has no `output_tokens` if the call ended before they were counted."""
    usage_at_start: Json | None = None
    """That of the first pass, where a stream showed that the server made several."""
    reported_cost_usd: float | None = None
    answer: Json | None = None
    """The API's message, without its usage."""
    request: Json = {}
    """In the Messages API's form, with its `model` and `betas`."""


def usage_as_json(usage: Usage) -> Json:
    """What the API would report for it."""
    long_writes = usage.cache_write_1h_tokens
    searches = {"web_search_requests": usage.web_searches, "web_fetch_requests": usage.web_fetches}
    fields = {
        "input_tokens": usage.fresh_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write_tokens - long_writes,
            "ephemeral_1h_input_tokens": long_writes,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"thinking_tokens": usage.thinking_tokens}
        if usage.thinking_tokens
        else None,
        "server_tool_use": searches if any(searches.values()) else None,
        "service_tier": usage.service_tier,
        "speed": usage.speed,
        "inference_geo": usage.inference_geo,
    }
    if usage.iterations:
        passes = [
            {"type": each.kind, **({"model": each.model} if each.model else {}), **usage_as_json(each.usage)}
            for each in usage.iterations
        ]
        # The API's top level leaves out compactions and advisors.
        for name in [name for name in fields if name.endswith("_tokens") and fields[name] is not None]:
            fields[name] = sum(each.get(name, 0) for each in passes if each["type"] == "message")
        return {**{name: value for name, value in fields.items() if value is not None}, "iterations": passes}
    return {name: value for name, value in fields.items() if value is not None}


def storable_json(text: bytes) -> Any:
    """Half of a surrogate pair becomes `?`, as it is on a tape. Raises `ValueError` if it is not JSON."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        value = json.loads(text.decode(errors="replace"))
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def blocks_of(content: Any) -> list[Json]:
    """A string is one block of text."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
