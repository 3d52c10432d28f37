"""What a call costs. Rates are resolved once per model, so that pricing a call is a few multiplications."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from otel_claude_agent.core.usage import Usage, part_of
from otel_claude_agent.pricing.releases import Release, release_of

if TYPE_CHECKING:
    from otel_claude_agent.pricing.rates import RateCard

_BATCH_FACTOR = 0.5
_US_ONLY_FACTOR, _US_ONLY_SINCE = 1.1, (4, 6)
_REGIONAL_FACTOR, _REGIONAL_SINCE = 1.1, (4, 5)
_CACHED_TARIFFS = 512
_GLOBAL_VERTEX_HOST = "aiplatform.googleapis.com"


class Tariff:
    """The prices of one model on one endpoint. Get one from `Prices`."""

    def __init__(
        self, card: RateCard, release: Release | None, provider: str, is_regional: bool, prices: Prices
    ) -> None:
        self._prices = prices
        self._card = card
        self._release = release
        self._provider = provider
        self._is_regional = is_regional
        self._regional = self if is_regional else None
        self._us_only_factor = 1.0 if release and release.version < _US_ONLY_SINCE else _US_ONLY_FACTOR

    def cost(self, usage: Usage) -> float | None:
        """Dollars for the call, or None if any part of it has no known price."""
        if usage.iterations:
            return self._cost_of_iterations(usage)
        (fresh, output, read, write, write_1h), factor = self._terms(usage)
        if factor is None:
            return None
        return usage.web_searches * self._card.web_search + factor * (
            usage.fresh_tokens * fresh
            + (usage.output_tokens or 0) * output
            + usage.cache_read_tokens * read
            + usage.cache_write_tokens * write
            + usage.cache_write_1h_tokens * (write_1h - write)
        )

    def saved(self, usage: Usage) -> float:
        """Dollars that cache reads saved against fresh input."""
        if not usage.cache_read_tokens:
            return 0.0
        if usage.iterations:
            return sum(tariff.saved(part) for tariff, part in self._parts(usage) if tariff)
        rates, factor = self._terms(usage)
        return usage.cache_read_tokens * (rates[0] - rates[2]) * (factor or 0.0)

    def lost(self, usage: Usage, tokens: int) -> float | None:
        """Dollars paid above the price of a hit, for the first `tokens` of the input that was not read."""
        (fresh, _, read, write, write_1h), factor = self._terms(usage)
        if factor is None:
            return None
        # A prompt is billed in this order: read, written for an hour, written for 5 minutes, fresh.
        for_an_hour = min(tokens, usage.cache_write_1h_tokens)
        written = min(tokens, usage.cache_write_tokens)
        paid = for_an_hour * write_1h + (written - for_an_hour) * write + (tokens - written) * fresh
        return (paid - tokens * read) * factor

    def regional(self) -> Tariff:
        """The same model on a cloud's regional endpoint."""
        if self._regional is None:
            surcharged = self._release is not None and self._release.version >= _REGIONAL_SINCE
            card = self._card.times(_REGIONAL_FACTOR) if surcharged else self._card
            self._regional = Tariff(card, self._release, self._provider, True, self._prices)
        return self._regional

    def _terms(self, usage: Usage) -> tuple[tuple[float, ...], float | None]:
        card = self._card
        rates = card.standard
        for start, dearer in card.long_context:
            if usage.input_tokens > start:
                rates = dearer
                break
        factor = self._us_only_factor if usage.inference_geo == "us" else 1.0
        if usage.service_tier == "batch":
            return rates, factor * _BATCH_FACTOR
        if usage.speed == "fast":
            return rates, card.fast_factor and factor * card.fast_factor
        return rates, factor

    def _cost_of_iterations(self, usage: Usage) -> float | None:
        total = usage.web_searches * self._card.web_search
        for tariff, part in self._parts(usage):
            if tariff is None or (cost := tariff.cost(part)) is None:
                return None
            total += cost
        return total

    def _parts(self, usage: Usage) -> list[tuple[Tariff | None, Usage]]:
        return [(self._sibling(iteration.model), part_of(usage, iteration)) for iteration in usage.iterations]

    def _sibling(self, model: str | None) -> Tariff | None:
        if model is None or (self._release and release_of(model) == self._release):
            return self
        tariff = self._prices.global_tariff(model, self._provider)
        return tariff.regional() if tariff and self._is_regional else tariff


class Prices:
    """List prices, with the rates of the user's own file, if one is given, before them."""

    def __init__(self, path: str | None = None) -> None:
        self.path = path
        self._own_cards: dict[str, RateCard] = {}
        if path:
            from otel_claude_agent.pricing.price_file import read_price_file

            self._own_cards = read_price_file(path)
        self.tariff_of_call = lru_cache(_CACHED_TARIFFS)(self._tariff_of_call)
        self.global_tariff = lru_cache(_CACHED_TARIFFS)(self._global_tariff)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prices) and self._own_cards == other._own_cards

    def tariff_for(self, model: str, provider: str = "anthropic") -> Tariff | None:
        """None for a model with no known price. `provider` is the GenAI provider name."""
        name = model.lower()
        if "anthropic.claude" in name:
            provider = "aws.bedrock"
        tariff = self.global_tariff(name, provider)
        if tariff is None or provider != "aws.bedrock" or "global." in name:
            return tariff
        if name in self._own_cards and not _is_plain(name):
            return Tariff(self._own_cards[name], release_of(name), provider, True, self)
        return tariff.regional()

    def _tariff_of_call(
        self, provider: str, host: str | None, requested: str | None, served: str | None
    ) -> Tariff | None:
        """From the model that was asked for and the one that answered."""
        if provider == "anthropic":
            return self.tariff_for(served or requested or "", provider)
        # On a cloud, the requested id tells a regional price from a global one.
        tariff = self.tariff_for(requested or "", provider) or self.tariff_for(served or "", provider)
        is_regional = (
            provider == "gcp.vertex_ai" and host != _GLOBAL_VERTEX_HOST and "aiplatform" in (host or "")
        )
        return tariff.regional() if tariff and is_regional else tariff

    def _global_tariff(self, model: str, provider: str) -> Tariff | None:
        from otel_claude_agent.pricing.price_list import listed_card

        release = release_of(model)
        card = self._own_cards.get(model.lower())
        if card is None and release:
            cards = self._own_cards.items()
            own = (card for name, card in cards if _is_plain(name) and release_of(name) == release)
            card = next(own, None) or listed_card(release, provider)
        return Tariff(card, release, provider, False, self) if card else None


def _is_plain(model: str) -> bool:
    """Anthropic's own id, which stands for the release on every platform."""
    return model.startswith("claude-")
