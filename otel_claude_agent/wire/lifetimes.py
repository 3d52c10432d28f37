"""How long a call's cache writes live, where its usage does not say. Many gateways leave that out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from otel_claude_agent.core.fields import blocks_of, fields_of, list_of
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.wire.formats import compact_body


def infer_lifetimes(usage: Usage, params: Mapping[str, Any]) -> bool:
    """Fill in the tokens that were written for an hour, from the request's breakpoints.

    Returns whether that is an estimate: with breakpoints of both lifetimes, the blocks' sizes divide them.
    """
    size = size_for_an_hour = size_cached = 0
    for block_size, breakpoint in _sizes_and_breakpoints(params):
        size += block_size
        if breakpoint:
            size_cached = size
            if breakpoint.get("ttl") == "1h":
                size_for_an_hour = size
    if not size_for_an_hour:
        return False
    if size_for_an_hour == size_cached:
        for part in (usage, *(iteration.usage for iteration in usage.iterations)):
            part.cache_write_1h_tokens = part.cache_write_tokens
        return False
    # A prompt is billed in this order: read, written for an hour, written for five minutes.
    cached_tokens = usage.cache_read_tokens + usage.cache_write_tokens
    tokens_for_an_hour = round(cached_tokens * size_for_an_hour / size_cached)
    usage.cache_write_1h_tokens = max(tokens_for_an_hour - usage.cache_read_tokens, 0)
    return True


def _sizes_and_breakpoints(params: Mapping[str, Any]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """For each block, in the order of the prompt. The request's own `cache_control` marks the last."""
    contents = (fields_of(message).get("content") for message in list_of(params.get("messages")))
    for content in (params.get("tools"), params.get("system"), *contents):
        for block in map(fields_of, blocks_of(content)):
            yield len(compact_body(block)), fields_of(block.get("cache_control"))
    yield 0, fields_of(params.get("cache_control"))
