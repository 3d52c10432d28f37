"""Prices saved calls from their counters."""

from typing import Any

from otel_claude_agent.core.records import ANTHROPIC
from otel_claude_agent.pricing.prices import Prices, Tariff
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import Attributes, amount_of, has_usage, label_of
from otel_claude_agent.spans.usage import can_be_priced, usage_of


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
