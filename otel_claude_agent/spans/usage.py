"""A call's usage as attributes, and back. They hold all that its price depends on."""

from __future__ import annotations

from collections.abc import Mapping
from sys import intern
from typing import Any

from msgspec import Struct, field

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.usage import Iteration, Usage
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import Count, count_of, read_as
from otel_claude_agent.spans.content import as_attribute, structured

BILLED = "claude_agent.usage.billed"
PASSES = "claude_agent.usage.passes"
FIRST_PASS = "claude_agent.usage.first_pass"
LONG_CONTEXT_BETA = "claude_agent.request.long_context_beta"

_PASS_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
)


def describe_usage(usage: Usage, attributes: dict[str, Any]) -> None:
    """Add a call's usage to the attributes."""
    attributes[names.INPUT_TOKENS] = usage.input_tokens
    if usage.output_tokens is None:
        attributes[names.USAGE_PARTIAL] = True
    else:
        attributes[names.OUTPUT_TOKENS] = usage.output_tokens
        attributes.pop(names.USAGE_PARTIAL, None)
    details = {
        names.CACHE_READ_TOKENS: usage.cache_read_tokens,
        names.CACHE_WRITE_TOKENS: usage.cache_write_tokens,
        names.CACHE_WRITE_1H_TOKENS: usage.cache_write_1h_tokens,
        names.CACHE_WRITE_5M_TOKENS: usage.cache_write_tokens - usage.cache_write_1h_tokens,
        names.REASONING_TOKENS: usage.thinking_tokens,
        names.WEB_SEARCHES: usage.web_searches,
        names.WEB_FETCHES: usage.web_fetches,
        names.SERVICE_TIER: usage.service_tier,
        names.SPEED: usage.speed,
        names.INFERENCE_GEO: usage.inference_geo,
    }
    for name, value in details.items():
        if value:
            attributes[name] = value
    if usage.cache_write_tokens:
        attributes[names.OLDER_CACHE_WRITE_TOKENS] = usage.cache_write_tokens
        # Langfuse would add the name that it does not know to the input. It reads this in place of both.
        buckets = {
            "input": usage.fresh_tokens,
            "input_cached_tokens": usage.cache_read_tokens,
            "input_cache_creation": usage.cache_write_tokens,
            "output": usage.output_tokens or 0,
        }
        attributes[names.LANGFUSE_USAGE] = as_attribute(buckets)
    if not usage.is_billed:
        attributes[BILLED] = False
    if usage.lacks_long_context_beta:
        attributes[LONG_CONTEXT_BETA] = False
    if usage.passes > 1:
        attributes[PASSES] = usage.passes
    if usage.at_start:
        attributes[FIRST_PASS] = as_attribute(_describe_pass(usage.at_start))
    if usage.iterations:
        attributes[names.ITERATIONS] = as_attribute([_describe_iteration(each) for each in usage.iterations])
        if any(iteration.kind == "compaction" for iteration in usage.iterations):
            attributes[names.COMPACTED] = True


class _UsageAttributes(Struct, gc=False):
    """The attributes that a usage is read from, with their types."""

    input_tokens: Count = field(name=names.INPUT_TOKENS, default=0)
    output_tokens: Count | None = field(name=names.OUTPUT_TOKENS, default=None)
    cache_read_tokens: Count = field(name=names.CACHE_READ_TOKENS, default=0)
    cache_write_tokens: Count = field(name=names.CACHE_WRITE_TOKENS, default=0)
    cache_write_1h_tokens: Count = field(name=names.CACHE_WRITE_1H_TOKENS, default=0)
    thinking_tokens: Count = field(name=names.REASONING_TOKENS, default=0)
    web_searches: Count = field(name=names.WEB_SEARCHES, default=0)
    web_fetches: Count = field(name=names.WEB_FETCHES, default=0)
    service_tier: str | None = field(name=names.SERVICE_TIER, default=None)
    speed: str | None = field(name=names.SPEED, default=None)
    inference_geo: str | None = field(name=names.INFERENCE_GEO, default=None)
    is_billed: bool = field(name=BILLED, default=True)
    passes: Count = field(name=PASSES, default=0)
    has_long_context_beta: bool = field(name=LONG_CONTEXT_BETA, default=True)


def usage_of(attributes: Mapping[str, Any]) -> Usage:
    """The reverse of `describe_usage`. A span may come from any file: a value of a wrong type is absent."""
    span = read_as(_UsageAttributes, attributes)
    usage = _usage_of_counts(
        span.input_tokens,
        span.output_tokens,
        span.cache_read_tokens,
        span.cache_write_tokens,
        span.cache_write_1h_tokens,
    )
    usage.thinking_tokens = span.thinking_tokens
    usage.web_searches, usage.web_fetches = span.web_searches, span.web_fetches
    usage.service_tier = intern(span.service_tier) if span.service_tier else None
    usage.speed, usage.inference_geo = span.speed or None, span.inference_geo or None
    usage.is_billed = span.is_billed
    usage.lacks_long_context_beta = not span.has_long_context_beta
    usage.passes = span.passes or span.web_searches + span.web_fetches + 1
    if FIRST_PASS in attributes:
        usage.at_start = _read_pass(fields_of(structured(attributes[FIRST_PASS])))
    if names.ITERATIONS in attributes:
        usage.iterations = tuple(map(_read_iteration, list_of(structured(attributes[names.ITERATIONS]))))
        usage.passes = 1
    return usage


def can_be_priced(usage: Usage) -> bool:
    """Whether the counts are enough for a price.

    They are not if the iterations do not add up to the call, as in a span that left out their cache counts.
    """
    return not usage.iterations or all(
        sum(getattr(iteration.usage, counter) for iteration in usage.iterations) == getattr(usage, counter)
        for counter in ("fresh_tokens", "cache_read_tokens", "cache_write_tokens")
    )


def _describe_pass(usage: Usage) -> dict[str, Any]:
    counts = {name: getattr(usage, name) for name in _PASS_COUNTS}
    return {name: count for name, count in counts.items() if count or (count == 0 and "cache" not in name)}


def _describe_iteration(iteration: Iteration) -> dict[str, Any]:
    return {
        "type": iteration.kind,
        **({"model": iteration.model} if iteration.model else {}),
        **_describe_pass(iteration.usage),
        **({} if iteration.usage.is_billed else {"billed": False}),
    }


def _read_iteration(entry: Any) -> Iteration:
    fields = fields_of(entry)
    usage = _read_pass(fields)
    usage.is_billed = fields.get("billed") is not False
    return Iteration(text_of(fields.get("type")) or "message", text_of(fields.get("model")), usage)


def _read_pass(fields: Mapping[str, Any]) -> Usage:
    total, output, read, written, for_an_hour = (count_of(fields, key) for key in _PASS_COUNTS)
    return _usage_of_counts(total or 0, output, read or 0, written or 0, for_an_hour or 0)


def _usage_of_counts(total: int, output: int | None, read: int, written: int, for_an_hour: int) -> Usage:
    return Usage(max(total - read - written, 0), output, read, written, min(for_an_hour, written))
