"""Prices saved calls from their counters, and works out what the cache saved."""

from dataclasses import replace
from typing import Any, NamedTuple

from otel_claude_agent.core.records import ANTHROPIC
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.pricing.prices import Prices, Tariff
from otel_claude_agent.runs.attributes import Attributes, amount_of, count_of, has_usage, label_of
from otel_claude_agent.spans import names


class Savings(NamedTuple):
    """Against the same call with no cache."""

    reads_usd: float = 0.0
    write_premium_usd: float = 0.0


_NO_SAVINGS = Savings()


def savings_of(attributes: Attributes, usage: Usage, tariff: Tariff | None) -> Savings | None:
    """None for a call that used the cache at rates that are not known."""
    if not usage.cache_read_tokens and not usage.cache_write_tokens:
        return _NO_SAVINGS
    paid = amount_of(attributes, names.COST)
    if tariff is None or paid is None or (cost := tariff.cost(usage)) is None:
        return None
    # The run may have been priced at other rates than today's.
    scale = paid / cost if cost and names.ITERATIONS not in attributes else 1.0
    reads = scale * tariff.saved(usage)
    if not usage.cache_write_tokens:
        return Savings(reads)
    fresh = usage.fresh_tokens + usage.cache_write_tokens
    unwritten = replace(usage, fresh_tokens=fresh, cache_write_tokens=0, cache_write_1h_tokens=0)
    return Savings(reads, scale * (cost - (tariff.cost(unwritten) or 0.0)))


def price(attributes: dict[str, Any], prices: Prices, *, anew: bool) -> bool:
    """Give a call a cost if it has none, or in any case when `anew`. False if an old one had to stay."""
    saved_cost = amount_of(attributes, names.COST)
    if (saved_cost is not None and not anew) or not has_usage(attributes):
        return True
    # A span does not say how much of each iteration was cached.
    tariff = None if names.ITERATIONS in attributes else tariff_of(attributes, prices)
    cost = tariff.cost(usage_of(attributes)) if tariff else None
    if cost is None:
        return saved_cost is None
    attributes[names.COST] = cost
    if saved_cost and (lost := amount_of(attributes, names.CACHE_LOST)):
        attributes[names.CACHE_LOST] = lost * cost / saved_cost
    return True


def usage_of(attributes: Attributes) -> Usage:
    read = count_of(attributes, names.CACHE_READ_TOKENS) or 0
    written = count_of(attributes, names.CACHE_WRITE_TOKENS) or 0
    return Usage(
        fresh_tokens=max((count_of(attributes, names.INPUT_TOKENS) or 0) - read - written, 0),
        output_tokens=count_of(attributes, names.OUTPUT_TOKENS),
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(count_of(attributes, names.CACHE_WRITE_1H_TOKENS) or 0, written),
        thinking_tokens=count_of(attributes, names.REASONING_TOKENS) or 0,
        web_searches=count_of(attributes, names.WEB_SEARCHES) or 0,
        service_tier=label_of(attributes, names.SERVICE_TIER),
        speed=label_of(attributes, names.SPEED),
        inference_geo=label_of(attributes, names.INFERENCE_GEO),
    )


def tariff_of(attributes: Attributes, prices: Prices) -> Tariff | None:
    provider = label_of(attributes, names.PROVIDER) or ANTHROPIC
    requested, served = label_of(attributes, names.REQUEST_MODEL), label_of(attributes, names.RESPONSE_MODEL)
    return prices.tariff_of_call(provider, label_of(attributes, names.SERVER_ADDRESS), requested, served)
