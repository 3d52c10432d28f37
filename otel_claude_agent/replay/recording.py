"""One call as a tape holds it."""

import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from otel_claude_agent.core import fields as api_data
from otel_claude_agent.core.usage import Usage

Json = dict[str, Any]
_Status = Annotated[int, Meta(ge=100, le=999)]
_Milliseconds = Annotated[int, Meta(gt=-(2**43), lt=2**43)]

TIMED_OUT, CANCELLED = "timeout", "cancelled"
"""With the redirect's `DISCONNECTED`, the types of a `RecordedError` where the API gave no answer."""


class RecordedError(Struct, omit_defaults=True):
    """How a recorded call failed."""

    type: str
    message: str = ""
    status: _Status | None = None
    """None if the API did not refuse the call: its stream broke, or no answer came."""


class Recording(Struct, omit_defaults=True, kw_only=True, eq=False):
    """One call: its request, its answer or error, its usage and its times."""

    started_ms: _Milliseconds
    answered_ms: _Milliseconds
    """When the response began. On a tape, the three times count from the start of its first call."""
    ended_ms: _Milliseconds
    account: str = ""
    """Calls of one account share a prompt cache. On a tape it is only a number."""
    by_agent: bool = False
    retries: list[_Status | None] = []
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
    """The usage as the API would report it."""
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
    """Parse JSON, or raise `ValueError`. Half of a surrogate pair becomes `?`, as it is on a tape."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        value = json.loads(text.decode(errors="replace"))
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def blocks_of(content: Any) -> list[Json]:
    """Content as blocks, leaving out whatever is not a JSON object."""
    return [block for block in api_data.blocks_of(content) if isinstance(block, dict)]
