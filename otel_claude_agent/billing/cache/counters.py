"""The diagnosis where requests cannot be seen: only what the counters and the clock prove."""

from otel_claude_agent.billing.cache.verdict import HIT, UNCACHED, WRITE, Verdict
from otel_claude_agent.billing.prices import Tariff
from otel_claude_agent.billing.usage import Usage


class CacheCounters:
    def judge(self, model: str, usage: Usage, tariff: Tariff | None, started_ns: int) -> Verdict:
        return HIT if usage.cache_read_tokens else WRITE if usage.cache_write_tokens else UNCACHED

    def reset(self) -> None:
        pass
