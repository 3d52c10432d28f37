"""Recent requests, kept to explain a miss."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.billing.cache.verdict import HIT, UNCACHED, WRITE, Verdict
from otel_claude_agent.billing.prices import Tariff
from otel_claude_agent.billing.usage import Usage


@dataclass(slots=True)
class SentRequest:
    body: bytes
    params: Mapping[str, Any]
    model: str
    scope: Hashable
    betas: str | None
    started_ns: int
    answered_ns: int


class RequestHistory:
    def judge(self, request: SentRequest, usage: Usage, tariff: Tariff | None) -> Verdict:
        return HIT if usage.cache_read_tokens else WRITE if usage.cache_write_tokens else UNCACHED
