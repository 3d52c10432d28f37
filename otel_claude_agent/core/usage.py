"""What a model call was billed for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import StrEnum


class UsageSource(StrEnum):
    """Where a call's usage came from, when the call itself was not seen."""

    BATCH = "batch"
    MANAGED_AGENT = "managed_agent"
    RECONCILED = "reconciled"
    """What an agent's own totals hold beyond the calls that it showed."""


@dataclass(slots=True)
class Usage:
    """Billed counts. With `iterations`, the token counts are their sums."""

    fresh_tokens: int = 0
    """Input that was neither read from the cache nor written to it: the API's `input_tokens`."""
    output_tokens: int | None = None
    """None when the call ended before the API gave the count."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that lives for an hour."""
    thinking_tokens: int = 0
    """The part of `output_tokens` spent on thinking."""
    web_searches: int = 0
    web_fetches: int = 0
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: tuple[Iteration, ...] = ()
    is_billed: bool = True
    """False for a refusal that reports its tokens but costs nothing."""
    passes: int = 1
    """At most this many passes were summed into the counts: the model reads again after each server tool."""
    at_start: Usage | None = None
    """The first of several passes, which only a stream reports."""
    lacks_long_context_beta: bool = False
    """The request was seen, and did not ask for the context window that has a premium."""
    lacks_lifetimes: bool = field(default=False, compare=False)
    """The endpoint did not say how long the written tokens live, so the request has to."""
    has_guessed_writes: bool = field(default=False, compare=False)
    """The cache writes, or their split by lifetime, are not known for sure, so the cost is an estimate."""

    @property
    def input_tokens(self) -> int:
        """All input, cached or not."""
        return self.fresh_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def longest_pass_tokens(self) -> int:
        """A size that the input of some pass is sure to have reached. With one pass, it is exact."""
        return max(self.input_tokens // self.passes, self.at_start.input_tokens if self.at_start else 0)


@dataclass(slots=True)
class Iteration:
    """One of several passes that the API made for a call: a message, a compaction, an advisor's turn."""

    kind: str
    model: str | None
    usage: Usage


def part_of(call: Usage, iteration: Iteration) -> Usage:
    """The iteration's counts, on the terms that only the whole call reports."""
    return replace(
        iteration.usage,
        web_searches=0,
        service_tier=call.service_tier,
        inference_geo=call.inference_geo,
        speed=None if iteration.kind == "advisor_message" else call.speed,
        lacks_long_context_beta=call.lacks_long_context_beta,
    )


def first_pass(call: Usage) -> Usage:
    """The counts for the prompt as it was sent, or `call` itself if it has no others.

    Later passes read what the call itself added.
    """
    if call.iterations:
        return part_of(call, call.iterations[0])
    return part_of(call, Iteration("message", None, call.at_start)) if call.at_start else call
