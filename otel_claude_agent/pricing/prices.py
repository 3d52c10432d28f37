"""What a call costs. Rates are resolved once per model, so that pricing a call is a few multiplications."""

from __future__ import annotations

from functools import lru_cache

from otel_claude_agent.core.records import ANTHROPIC, BEDROCK, VERTEX, CallRecord
from otel_claude_agent.core.usage import Iteration, Usage, part_of
from otel_claude_agent.pricing.price_list import listed_card
from otel_claude_agent.pricing.rates import RateCard, TokenRates
from otel_claude_agent.pricing.releases import Release, release_of

BATCH_FACTOR = 0.5
_US_ONLY_FACTOR, _US_ONLY_SINCE = 1.1, (4, 6)
_REGIONAL_FACTOR, _REGIONAL_SINCE = 1.1, (4, 5)
_GOVCLOUD_FACTOR = 1.2
_GLOBAL, _REGIONAL, _GOVCLOUD = "global", "regional", "govcloud"
_GLOBAL_VERTEX_HOST = "aiplatform.googleapis.com"
_LONG_CONTEXT_BETA, _CONTEXT_WITHOUT_BETA = "context-1m", 200_000
_CACHED_TARIFFS = 512


class Tariff:
    """The prices of one model on one endpoint. Get one from `Prices`."""

    def __init__(
        self, card: RateCard, release: Release | None, provider: str, region: str, prices: Prices
    ) -> None:
        self._prices = prices
        self._card = card
        self._release = release
        self._provider = provider
        self._region = region
        self._us_only_factor = 1.0 if release and release.version < _US_ONLY_SINCE else _US_ONLY_FACTOR

    def cost(self, usage: Usage) -> float | None:
        """Dollars for the call, or None if any part of it has no known price."""
        if usage.iterations:
            return self._cost_of_iterations(usage)
        if (rates := self.rates(usage)) is None:
            return None
        return rates.cost(usage) + usage.web_searches * self._card.web_search

    def rates(self, usage: Usage) -> TokenRates | None:
        """Dollars a token for this call, with every factor applied. None if they are not known."""
        card = self._card
        rates = card.standard
        if not usage.is_billed:
            return rates.times(0.0)
        if card.long_context and not (card.long_context_needs_beta and usage.lacks_long_context_beta):
            # The counts of iterations are a sum too. The first one is the prompt as it was sent.
            length = (usage.iterations[0].usage if usage.iterations else usage).longest_pass_tokens
            rates = next((dearer for start, dearer in card.long_context if length > start), rates)
        factor = self._us_only_factor if usage.inference_geo == "us" else 1.0
        if usage.service_tier == "batch":
            factor *= BATCH_FACTOR
        elif usage.speed == "fast":
            if card.fast_factor is None:
                return None
            factor *= card.fast_factor
        return rates if factor == 1.0 else rates.times(factor)

    def is_estimate(self, usage: Usage) -> bool:
        """Whether the cache writes were guessed, or the passes may lie on both sides of a price threshold."""
        if usage.has_guessed_writes:
            return True
        card = self._card
        if usage.passes == 1 or (card.long_context_needs_beta and usage.lacks_long_context_beta):
            return False
        # The first pass is the shortest, and no later one is longer than all of them together.
        first = usage.at_start.input_tokens if usage.at_start else 0
        return usage.is_billed and any(
            first <= start < usage.input_tokens - first for start, _ in card.long_context
        )

    def saved(self, usage: Usage) -> float:
        """Dollars that cache reads saved against fresh input."""
        if not usage.cache_read_tokens:
            return 0.0
        if usage.iterations:
            return sum(tariff.saved(part) for tariff, part in self._parts(usage) if tariff)
        rates = self.rates(usage)
        return usage.cache_read_tokens * (rates.input - rates.cache_read) if rates else 0.0

    def lost(self, usage: Usage, tokens: int) -> float | None:
        """Dollars paid above the price of a hit, for the first `tokens` of the input that was not read."""
        if (rates := self.rates(usage)) is None:
            return None
        # A prompt is billed in this order: read, written for an hour, written for 5 minutes, fresh.
        for_an_hour = min(tokens, usage.cache_write_1h_tokens)
        written = min(tokens, usage.cache_write_tokens)
        return rates.input_cost(tokens - written, 0, written, for_an_hour) - tokens * rates.cache_read

    def _cost_of_iterations(self, usage: Usage) -> float | None:
        total = usage.web_searches * self._card.web_search
        for tariff, part in self._parts(usage):
            if not part.is_billed:
                continue
            if tariff is None or (cost := tariff.cost(part)) is None:
                return None
            total += cost
        return total

    def _parts(self, usage: Usage) -> list[tuple[Tariff | None, Usage]]:
        return [(self._tariff_of(iteration), part_of(usage, iteration)) for iteration in usage.iterations]

    def _tariff_of(self, iteration: Iteration) -> Tariff | None:
        if iteration.model is None:
            return self
        if self._release is None:
            # An alias stands for whichever model the gateway chose, but not for a second one.
            is_same_model = iteration.kind not in ("advisor_message", "fallback_message")
        else:
            is_same_model = release_of(iteration.model) == self._release
        return (
            self if is_same_model else self._prices._tariff_in(iteration.model, self._provider, self._region)
        )


