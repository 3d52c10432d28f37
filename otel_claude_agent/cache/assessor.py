"""Prices a call that has ended, and gives it its cache verdict."""

from __future__ import annotations

from msgspec.structs import replace

from otel_claude_agent.cache.describer import Described
from otel_claude_agent.cache.judge import CacheJudge
from otel_claude_agent.cache.rules import outcome_of
from otel_claude_agent.core.records import CallRecord
from otel_claude_agent.core.usage import UsageSource
from otel_claude_agent.pricing.prices import Prices, Tariff


def assess(call: CallRecord, described: Described, prices: Prices, judge: CacheJudge) -> Tariff | None:
    """Fills in the response's cost and verdict, and returns the tariff that priced it."""
    response, tariff = call.response, prices.price(call)
    description, texts = described.description, described.texts
    if response.usage is None or call.request.source == UsageSource.RECONCILED:
        return tariff
    if description is None:
        response.cache = outcome_of(response.usage)
        return tariff
    verdict = judge.judge(description, response.usage, tariff)
    is_about_texts = texts and description.is_change_at(verdict.location, verdict.offset)
    response.cache = replace(verdict, texts=texts) if is_about_texts else verdict
    return tariff
