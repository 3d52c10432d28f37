"""The diagnosis where requests cannot be seen: only what the counters and the clock prove."""

from __future__ import annotations

from dataclasses import dataclass

from otel_claude_agent.cache.rules import (
    FIVE_MINUTES_NS,
    NOISE_TOKENS,
    ONE_HOUR_NS,
    UNCACHED,
    cacheable_tokens,
    outcome_of,
)
from otel_claude_agent.cache.shelf import Shelf
from otel_claude_agent.core.records import SentRequest, Verdict
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.pricing.prices import Tariff


@dataclass(slots=True)
class _Entry:
    """What the previous call left in the cache."""

    model: str
    tokens: int
    used_ns: int
    lifetime_ns: int


class CacheCounters:
    """Follows one conversation, in which each call should read all that the one before it cached."""

    def __init__(self, earlier: CacheCounters | None = None) -> None:
        """With `earlier`, it goes on from where that one is now."""
        self._entry: _Entry | None = earlier._entry if earlier else None

    def judge(self, model: str, usage: Usage, tariff: Tariff | None, started_ns: int) -> Verdict:
        if not usage.input_tokens:
            return outcome_of(usage)
        entry = self._entry
        # Server tools and compaction add passes, whose counts say nothing of what the next call can read.
        if usage.iterations or usage.web_searches or usage.web_fetches:
            self._entry = None
        else:
            cached = usage.cache_read_tokens + usage.cache_write_tokens
            self._entry = _Entry(model, cached, started_ns, _lifetime(usage, entry))
        usage = first_pass(usage)
        if entry is None:
            return outcome_of(usage)

        missed = min(entry.tokens, usage.input_tokens) - usage.cache_read_tokens
        if missed <= NOISE_TOKENS:
            return outcome_of(usage)
        lost = tariff.lost(usage, missed) if tariff else None
        if model != entry.model:
            return Verdict("miss", "model_changed", "model", lost_usd=lost)
        if usage.input_tokens < entry.tokens or (usage.cache_read_tokens and not usage.cache_write_tokens):
            # A shorter prompt does not continue the last one, and a hit with no write read all it marked.
            return outcome_of(usage)
        has_expired = started_ns - entry.used_ns >= entry.lifetime_ns
        return Verdict("miss", "expired" if has_expired else "unknown", lost_usd=lost)

    def reset(self) -> None:
        """Forget the conversation so far, as after a compaction."""
        self._entry = None


def _lifetime(usage: Usage, earlier: _Entry | None) -> int:
    """Only a write shows the lifetime. Until there is one, the longest is all that is certain."""
    if usage.cache_write_tokens:
        return FIVE_MINUTES_NS if usage.cache_write_tokens > usage.cache_write_1h_tokens else ONE_HOUR_NS
    return earlier.lifetime_ns if earlier else ONE_HOUR_NS


@dataclass(slots=True)
class _Turn:
    counters: CacheCounters | None
    uncached_tokens: int
    """All of its input, if it did not use the cache."""
    started_ns: int
    size: int = 0


class ThreadTurns:
    def __init__(self) -> None:
        self._by_response: Shelf[_Turn] = Shelf(1024, 0)

    def judge(
        self, request: SentRequest, previous_id: str | None, usage: Usage, tariff: Tariff | None
    ) -> Verdict:
        previous = self._by_response.get(previous_id)
        uncached = usage.fresh_tokens if usage.fresh_tokens == usage.input_tokens else 0
        if uncached and (previous is None or previous.uncached_tokens):
            counters, verdict = None, UNCACHED  # Nothing was in the cache to be missed.
        else:
            # A copy, since a fork continues from the same turn again.
            counters = CacheCounters(previous.counters if previous else None)
            verdict = counters.judge(request.model, usage, tariff, request.started_ns)
        if request.response_id:
            self._by_response.put(request.response_id, _Turn(counters, uncached, request.started_ns))

        if previous and request.started_ns - previous.started_ns < FIVE_MINUTES_NS:
            repeated = previous.uncached_tokens
            if cacheable_tokens(request.model) <= repeated <= uncached:
                lost = tariff.lost(usage, repeated) if tariff else None
                return Verdict("uncached", "no_breakpoint", lost_usd=lost)
        # Server tools and context edits also make a read fall short, and the request does not show them.
        return outcome_of(usage) if verdict.cause == "unknown" else verdict
