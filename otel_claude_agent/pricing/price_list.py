"""List prices, read from the table that genai-prices bundles."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from otel_claude_agent.pricing.rates import (
    MILLION,
    WEB_SEARCH_USD,
    WRITE_1H_FACTOR,
    WRITE_FACTOR,
    RateCard,
    TokenRates,
)
from otel_claude_agent.pricing.releases import Release, release_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_TABLES = {"aws.bedrock": "aws", "gcp.vertex_ai": "google"}
_TOKEN_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")


def listed_card(release: Release, provider: str) -> RateCard | None:
    """Rates on the provider's global endpoint. Anthropic's own fill the gaps in a cloud's table."""
    first_party = _find(release, "anthropic")
    if first_party is None:
        return None
    now = datetime.now(UTC)
    own = first_party.get_prices(now)
    cloud = _find(release, _TABLES[provider]) if provider in _TABLES else None
    hosted = cloud.get_prices(now) if cloud else own
    prices = [getattr(hosted, key) or getattr(own, key) for key in _TOKEN_KEYS]
    starts = sorted({tier.start for price in prices for tier in getattr(price, "tiers", ())}, reverse=True)
    fast = first_party.get_prices(now, {"speed": "fast"})
    fast_factor = _per_token(fast.input_mtok, 0) / _per_token(own.input_mtok, 0)
    searches: Any = own.web_searches_kcount
    return RateCard(
        _token_rates(prices, 0),
        tuple((start, _token_rates(prices, start + 1)) for start in starts),
        fast_factor if fast_factor > 1 else None,
        float(searches) / 1000 if searches else WEB_SEARCH_USD,
    )


def _find(release: Release, table: str) -> ModelInfo | None:
    from genai_prices.data_snapshot import get_snapshot

    # The library's own lookup matches prefixes, so it gives an unknown model an older one's rates.
    for model in get_snapshot().find_provider(None, table, None).models:
        if release_of(model.id) == release and not model.id.startswith("regional."):
            return model
    return None


def _token_rates(prices: list[Any], input_tokens: int) -> TokenRates:
    fresh, output, read, write, write_1h = (_per_token(price, input_tokens) for price in prices)
    return TokenRates(
        fresh, output, read or fresh, write or fresh * WRITE_FACTOR, write_1h or fresh * WRITE_1H_FACTOR
    )


def _per_token(price: Any, input_tokens: int) -> float:
    """`price` is a number of dollars per million tokens, a table of tiers, or None."""
    if hasattr(price, "tiers"):
        passed = [tier.price for tier in price.tiers if input_tokens > tier.start]
        price = passed[-1] if passed else price.base
    return float(price or 0) / MILLION
