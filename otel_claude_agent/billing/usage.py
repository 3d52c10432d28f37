"""What a model call was billed for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of, text_of

_COUNTERS = ("fresh_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")


@dataclass(slots=True)
class Usage:
    """Billed counts. With `iterations`, the token counts are their sums."""

    fresh_tokens: int = 0
    """Input that was neither read from the cache nor written to it: the API's `input_tokens`."""
    output_tokens: int | None = None
    """None when the call ended before the API gave the count."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that lives for an hour."""
    thinking_tokens: int = 0
    """The part of `output_tokens` spent on thinking."""
    web_searches: int = 0
    web_fetches: int = 0
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: tuple[Iteration, ...] = ()

    @property
    def input_tokens(self) -> int:
        """All input, cached or not."""
        return self.fresh_tokens + self.cache_read_tokens + self.cache_write_tokens


@dataclass(slots=True)
class Iteration:
    """One of several passes that the API made for a call: a message, a compaction, an advisor's turn."""

    kind: str
    model: str | None
    usage: Usage


def read_usage(reported: Any) -> Usage:
    """Read the API's `usage` object. A field that is absent or damaged counts as not reported."""
    get = fields_of(reported).get
    usage = Usage(
        count if type(count := get("input_tokens")) is int else 0,
        count if type(count := get("output_tokens")) is int else None,
        count if type(count := get("cache_read_input_tokens")) is int else 0,
        count if type(count := get("cache_creation_input_tokens")) is int else 0,
    )
    if usage.cache_write_tokens:
        usage.cache_write_1h_tokens = _count(get("cache_creation"), "ephemeral_1h_input_tokens")
    if (details := get("output_tokens_details")) is not None:
        usage.thinking_tokens = _count(details, "thinking_tokens")
    if (server_tools := get("server_tool_use")) is not None:
        usage.web_searches = _count(server_tools, "web_search_requests")
        usage.web_fetches = _count(server_tools, "web_fetch_requests")
    if type(label := get("service_tier")) is str:
        usage.service_tier = label
    if type(label := get("speed")) is str:
        usage.speed = label
    if type(label := get("inference_geo")) is str:
        usage.inference_geo = label
    if iterations := get("iterations"):
        _sum_iterations(usage, iterations)
    return usage


def _count(holder: Any, name: str) -> int:
    count = fields_of(holder).get(name)
    return count if type(count) is int else 0


def _sum_iterations(usage: Usage, reported: Any) -> None:
    """The top level leaves out compactions, advisors and refused attempts; the list has them all."""
    iterations = tuple(
        Iteration(text_of(entry.get("type")) or "message", text_of(entry.get("model")), read_usage(entry))
        for entry in map(fields_of, list_of(reported))
    )
    if not iterations or (len(iterations) == 1 and iterations[0].kind == "message"):
        return
    usage.iterations = iterations
    usage.output_tokens = sum(iteration.usage.output_tokens or 0 for iteration in iterations)
    for counter in _COUNTERS:
        setattr(usage, counter, sum(getattr(iteration.usage, counter) for iteration in iterations))
