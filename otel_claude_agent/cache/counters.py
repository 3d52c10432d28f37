"""The judge's part for calls whose requests cannot be seen: only what the counters and the clock prove."""

from __future__ import annotations

import os

from msgspec import Struct

from otel_claude_agent.cache.findings import Finding
from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, NOISE_TOKENS, ONE_HOUR_NS, cacheable_tokens
from otel_claude_agent.cache.simulator import Entry
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.core.verdicts import Cause, PromptDescription

_CALLS_KEPT = 10_000


class UnseenHistory:
    """Names one conversation whose requests cannot be seen, by an id that no other process has."""

    def __init__(self) -> None:
        self.id = os.urandom(8).hex()

    def reset(self) -> None:
        """The next call does not continue the last, as after a compaction."""
        self.id = os.urandom(8).hex()


class _Turn(Struct, gc=False):
    """What a call left in the cache, and what it sent besides."""

    model: str
    entry: Entry
    cached: int
    fresh: int


class CounterJudge:
    """Expects each call to read all that the one before it in the same history cached."""

    def __init__(self) -> None:
        self._latest: Generations[_Turn | None] = Generations(_CALLS_KEPT)

    def add(self, call: PromptDescription, usage: Usage) -> Finding | None:
        if call.history_id is None or not usage.input_tokens:
            return None
        previous = self._latest.get(call.history_id)
        self._latest.spend(1)
        self._latest[call.history_id] = _turn_of(call, usage, previous)
        return _compare(call, first_pass(usage), previous) if previous else None


def _turn_of(call: PromptDescription, usage: Usage, previous: _Turn | None) -> _Turn | None:
    # Server tools and compaction add passes, whose counts say nothing of what the next call can read.
    if usage.iterations or usage.web_searches or usage.web_fetches:
        return None
    # Only a write shows the lifetime. Until there is one, the longest is all that is certain.
    if usage.cache_write_tokens:
        lifetime_ns = (
            FIVE_MINUTES_NS if usage.cache_write_tokens > usage.cache_write_1h_tokens else ONE_HOUR_NS
        )
    else:
        lifetime_ns = previous.entry.lifetime_ns if previous else ONE_HOUR_NS
    entry = Entry(call.started_ns, call.started_ns, call.started_ns, lifetime_ns)
    return _Turn(call.model, entry, usage.cache_read_tokens + usage.cache_write_tokens, usage.fresh_tokens)


def _compare(call: PromptDescription, usage: Usage, previous: _Turn) -> Finding | None:
    total = usage.input_tokens
    if not previous.cached and usage.fresh_tokens == total:
        is_soon = call.model == previous.model and call.started_ns - previous.entry.used_ns < FIVE_MINUTES_NS
        is_repeat = is_soon and cacheable_tokens(call.model) <= previous.fresh <= total
        return Finding(Cause.NO_BREAKPOINT, previous.fresh) if is_repeat else None
    missed = min(previous.cached, total) - usage.cache_read_tokens
    if missed <= NOISE_TOKENS:
        return None
    if call.model != previous.model:
        return Finding(Cause.MODEL_CHANGED, missed, "model")
    if total < previous.cached or (usage.cache_read_tokens and not usage.cache_write_tokens):
        # A shorter prompt does not continue the last one, and a hit with no write read all it marked.
        return None
    return Finding(Cause.EXPIRED if previous.entry.has_expired(call.started_ns) else Cause.UNKNOWN, missed)
