"""Whether the 5-minute or the 1-hour cache is cheaper for Claude Code's sessions, given their pauses.

The 1-hour cache is dearer to write. It pays where an agent pauses for between 5 minutes and an hour, since
the next call then reads the history that it would have written again.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, ONE_HOUR_NS
from otel_claude_agent.importers.transcripts.sizes import Sender, SizedPrompt
from otel_claude_agent.runs.calls import CallRow

FIVE_MINUTES, ONE_HOUR = "5m", "1h"


@dataclass(slots=True)
class LifetimeCosts:
    """What the same calls cost as they were billed, and would cost with each lifetime throughout."""

    calls: int = 0
    pauses: int = 0
    """Of between 5 minutes and an hour, after which an agent went on."""
    billed_usd: float = 0.0
    five_minutes_usd: float = 0.0
    one_hour_usd: float = 0.0

    @property
    def cheaper(self) -> str:
        return ONE_HOUR if self.one_hour_usd < self.five_minutes_usd else FIVE_MINUTES

    @property
    def saves_usd(self) -> float:
        """By the cheaper lifetime. It is below 0 if the mix that was billed beats both."""
        return self.billed_usd - min(self.five_minutes_usd, self.one_hour_usd)

    def to_json(self) -> dict[str, str | float]:
        return {
            "cheaper": self.cheaper,
            "calls": self.calls,
            "pauses": self.pauses,
            "billedUsd": self.billed_usd,
            "fiveMinutesUsd": self.five_minutes_usd,
            "oneHourUsd": self.one_hour_usd,
        }


def compare_lifetimes(calls: Iterable[CallRow]) -> LifetimeCosts | None:
    """`calls` are in the order of time. None if none of them is from a transcript and wrote to the cache."""
    costs, has_writes = LifetimeCosts(), False
    latest: dict[Sender, CallRow] = {}
    has_hour_entry: dict[Sender, bool] = {}
    for call in calls:
        prompt, usage = call.sized_prompt, call.usage
        if prompt is None or not prompt.sender.is_timed:
            continue
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        short_read = long_read = usage.cache_read_tokens
        before, latest[prompt.sender] = latest.get(prompt.sender), call
        if before and before.model == call.model and _is_medium_pause(call.start_ns - before.start_ns):
            costs.pauses += 1
            if has_hour_entry.get(prompt.sender):
                short_read = 0
            else:
                long_read = max(long_read, min(_left_in_cache(before, prompt), cached))
        if usage.cache_write_tokens:
            has_writes = True
            has_hour_entry[prompt.sender] = usage.cache_write_1h_tokens == usage.cache_write_tokens
        rest, fresh = call.cost_usd - call.input_cost, usage.fresh_tokens
        short_written, long_written = cached - short_read, cached - long_read
        costs.calls += 1
        costs.billed_usd += call.cost_usd
        costs.five_minutes_usd += rest + call.rates.input_cost(fresh, short_read, short_written)
        costs.one_hour_usd += rest + call.rates.input_cost(fresh, long_read, long_written, long_written)
    return costs if has_writes and costs.billed_usd else None


def _is_medium_pause(pause_ns: int) -> bool:
    return FIVE_MINUTES_NS <= pause_ns < ONE_HOUR_NS


def _left_in_cache(before: CallRow, prompt: SizedPrompt) -> int:
    """How much of the prompt the call before it had cached. After a compaction that is only its opening."""
    shared = prompt.before.tokens if prompt.before else 0
    return round(min(before.usage.cache_read_tokens + before.usage.cache_write_tokens, shared))
