"""List prices, from the table that genai-prices bundles.

That table covers every vendor and takes over 100 ms to import. So Claude's rates are worked out once for each
installed copy of it, and kept beside our bytecode.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import os
from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.records import BEDROCK, VERTEX
from otel_claude_agent.core.system import system
from otel_claude_agent.core.version import __version__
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

PriceList = dict[str, dict[str, Any]]
"""For each platform and release, its rates as JSON, by the day from which they apply."""

_FIRST_PARTY = "anthropic"
_CLOUDS = {BEDROCK: "aws", VERTEX: "google"}
_TOKEN_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
_PRICED_LIKE = {"mythos": "fable"}
"""The same models under another name, which the table lists only in part."""
_LAST_WITH_LONG_CONTEXT_BETA = (4, 5)


def listed_card(release: Release, provider: str) -> RateCard | None:
    """Today's rates on the provider's global endpoint. Anthropic's own fill the gaps in a cloud's table."""
    price_list, today = load_price_list(), datetime.now(UTC).date().isoformat()
    for family in (release.family, _PRICED_LIKE.get(release.family, release.family)):
        for platform in (_CLOUDS.get(provider, _FIRST_PARTY), _FIRST_PARTY):
            if periods := price_list.get(_key(platform, release._replace(family=family))):
                standard, tiers, fast_factor, web_search = periods[
                    max(day for day in periods if day <= today)
                ]
                long_context = tuple((start, TokenRates(*rates)) for start, rates in tiers)
                needs_beta = release.version <= _LAST_WITH_LONG_CONTEXT_BETA
                return RateCard(TokenRates(*standard), long_context, fast_factor, web_search, needs_beta)
    return None


@functools.cache
def load_price_list() -> PriceList:
    """Call it ahead of the first call, which may come while a test has replaced the file system."""
    path, sources = f"{importlib.util.cache_from_source(__file__)}.json", _identify_sources()
    # A file that is absent, half written or from other sources is made anew.
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        kept: PriceList = json.loads(_read(path))[sources]
        return kept
    price_list = _extract()
    with contextlib.suppress(OSError):
        _write(path, json.dumps({sources: price_list}).encode())
    return price_list


def _identify_sources() -> str:
    """Like Python's own cache, by the size and time of the files. Nothing is imported."""
    library = importlib.util.find_spec("genai_prices")
    assert library is not None
    assert library.origin is not None
    table = os.path.join(os.path.dirname(library.origin), "data.py")
    files = map(system.stat, (library.origin, table, __file__))
    return repr([__version__, table, *((file.st_size, file.st_mtime_ns) for file in files)])


def _read(path: str) -> bytes:
    descriptor = system.open(path, os.O_RDONLY)
    try:
        return bytes(system.read(descriptor, system.fstat(descriptor).st_size))
    finally:
        system.close(descriptor)


def _write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = system.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    try:
        system.write(descriptor, content)
    finally:
        system.close(descriptor)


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
    return {
        _key(platform, release): {
            day.isoformat(): _rates_on(day, hosted, own) for day in _changes(hosted) | _changes(own)
        }
        for (platform, release), hosted in models.items()
        if (own := models.get((_FIRST_PARTY, release)))
    }


def _changes(model: ModelInfo) -> set[date]:
    """The days on which a price of the model starts."""
    conditional = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
    return {date.min, *(getattr(each.constraint, "start_date", date.min) for each in conditional)}


def _rates_on(day: date, hosted_model: ModelInfo, own_model: ModelInfo) -> list[Any]:
    moment = datetime.combine(day, time(), UTC)
    hosted, own = hosted_model.get_prices(moment), own_model.get_prices(moment)
    prices = [getattr(hosted, key) or getattr(own, key) for key in _TOKEN_KEYS]
    starts = sorted({tier.start for price in prices for tier in getattr(price, "tiers", ())}, reverse=True)
    fast = own_model.get_prices(moment, {"speed": "fast"})
    fast_factor = _per_token(fast.input_mtok, 0) / _per_token(own.input_mtok, 0)
    searches: Any = own.web_searches_kcount
    return [
        _token_rates(prices, 0),
        [(start, _token_rates(prices, start + 1)) for start in starts],
        fast_factor if fast_factor > 1 else None,
        float(searches) / 1000 if searches else WEB_SEARCH_USD,
    ]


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
