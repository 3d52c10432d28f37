"""List prices, from the table that genai-prices bundles.

That table covers every vendor and takes over 100 ms to import. So Claude's rates are worked out once for each
installed copy of it, and cached.
"""

from __future__ import annotations

import functools
import importlib.util
import os
from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.records import BEDROCK, VERTEX
from otel_claude_agent.pricing.price_cache import cached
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

_FIRST_PARTY = "anthropic"
_CLOUDS = {BEDROCK: "aws", VERTEX: "google"}
_TOKEN_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
_PRICED_LIKE = {"mythos": "fable"}
"""The same models under another name, which the table lists only in part."""
_LAST_WITH_LONG_CONTEXT_BETA = (4, 5)


class ListedRates(NamedTuple):
    """What one model costs on one platform, from some day on."""

    standard: TokenRates
    long_context: tuple[tuple[int, TokenRates], ...]
    """The rates above each number of input tokens, the highest number first."""
    fast_factor: float | None
    web_search_usd: float


PriceList = dict[str, dict[date, ListedRates]]
"""For each platform and release, its rates by the day from which they apply."""


def listed_card(release: Release, provider: str) -> RateCard | None:
    """Today's rates on the provider's global endpoint. Anthropic's own fill the gaps in a cloud's table."""
    price_list, today = load_price_list(), datetime.fromtimestamp(time_ns() / 1e9, UTC).date()
    for family in (release.family, _PRICED_LIKE.get(release.family, release.family)):
        for platform in (_CLOUDS.get(provider, _FIRST_PARTY), _FIRST_PARTY):
            rates_by_day = price_list.get(_key(platform, release._replace(family=family)))
            if rates_by_day:
                rates = rates_by_day[max(day for day in rates_by_day if day <= today)]
                needs_beta = release.version <= _LAST_WITH_LONG_CONTEXT_BETA
                return RateCard(*rates, needs_beta)
    return None


def newest_model(family: str) -> str | None:
    """The id of the family's latest release that has a list price."""
    start = f"{_FIRST_PARTY} {family} "
    versions = [key.removeprefix(start) for key in load_price_list() if key.startswith(start)]
    releases = filter(None, (release_of(f"claude-{family}-{version}") for version in versions))
    newest = max(releases, default=None)
    return newest.model_id if newest else None


@functools.cache
def load_price_list() -> PriceList:
    """The rates of every Claude model.

    Call it ahead of the first model call, which may come while a test has replaced the file system.
    """
    library = importlib.util.find_spec("genai_prices")  # This finds it without the slow import.
    assert library is not None
    assert library.origin is not None
    table = os.path.join(os.path.dirname(library.origin), "data.py")
    return cached(_extract, PriceList, sources=(library.origin, table, __file__))


def _key(platform: str, release: Release) -> str:
    return f"{platform} {release.family} {release.version[0]}.{release.version[1]}"


def _extract() -> PriceList:
    from genai_prices.data import providers

    # The library's own lookup matches prefixes, so it gives an unknown model an older one's rates.
    models: dict[tuple[str, Release], ModelInfo] = {}
    for provider in providers:
        if provider.id == _FIRST_PARTY or provider.id in _CLOUDS.values():
            for model in provider.models:
                if (release := release_of(model.id)) and not model.id.startswith("regional."):
                    models.setdefault((provider.id, release), model)
    price_list: PriceList = {}
    for (platform, release), hosted in models.items():
        own = models.get((_FIRST_PARTY, release))
        if own:
            days = _changes(hosted) | _changes(own)
            price_list[_key(platform, release)] = {day: _rates_on(day, hosted, own) for day in days}
    return price_list


def _changes(model: ModelInfo) -> set[date]:
    """The days on which a price of the model starts."""
    conditional = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
    return {date.min, *(getattr(each.constraint, "start_date", date.min) for each in conditional)}


def _rates_on(day: date, hosted_model: ModelInfo, own_model: ModelInfo) -> ListedRates:
    """The platform's rates for a model on a day, with Anthropic's own for those that it does not list."""
    moment = datetime.combine(day, time(), UTC)
    hosted, own = hosted_model.get_prices(moment), own_model.get_prices(moment)
    prices = [getattr(hosted, key) or getattr(own, key) for key in _TOKEN_KEYS]
    starts = sorted({tier.start for price in prices for tier in getattr(price, "tiers", ())}, reverse=True)
    fast = own_model.get_prices(moment, {"speed": "fast"})
    fast_factor = _per_token(fast.input_mtok, 0) / _per_token(own.input_mtok, 0)
    searches: Any = own.web_searches_kcount
    return ListedRates(
        standard=_token_rates(prices, 0),
        long_context=tuple((start, _token_rates(prices, start + 1)) for start in starts),
        fast_factor=fast_factor if fast_factor > 1 else None,
        web_search_usd=float(searches) / 1000 if searches else WEB_SEARCH_USD,
    )


def _token_rates(prices: list[Any], input_tokens: int) -> TokenRates:
    """The rates for a request of that size. `prices` are in the order of `_TOKEN_KEYS`."""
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
