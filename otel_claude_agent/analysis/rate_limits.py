"""How near is the rate limit, and who uses it? The busiest minute of each model, as its limits count it.

The API has three limits for each model: requests, input tokens and output tokens. Cache reads do not count,
nor do batches. Bedrock has one for all tokens, in which an output token counts several times.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import NamedTuple

from msgspec import Struct

from otel_claude_agent.analysis.busiest import MINUTE_NS, Stretch, Windows
from otel_claude_agent.analysis.latency import waits_of
from otel_claude_agent.core.records import BEDROCK
from otel_claude_agent.pricing.releases import release_of
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.events import timestamp
from otel_claude_agent.runs.grouping import NO_VALUE, value_of
from otel_claude_agent.runs.retries import RateLimit

REQUESTS, INPUT_TOKENS, OUTPUT_TOKENS, TOKENS = "requests", "input_tokens", "output_tokens", "tokens"

_PIECE_OF_A_REPLY_NS = 10 * 10**9
"""Output counts as it is generated, so a longer reply is spread over pieces of at most this length."""
_MOST_PIECES = 360
"""It bounds the work for a call whose times are absurd."""


class _Use(Struct, gc=False):
    """What a call took from the limits at one moment."""

    time_ns: int
    requests: int
    input_tokens: int
    output_tokens: float
    call: CallRow


class MainUser(NamedTuple):
    """The label, route or line that used most of a busiest minute."""

    key: str
    value: str
    share: float


@dataclass(slots=True)
class LimitUse:
    """How much of one limit the calls to one model used."""

    name: str
    model: str
    peak: Stretch
    """The busiest minute. It has only the calls of this run, while others may share the limit."""
    tightest: RateLimit | None
    """What the response with the least room said. None if no response named this limit as its fullest."""
    users: list[tuple[CallRow, float]]
    """The calls of the busiest minute, with what each used."""

    @property
    def peak_per_minute(self) -> int:
        return round(self.peak.total)

    @property
    def share_used(self) -> float | None:
        """How full the limit was at its fullest, by the API's own word."""
        return max(1 - self.tightest.remaining / self.tightest.limit, 0) if self.tightest else None

    def main_user(self, keys: Iterable[str], all_calls: list[CallRow]) -> MainUser | None:
        """Of the values that used over half of the busiest minute, the one with fewest of all the calls."""
        found = []
        for key in keys:
            used: Counter[str] = Counter()
            for call, amount in self.users:
                used[value_of(call, key)] += round(amount)
            [(value, amount)] = used.most_common(1)
            if value != NO_VALUE and 2 * amount > used.total():
                calls = sum(value_of(call, key) == value for call in all_calls)
                if calls < len(all_calls):
                    found.append((calls, MainUser(key, value, amount / used.total())))
        return min(found, key=itemgetter(0))[1] if found else None

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "model": self.model,
            "limit": self.tightest.limit if self.tightest else None,
            "leastRemaining": self.tightest.remaining if self.tightest else None,
            "peakPerMinute": self.peak_per_minute,
            "peakFrom": timestamp(self.peak.first_ns),
        }


def limits_used(calls: Iterable[CallRow]) -> list[LimitUse]:
    """A row for each model and each of its limits. The fullest come first, and then those of unknown size."""
    by_model: dict[tuple[str, bool], list[CallRow]] = {}
    for call in calls:
        if not call.usage_source and call.usage.service_tier != "batch":
            by_model.setdefault((call.model, _has_one_token_limit(call)), []).append(call)
    rows = [row for key, same_model in by_model.items() for row in _limits_of_model(*key, same_model)]
    return sorted(rows, key=lambda row: -1 if row.share_used is None else row.share_used, reverse=True)


def peaks_per_minute(calls: Iterable[CallRow]) -> dict[str, int]:
    """For each limit, the peak of the model that used most of it."""
    peaks: dict[str, int] = {}
    for row in limits_used(calls):
        peaks[row.name] = max(row.peak_per_minute, peaks.get(row.name, 0))
    return peaks


def _limits_of_model(model: str, has_one_token_limit: bool, calls: list[CallRow]) -> Iterator[LimitUse]:
    uses = sorted(_uses_of(calls), key=attrgetter("time_ns"))
    times_ns = [use.time_ns for use in uses]
    minutes = Windows(times_ns, MINUTE_NS)
    told = [call.rate_limit for call in calls if call.rate_limit]
    told += [retry.rate_limit for call in calls for retry in call.retries if retry.rate_limit]
    for name, amount_of in _measures(model, has_one_token_limit).items():
        peak = minutes.busiest(list(map(amount_of, uses)))
        same_limit = (limit for limit in told if limit.name == name)
        tightest = min(same_limit, key=lambda limit: limit.remaining / limit.limit, default=None)
        if peak.total or tightest:
            in_peak = uses[bisect_left(times_ns, peak.first_ns) : bisect_right(times_ns, peak.last_ns)]
            yield LimitUse(name, model, peak, tightest, [(use.call, amount_of(use)) for use in in_peak])


def _uses_of(calls: list[CallRow]) -> Iterator[_Use]:
    """A request and its input count when its last attempt starts. One that was turned down is free."""
    for call in calls:
        usage = call.usage
        start_ns = call.start_ns
        if call.retries:
            start_ns = max([start_ns, *(end_ns for _, end_ns in waits_of(call))])
        requests = int(not call.was_turned_down)
        pieces = min(math.ceil((call.end_ns - start_ns) / _PIECE_OF_A_REPLY_NS), _MOST_PIECES) or 1
        output = (usage.output_tokens or 0) / pieces
        yield _Use(start_ns, requests, usage.fresh_tokens + usage.cache_write_tokens, output, call)
        for piece in range(1, pieces):
            yield _Use(start_ns + (call.end_ns - start_ns) * piece // pieces, 0, 0, output, call)


def _has_one_token_limit(call: CallRow) -> bool:
    return call.provider == BEDROCK and "bedrock-mantle" not in (call.server or "")


def _measures(model: str, has_one_token_limit: bool) -> dict[str, Callable[[_Use], float]]:
    """For each limit of a model, how much of it a use takes."""
    factor = _bedrock_output_factor(model) if has_one_token_limit else None
    if factor is None:
        return {name: attrgetter(name) for name in (REQUESTS, INPUT_TOKENS, OUTPUT_TOKENS)}
    return {REQUESTS: attrgetter(REQUESTS), TOKENS: lambda use: use.input_tokens + use.output_tokens * factor}


def _bedrock_output_factor(model: str) -> int | None:
    """AWS calls it the burndown rate. None for a model whose rate is not known."""
    release = release_of(model)
    if release is None or not (3, 7) <= release.version <= (5, 5):
        return None
    return 5 if release.version <= (4, 7) else 15 if release.version < (5, 0) else 10
