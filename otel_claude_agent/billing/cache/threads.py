"""Conversations that the server holds. A request has only the new messages, so the counters must do."""

from dataclasses import dataclass

from otel_claude_agent.billing.cache.counters import CacheCounters
from otel_claude_agent.billing.cache.request import SentRequest
from otel_claude_agent.billing.cache.rules import FIVE_MINUTES_NS, cacheable_tokens
from otel_claude_agent.billing.cache.shelf import Shelf
from otel_claude_agent.billing.cache.verdict import UNCACHED, Verdict, outcome_of
from otel_claude_agent.billing.prices import Tariff
from otel_claude_agent.billing.usage import Usage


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
