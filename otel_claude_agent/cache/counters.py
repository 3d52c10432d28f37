"""The diagnosis where requests cannot be seen: only what the counters and the clock prove."""

from __future__ import annotations

from dataclasses import dataclass

from otel_claude_agent.cache.rules import (
    FIVE_MINUTES_NS,
    NOISE_TOKENS,
    ONE_HOUR_NS,
    cacheable_tokens,
    outcome_of,
)
from otel_claude_agent.core.records import Verdict
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.pricing.prices import Tariff


@dataclass(slots=True)
class _Entry:
    """What the previous call left in the cache."""

    model: str
    tokens: int
    used_ns: int
    lifetime_ns: int
    fresh_tokens: int


class CacheCounters:
    """Follows one conversation, in which each call should read all that the one before it cached."""

    def __init__(self) -> None:
        self._entry: _Entry | None = None

    def judge(self, model: str, usage: Usage, tariff: Tariff | None, started_ns: int) -> Verdict:
        if not usage.input_tokens:
            return outcome_of(usage)
        entry = self._entry
        # Server tools and compaction add passes, whose counts say nothing of what the next call can read.
        if usage.iterations or usage.web_searches or usage.web_fetches:
            self._entry = None
        else:
            cached = usage.cache_read_tokens + usage.cache_write_tokens
            self._entry = _Entry(model, cached, started_ns, _lifetime(usage, entry), usage.fresh_tokens)
        usage = first_pass(usage)
        if entry is None:
            return outcome_of(usage)

        if not entry.tokens and usage.fresh_tokens == usage.input_tokens:
            is_soon = model == entry.model and started_ns - entry.used_ns < FIVE_MINUTES_NS
            if is_soon and cacheable_tokens(model) <= entry.fresh_tokens <= usage.fresh_tokens:
                lost = tariff.lost(usage, entry.fresh_tokens) if tariff else None
                return Verdict("uncached", "no_breakpoint", lost_usd=lost)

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
