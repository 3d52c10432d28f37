"""What the prompt cache did in a run: what it saved, and the calls on which it went wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from otel_claude_agent.cache.rules import FIXES, ONE_HOUR_NS, PAUSES_THAT_MAKE_A_HABIT
from otel_claude_agent.core.verdicts import Cause
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.summary import DOLLAR_DIGITS, Spend


@dataclass(slots=True)
class Miss:
    """The calls on which the cache went wrong for one cause, at one place."""

    cause: str
    location: str | None
    offset: int | None
    """Of the earliest change in that block."""
    trace_id: str
    first_step: int
    """These two are of the first such call."""
    spend: Spend = field(default_factory=Spend)
    within_an_hour: int = 0
    """How many of them lost an entry that the 1-hour lifetime would have kept."""

    @property
    def fix(self) -> str | None:
        if self.cause != Cause.EXPIRED:
            return FIXES.get(self.cause)
        if self.within_an_hour >= PAUSES_THAT_MAKE_A_HABIT:
            return 'Call again within 5 minutes, or use the 1-hour lifetime: "ttl": "1h".'
        if self.within_an_hour:
            return "Call again within 5 minutes. So few pauses are no reason for a longer lifetime."
        return "No lifetime outlasts a pause of an hour. After one, a new or shorter conversation costs less."

    @property
    def lost_usd(self) -> float | None:
        return round(self.spend.lost_usd, DOLLAR_DIGITS) if self.spend.priced_calls else None

    def as_json(self) -> dict[str, object]:
        return {
            "cause": self.cause,
            "location": self.location,
            "offset": self.offset,
            "calls": self.spend.calls,
            "lostUsd": self.lost_usd,
            "unpricedCalls": self.spend.unpriced_calls,
            "fix": self.fix,
            "traceId": self.trace_id,
            "firstStep": self.first_step,
        }


def misses_of(calls: Iterable[CallRow]) -> list[Miss]:
    """Those that lost most come first."""
    misses: dict[tuple[str, str | None], Miss] = {}
    latest_ns: dict[Hashable, int] = {}
    for call in sorted(calls, key=attrgetter("start_ns")):
        # A call that opens a conversation can have shared its entry with any earlier call to the model.
        thread = call.model, call.conversation, call.agent
        pause_ns = call.start_ns - latest_ns.get(thread, latest_ns.get(call.model, call.start_ns))
        latest_ns[thread] = latest_ns[call.model] = call.start_ns
        fault = call.cache_fault
        if fault is None:
            continue
        kind = fault.cause, fault.location
        if kind not in misses:
            misses[kind] = Miss(*fault, call.trace_id, call.step or 0)
        miss = misses[kind]
        miss.spend.add_call(call)
        miss.within_an_hour += pause_ns < ONE_HOUR_NS and not call.usage.cache_write_1h_tokens
        if fault.offset is not None and (miss.offset is None or fault.offset < miss.offset):
            miss.offset = fault.offset
    return sorted(misses.values(), key=lambda miss: (-miss.spend.lost_usd, -miss.spend.calls))


class CacheSavings(NamedTuple):
    """What the cache saved against the same calls with no cache, at the rates that they were billed at."""

    saved_usd: float
    """By reads."""
    write_premium_usd: float
    """What writes cost above fresh input."""
    unknown_calls: int
    """They used the cache, at rates that are not known."""
    outcomes: dict[str, int]
    """The commonest first."""

    @classmethod
    def of(cls, calls: Sequence[CallRow]) -> CacheSavings:
        saved, premium, unknown = 0.0, 0.0, 0
        for call in calls:
            usage, (fresh, _, read, write, write_1h) = call.usage, call.rates
            if usage.is_billed and (usage.cache_read_tokens or usage.cache_write_tokens):
                factor, for_an_hour = call.price_factor, usage.cache_write_1h_tokens * (write_1h - write)
                saved += factor * usage.cache_read_tokens * (fresh - read)
                premium += factor * (usage.cache_write_tokens * (write - fresh) + for_an_hour)
                unknown += not fresh
        outcomes = Counter([call.cache_outcome for call in calls if call.cache_outcome])
        return cls(saved, premium, unknown, dict(outcomes.most_common()))

    @property
    def net_saved_usd(self) -> float:
        return round(self.saved_usd - self.write_premium_usd, DOLLAR_DIGITS)

    def as_json(self) -> dict[str, object]:
        is_known = self.saved_usd or self.write_premium_usd or not self.unknown_calls
        amounts = {
            "savedUsd": self.saved_usd,
            "writePremiumUsd": self.write_premium_usd,
            "netSavedUsd": self.net_saved_usd,
        }
        return {
            **{key: round(amount, DOLLAR_DIGITS) if is_known else None for key, amount in amounts.items()},
            "callsWithUnknownSavings": self.unknown_calls,
            "outcomes": self.outcomes,
        }
