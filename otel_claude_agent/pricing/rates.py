"""A model's rates, as plain numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from otel_claude_agent.core.usage import Usage

WRITE_FACTOR = 1.25
WRITE_1H_FACTOR = 2.0
FAST_FACTOR = 2.0
WEB_SEARCH_USD = 0.01
MILLION = 1_000_000


class TokenRates(NamedTuple):
    """Dollars for one token of each kind."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float

    def times(self, factor: float) -> TokenRates:
        return TokenRates(*(rate * factor for rate in self))

    def input_cost(self, fresh: float, read: float, written: float, written_1h: float = 0.0) -> float:
        """Dollars for these input tokens. `written_1h` is the part of `written` that lives for an hour."""
        return (
            fresh * self.input
            + read * self.cache_read
            + (written - written_1h) * self.cache_write
            + written_1h * self.cache_write_1h
        )

    def cost(self, usage: Usage) -> float:
        """Dollars for all the tokens of a call, in and out."""
        return (usage.output_tokens or 0) * self.output + self.input_cost(
            usage.fresh_tokens, usage.cache_read_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens
        )


@dataclass(frozen=True, slots=True)
class RateCard:
    """All the prices of one model."""

    standard: TokenRates
    long_context: tuple[tuple[int, TokenRates], ...] = ()
    """Rates for the whole request once the input of one pass exceeds a count, the highest count first."""
    fast_factor: float | None = FAST_FACTOR
    """None where the price of fast mode is not known."""
    web_search: float = WEB_SEARCH_USD
    long_context_needs_beta: bool = False

    def times(self, factor: float) -> RateCard:
        tiers = tuple((start, rates.times(factor)) for start, rates in self.long_context)
        return replace(self, standard=self.standard.times(factor), long_context=tiers)
