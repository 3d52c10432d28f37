"""Prices saved calls from their counters, and works out what the cache saved."""

from typing import Any, NamedTuple

from otel_claude_agent.core.records import ANTHROPIC
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.pricing.prices import Prices, Tariff
from otel_claude_agent.runs.attributes import Attributes, amount_of, has_usage, label_of
from otel_claude_agent.spans import names
from otel_claude_agent.spans.usage import can_be_priced, usage_of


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
    scale = paid / cost if cost and can_be_priced(usage) else 1.0
    reads = scale * tariff.saved(usage)
    if not usage.cache_write_tokens or (rates := tariff.rates(usage)) is None:
        return Savings(reads)
    for_an_hour = usage.cache_write_1h_tokens * (rates.cache_write_1h - rates.cache_write)
    return Savings(
        reads, scale * (usage.cache_write_tokens * (rates.cache_write - rates.input) + for_an_hour)
    )


def price(attributes: dict[str, Any], prices: Prices, *, anew: bool) -> bool:
    """Give a call a cost if it has none, or in any case when `anew`. False if an old one had to stay."""
    saved_cost = amount_of(attributes, names.COST)
    if (saved_cost is not None and not anew) or not has_usage(attributes):
        return True
    usage = usage_of(attributes)
    tariff = tariff_of(attributes, prices) if can_be_priced(usage) else None
    cost = tariff.cost(usage) if tariff else None
    if cost is None:
        return saved_cost is None
    attributes[names.COST] = cost
    if saved_cost and (lost := amount_of(attributes, names.CACHE_LOST)):
        attributes[names.CACHE_LOST] = lost * cost / saved_cost
    return True


def tariff_of(attributes: Attributes, prices: Prices) -> Tariff | None:
    provider = label_of(attributes, names.PROVIDER) or ANTHROPIC
    requested, served = label_of(attributes, names.REQUEST_MODEL), label_of(attributes, names.RESPONSE_MODEL)
    return prices.tariff_of_call(provider, label_of(attributes, names.SERVER_ADDRESS), requested, served)