class Prices:
    """List prices, with the rates of the user's own file, if one is given, before them."""

    def __init__(self, path: str | None = None) -> None:
        self.path = path
        self._own_cards: dict[str, RateCard] = {}
        if path:
            from otel_claude_agent.pricing.price_file import read_price_file

            self._own_cards = read_price_file(path)
        self.tariff_of_call = lru_cache(_CACHED_TARIFFS)(self._tariff_of_call)
        self._tariff_in = lru_cache(_CACHED_TARIFFS)(self._find_tariff)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prices) and self._own_cards == other._own_cards

    def price(self, call: CallRecord) -> Tariff | None:
        """Fill in the response's cost: ours, or else the one that a gateway reported."""
        request, response = call.request, call.response
        if (usage := response.usage) is None:
            response.cost_usd = response.reported_cost_usd
            return None
        note_context_beta(call)
        provider, host, _ = request.endpoint
        tariff = self.tariff_of_call(provider, host, request.model, response.model)
        cost = tariff.cost(usage) if tariff else None
        response.cost_usd = response.reported_cost_usd if cost is None else cost
        response.is_cost_estimated = bool(tariff and cost and tariff.is_estimate(usage))
        return tariff

    def tariff_for(self, model: str, provider: str = ANTHROPIC, host: str | None = None) -> Tariff | None:
        """None for a model with no known price. `provider` is the GenAI provider name."""
        name = model.lower()
        if _is_bedrock_id(name):
            provider = BEDROCK
        return self._tariff_in(name, provider, _region_of(name, provider, host or ""))

    def _tariff_of_call(
        self, provider: str, host: str | None, requested: str | None, served: str | None
    ) -> Tariff | None:
        """From the model that was asked for and the one that answered."""
        requested, served = (requested or "").lower(), (served or "").lower()
        if requested in self._own_cards or not served:
            return self.tariff_for(requested, provider, host)
        # On a cloud, or through a gateway to one, only the requested id tells the region.
        if provider != ANTHROPIC or (
            _is_bedrock_id(requested) and release_of(requested) == release_of(served)
        ):
            return self.tariff_for(requested, provider, host) or self.tariff_for(served, provider, host)
        return self.tariff_for(served, provider, host)

    def _find_tariff(self, model: str, provider: str, region: str) -> Tariff | None:
        name, release = model.lower(), release_of(model)
        card = self._own_cards.get(name)
        if card and not _is_anthropic_id(name):
            return Tariff(card, release, provider, region, self)
        if release is None:
            return None
        own = (card for each, card in self._own_cards.items() if _is_anthropic_id(each, release))
        card = card or next(own, None) or listed_card(release, provider)
        if card is None:
            return None
        return Tariff(card.times(_surcharge(region, release)), release, provider, region, self)


def _is_anthropic_id(model: str, release: Release | None = None) -> bool:
    """Anthropic's own id, which stands for its release on every platform."""
    named = release_of(model) if model.startswith("claude-") else None
    return named is not None and release in (None, named)


def _is_bedrock_id(model: str) -> bool:
    return "anthropic.claude" in model


def _region_of(model: str, provider: str, host: str) -> str:
    if provider == BEDROCK:
        if "us-gov" in model or "us-gov-" in host:
            return _GOVCLOUD
        return _GLOBAL if "global." in model else _REGIONAL
    is_regional = provider == VERTEX and "aiplatform" in host and host != _GLOBAL_VERTEX_HOST
    return _REGIONAL if is_regional else _GLOBAL


def _surcharge(region: str, release: Release) -> float:
    if region == _GOVCLOUD:
        return _GOVCLOUD_FACTOR
    return _REGIONAL_FACTOR if region == _REGIONAL and release.version >= _REGIONAL_SINCE else 1.0


def note_context_beta(call: CallRecord) -> None:
    """Note on a long call's usage if its request did not ask for the context window that has a premium.

    Where the request cannot be seen, a pass that long is itself the sign of the beta.
    """
    usage, sent = call.response.usage, call.sent
    if usage and sent and usage.input_tokens > _CONTEXT_WITHOUT_BETA and not sent.by_agent:
        has_beta = _LONG_CONTEXT_BETA in (sent.betas or "") or "[1m]" in sent.model
        usage.lacks_long_context_beta = not has_beta
