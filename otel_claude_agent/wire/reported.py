"""What endpoints report beside the Messages API's own usage: Bedrock's counts, a gateway's cost and cache."""

from collections.abc import Callable, Mapping
from typing import Any

from otel_claude_agent.core.fields import fields_of

Header = Callable[[str], str | None]
"""Gives the value of the header with that name, which is in lower case."""

CLOCK_OFFSET_HEADER = "otel-claude-clock-offset-ns"
"""How far the scripted API has moved its cache's clock."""

_MAX_DOLLARS = 1e9
_CACHE_STATUS_HEADERS = (
    "cf-aig-cache-status",
    "helicone-cache",
    "x-openrouter-cache-status",
    "x-portkey-cache-status",
)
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
        return _dollars(float(reported)) or None
    except ValueError:
        return None


def is_from_gateway_cache(header: Header) -> bool:
    """Whether a gateway says that it gave a stored answer. Most leave the first answer's usage in it."""
    for name in _CACHE_STATUS_HEADERS:
        status = header(name)
        if status is not None and status.upper() in ("HIT", "SEMANTIC HIT"):
            return True
    # LiteLLM's proxy names the key only for an answer that it found there.
    return bool(header("x-litellm-cache-key")) and cost_in_headers(header) is None


def reported_cost(usage: Mapping[str, Any]) -> float | None:
    """The dollars that a gateway wrote into a `usage` object, of any format."""
    if (cost := usage.get("cost")) is None:
        cost = usage.get("estimated_cost") or fields_of(usage.get("pydantic_ai_gateway")).get("cost_estimate")
        return _dollars(cost)
    total = _dollars(fields_of(cost).get("total_cost", cost))
    if total is not None and usage.get("is_byok") is True:
        # With the user's own provider key, OpenRouter's `cost` is only its fee.
        total += _dollars(fields_of(usage.get("cost_details")).get("upstream_inference_cost")) or 0.0
    return total


def _dollars(amount: Any) -> float | None:
    return float(amount) if type(amount) in (int, float) and 0 <= amount < _MAX_DOLLARS else None
