"""The totals of a run. Tokens and dollars come from chat steps alone."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypedDict

from otel_claude_agent.core.cost_totals import CostTotal
from otel_claude_agent.core.steps import Step
from otel_claude_agent.runs.busy_time import BusyTime
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.spans import names
from otel_claude_agent.spans.gaps import COST, Gap, gap_of

DOLLAR_DIGITS = 10
"""Enough for one token at the lowest rate, and few enough to hide the noise of adding floats."""


class SpendJson(TypedDict):
    """A `Spend` as users get it."""

    modelCalls: int
    modelErrors: int
    retries: int
    refusedCalls: int
    tokensIn: int
    tokensOut: int
    cacheReadTokens: int
    cacheWriteTokens: int
    thinkingTokens: int
    cacheHitRate: float | None
    costUsd: float | None
    unpricedCalls: int
    partialCalls: int
    simulatedCalls: int
    estimatedCalls: int
    cacheFaults: int
    cacheLostUsd: float
    autoCacheSavedUsd: float | None


class GapJson(TypedDict):
    """A `Gap` as users get it."""

    what: str
    measures: tuple[str, ...]


class SummaryJson(SpendJson):
    """A `Summary` as users get it."""

    toolCalls: int
    toolErrors: int
    totalDurationMs: float
    gaps: list[GapJson]


class Spend(CostTotal, gc=False):
    """The totals of some model calls."""

    calls: int = 0
    errors: int = 0
    retries: int = 0
    refused_calls: int = 0
    """Those of the errors that a budget refused."""
    tokens_in: int = 0
    tokens_out: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    thinking_tokens: int = 0
    cache_faults: int = 0
    lost_usd: float = 0.0
    auto_cache_saved_usd: float | None = None
    """None if `--auto-cache` touched no call."""
    simulated_calls: int = 0
    """Their usage was worked out in a replay."""
    gaps: int = 0
    """How many of the run's gaps bear on its cost. Only a whole run's spend has any."""

    @classmethod
    def of(cls, calls: Iterable[CallRow]) -> Spend:
        spend = cls()
        for call in calls:
            spend.add_call(call)
        return spend

    @classmethod
    def total(cls, parts: Iterable[Spend]) -> Spend:
        total = cls()
        for part in parts:
            total.add(part)
        return total

    @property
    def is_incomplete(self) -> bool:
        """Whether the cost leaves something out."""
        return bool(self.unpriced_calls or self.partial_calls or self.gaps)

    @property
    def cache_hit_rate(self) -> float | None:
        return round(self.cache_read_tokens / self.tokens_in, 6) if self.tokens_in else None

    def add_call(self, call: CallRow) -> None:
        usage = call.usage
        self.calls += not (call.usage_source and call.is_remainder)
        self.tokens_in += call.tokens_in
        self.tokens_out += usage.output_tokens or 0
        self.cache_read_tokens += usage.cache_read_tokens
        self.cache_write_tokens += usage.cache_write_tokens
        self.thinking_tokens += usage.thinking_tokens
        self.add_cost(
            call.cost_usd if call.is_priced else None,
            has_usage=call.has_usage,
            is_partial=call.is_partial,
            is_estimated=call.is_estimated,
        )
        if call.error:
            self.errors += 1
            self.refused_calls += call.is_over_budget
        if call.retries:
            self.retries += len(call.retries)
        if call.cache_fault:
            self.cache_faults += 1
            self.lost_usd += call.lost_usd
        if call.auto_cache_saved_usd is not None:
            self.auto_cache_saved_usd = (self.auto_cache_saved_usd or 0.0) + call.auto_cache_saved_usd
        if call.is_simulated:
            self.simulated_calls += 1

    def add(self, other: Spend) -> None:
        self.calls += other.calls
        self.errors += other.errors
        self.retries += other.retries
        self.refused_calls += other.refused_calls
        self.tokens_in += other.tokens_in
        self.tokens_out += other.tokens_out
        self.cache_read_tokens += other.cache_read_tokens
        self.cache_write_tokens += other.cache_write_tokens
        self.thinking_tokens += other.thinking_tokens
        self.cost_usd += other.cost_usd
        self.priced_calls += other.priced_calls
        self.unpriced_calls += other.unpriced_calls
        self.partial_calls += other.partial_calls
        self.cache_faults += other.cache_faults
        self.lost_usd += other.lost_usd
        if other.auto_cache_saved_usd is not None:
            self.auto_cache_saved_usd = (self.auto_cache_saved_usd or 0.0) + other.auto_cache_saved_usd
        self.simulated_calls += other.simulated_calls
        self.estimated_calls += other.estimated_calls
        self.gaps += other.gaps

    def as_json(self) -> SpendJson:
        is_unknown = self.is_incomplete and not self.priced_calls
        return {
            "modelCalls": self.calls,
            "modelErrors": self.errors,
            "retries": self.retries,
            "refusedCalls": self.refused_calls,
            "tokensIn": self.tokens_in,
            "tokensOut": self.tokens_out,
            "cacheReadTokens": self.cache_read_tokens,
            "cacheWriteTokens": self.cache_write_tokens,
            "thinkingTokens": self.thinking_tokens,
            "cacheHitRate": self.cache_hit_rate,
            "costUsd": None if is_unknown else round(self.cost_usd, DOLLAR_DIGITS),
            "unpricedCalls": self.unpriced_calls,
            "partialCalls": self.partial_calls,
            "simulatedCalls": self.simulated_calls,
            "estimatedCalls": self.estimated_calls,
            "cacheFaults": self.cache_faults,
            "cacheLostUsd": round(self.lost_usd, DOLLAR_DIGITS),
            "autoCacheSavedUsd": self.auto_cache_saved_usd
            and round(self.auto_cache_saved_usd, DOLLAR_DIGITS),
        }


class Summary:
    """The totals of a run: its model calls, its tool calls, its time, and what they leave out.

    Not safe for threads. Memory is bounded unless `exact_time` is set, as steps out of order need.
    """

    def __init__(self, *, exact_time: bool = False) -> None:
        self.spend = Spend()
        self.tool_calls = 0
        self.tool_errors = 0
        self.gaps: list[Gap] = []
        self._busy = BusyTime(exact=exact_time)

    @property
    def model_calls(self) -> int:
        return self.spend.calls

    def add_gap(self, gap: Gap) -> None:
        if gap not in self.gaps:
            self.gaps.append(gap)
            self.spend.gaps += COST in gap.measures

    def add(self, step: Step) -> None:
        if gap := gap_of(step):
            self.add_gap(gap)
        operation = step.attributes.get(names.OPERATION)
        if operation == names.CHAT:
            self.spend.add_call(CallRow.of_step(step))
        self.count(operation, step.start_ns, step.end_ns or step.start_ns, step.failed)

    def count(self, operation: object, start_ns: int, end_ns: int, failed: bool) -> None:
        """Counts a step's time, and a tool call. A model call's figures go into `spend`."""
        if operation == names.EXECUTE_TOOL:
            self.tool_calls += 1
            self.tool_errors += failed
        elif operation not in (names.CHAT, names.INVOKE_AGENT):
            return
        self._busy.add(start_ns, end_ns)

    def as_json(self) -> SummaryJson:
        return {
            "toolCalls": self.tool_calls,
            "toolErrors": self.tool_errors,
            "totalDurationMs": round(self._busy.total_ns() / 1e6, 3),
            **self.spend.as_json(),
            "gaps": [GapJson(what=gap.what, measures=gap.measures) for gap in self.gaps],
        }

    def merge(self, other: Summary) -> None:
        self.spend.add(other.spend)
        self.tool_calls += other.tool_calls
        self.tool_errors += other.tool_errors
        self.gaps += other.gaps
        self._busy.merge(other._busy)
