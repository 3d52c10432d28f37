"""What did each customer cost? A run's calls by the values of one or more keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from otel_claude_agent.analysis.latency import Latency, latency_as_json
from otel_claude_agent.analysis.rate_limits import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    REQUESTS,
    TOKENS,
    peaks_per_minute,
)
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.grouping import BUILT_IN, NO_VALUE, TIME_KEYS, Values, grouped, times_in
from otel_claude_agent.runs.summary import Spend

MUCH_UNLABELLED = 0.1
"""From this share of the cost on, calls without a value make the other rows misleading."""

_PEAK_NAMES = {
    REQUESTS: "peakRequestsPerMinute",
    INPUT_TOKENS: "peakInputTokensPerMinute",
    OUTPUT_TOKENS: "peakOutputTokensPerMinute",
    TOKENS: "peakBedrockTokensPerMinute",
}


@dataclass
class Group:
    """The calls that have the same value for each key."""

    values: Values
    calls: list[CallRow]
    spend: Spend

    @property
    def name(self) -> str:
        return ", ".join(self.values)

    @property
    def first_step(self) -> int:
        return self.calls[0].step or 0

    @cached_property
    def latency(self) -> Latency | None:
        return Latency.of(self.calls)

    @cached_property
    def peaks_per_minute(self) -> dict[str, int]:
        """By the name of a rate limit."""
        return peaks_per_minute(self.calls)

    def as_json(self) -> dict[str, object]:
        return {"name": self.name, **self.spend.as_json(), "firstStep": self.first_step}

    def speed_as_json(self) -> dict[str, float | None]:
        """Its latency, and its peaks as the rate limits count them."""
        peaks = {key: self.peaks_per_minute.get(name) for name, key in _PEAK_NAMES.items()}
        return {**latency_as_json(self.latency), **peaks}


class Breakdown:
    """A row for each combination of values. Rows by time are in its order, and the others costliest first."""

    @classmethod
    def of(cls, calls: Iterable[CallRow], keys: Sequence[str]) -> Breakdown:
        """By the keys of `--by`."""
        return cls(keys, grouped(calls, keys))

    @classmethod
    def of_column(cls, calls: Iterable[CallRow], column: str) -> Breakdown:
        """By a field of the rows, even if a label has the same name."""
        by_value: dict[str, list[CallRow]] = defaultdict(list)
        for call in calls:
            by_value[getattr(call, column)].append(call)
        return cls([column], {(value,): rows for value, rows in by_value.items()})

    def __init__(self, keys: Sequence[str], groups: Mapping[Values, list[CallRow]]) -> None:
        self.keys = tuple(keys)
        self.groups = [Group(values, rows, Spend.of(rows)) for values, rows in groups.items()]
        self.groups.sort(key=lambda group: (group.spend.cost_usd, group.spend.tokens_in), reverse=True)
        self.is_by_time = any(key in TIME_KEYS for key in keys)
        if self.is_by_time:
            self.groups.sort(key=lambda group: times_in(group.values, keys))

    @property
    def name(self) -> str:
        """As `--by` takes it."""
        return ",".join(self.keys)

    def unlabelled(self) -> dict[str, float]:
        """The keys for which much of the cost has no value, each with that share."""
        whole_usd = sum(group.spend.cost_usd for group in self.groups)
        shares = {}
        for position, key in enumerate(self.keys):
            usd = sum(group.spend.cost_usd for group in self.groups if group.values[position] == NO_VALUE)
            if key not in BUILT_IN and usd > 0 and usd >= whole_usd * MUCH_UNLABELLED:
                shares[key] = usd / whole_usd
        return shares

    def where(self, group: Group) -> dict[str, str]:
        return dict(zip(self.keys, group.values, strict=True))

    def as_json(self) -> list[dict[str, object]]:
        return [
            {**group.as_json(), "where": self.where(group), **group.speed_as_json()} for group in self.groups
        ]
