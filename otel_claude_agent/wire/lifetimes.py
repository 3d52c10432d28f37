"""What the request tells of a call's cache writes, where its usage does not. Many gateways leave that out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import blocks_of, fields_of, list_of
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.wire.formats import compact_body


def infer_lifetimes(usage: Usage, params: Mapping[str, Any]) -> None:
    """Fill in the tokens that were written for an hour, from the request's breakpoints.

    With breakpoints of both lifetimes, the blocks' sizes divide them, which the usage notes as a guess.
    """
    blocks = _blocks_in_order(params)
    if not any(map(_is_marked_for_an_hour, (params, *blocks))):
        return
    size = size_for_an_hour = size_cached = 0
    # The request's own `cache_control` marks the last block.
    for marked in (*blocks, params):
        size += 0 if marked is params else len(compact_body(marked))
        if fields_of(marked.get("cache_control")):
            size_cached = size
            if _is_marked_for_an_hour(marked):
                size_for_an_hour = size
    if size_for_an_hour == size_cached:
        for part in (usage, *(iteration.usage for iteration in usage.iterations)):
            part.cache_write_1h_tokens = part.cache_write_tokens
        return
    # A prompt is billed in this order: read, written for an hour, written for five minutes.
    cached_tokens = usage.cache_read_tokens + usage.cache_write_tokens
    tokens_for_an_hour = round(cached_tokens * size_for_an_hour / size_cached)
    usage.cache_write_1h_tokens = max(tokens_for_an_hour - usage.cache_read_tokens, 0)
    usage.has_guessed_writes = True


def may_hide_writes(reported_usage: Mapping[str, Any], params: Mapping[str, Any]) -> bool:
    """Whether the request has a breakpoint and its usage has no count of writes, not even 0."""
    if not reported_usage or reported_usage.get("cache_creation_input_tokens") is not None:
        return False
    return any(fields.get("cache_control") for fields in (params, *_blocks_in_order(params)))


def _blocks_in_order(params: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    contents = [fields_of(message).get("content") for message in list_of(params.get("messages"))]
    sections = (params.get("tools"), params.get("system"), *contents)
    return [fields_of(block) for content in sections for block in blocks_of(content)]


def _is_marked_for_an_hour(fields: Mapping[str, Any]) -> bool:
    return "cache_control" in fields and fields_of(fields["cache_control"]).get("ttl") == "1h"
