"""What endpoints report beside the Messages API's own usage: Bedrock's counts, and a gateway's cost."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from otel_claude_agent.core.fields import fields_of

Header = Callable[[str], str | None]
"""Gives the value of the header with that name, which is in lower case."""

CLOCK_OFFSET_HEADER = "otel-claude-clock-offset-ns"
"""How far the scripted API has moved its cache's clock."""

_BEDROCK_COUNTERS = {
    "input_tokens": ("inputTokenCount", "input"),
    "output_tokens": ("outputTokenCount", "output"),
    "cache_read_input_tokens": ("cacheReadInputTokenCount", "cache-read-input"),
    "cache_creation_input_tokens": ("cacheWriteInputTokenCount", "cache-write-input"),
}


def bedrock_metrics(event: Mapping[str, Any]) -> dict[str, Any]:
    """The usage in the last event of an InvokeModel stream."""
    metrics = fields_of(event.get("amazon-bedrock-invocationMetrics"))
    return {counter: metrics[name] for counter, (name, _) in _BEDROCK_COUNTERS.items() if name in metrics}


def bedrock_header_usage(header: Header) -> dict[str, int]:
    """The usage in the headers of an InvokeModel response, for a body that is never read."""
    counts = {
        counter: header(f"x-amzn-bedrock-{name}-token-count") or ""
        for counter, (_, name) in _BEDROCK_COUNTERS.items()
    }
    return {counter: int(count) for counter, count in counts.items() if count.isdecimal()}


def cost_in_headers(header: Header) -> float | None:
    """LiteLLM's proxy says 0 where it does not know, as before a stream."""
    if (reported := header("x-litellm-response-cost")) is None:
        return None
    try:
        cost = float(reported)
    except ValueError:
        return None
    return cost if 0 < cost < math.inf else None
