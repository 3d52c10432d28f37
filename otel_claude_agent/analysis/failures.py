"""Why is it failing? Errors and retries by type, and the replies that were cut short or refused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_claude_agent.analysis.busiest import MINUTE_NS, Stretch, Windows
from otel_claude_agent.core.records import INTERRUPTED
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.events import timestamp

SPEND_CAP = "enforced_spend_limit_reached"
"""The API's code for the monthly cap. It comes as a `rate_limit_error`, but waiting does not help."""
BURST_NS = 10 * MINUTE_NS
"""Long enough to hold an incident, and short enough to look up in a log."""

_TOO_MANY_REQUESTS = 429
_EARLY_STOPS = {
    "max_tokens": "max_tokens",
    "length": "max_tokens",
    "model_context_window_exceeded": "model_context_window_exceeded",
    "refusal": "refusal",
    "content_filter": "refusal",
}


@dataclass(slots=True)
class ErrorKind:
    """One type of error: the calls that failed with it in the end, and the attempts that were retried."""

    type: str
    error_code: str | None
    first_step: int
    calls: int = 0
    retries: int = 0
    status_codes: set[int] = field(default_factory=set)
    times_ns: list[int] = field(default_factory=list)

    @property
    def is_spend_cap(self) -> bool:
        return self.error_code == SPEND_CAP

    @property
    def is_rate_limit(self) -> bool:
        is_throttled = _TOO_MANY_REQUESTS in self.status_codes or self.type == "rate_limit_error"
        return is_throttled and not self.is_spend_cap

    def burst(self) -> Stretch:
        """The ten minutes that had most of these errors."""
        return Windows(sorted(self.times_ns), BURST_NS).busiest()

    def as_json(self) -> dict[str, object]:
        burst = self.burst()
        return {
            "type": self.type,
            "calls": self.calls,
            "retries": self.retries,
            "errorCode": self.error_code,
            "statusCodes": sorted(self.status_codes),
            "firstStep": self.first_step,
            "burst": {
                "errors": burst.total,
                "from": timestamp(burst.first_ns),
                "to": timestamp(burst.last_ns),
            },
        }


class EarlyStop(NamedTuple):
    """The calls that succeeded, but whose reply was cut short or refused for one reason."""

    reason: str
    calls: int
    first_step: int

    def as_json(self) -> dict[str, object]:
        return {"reason": self.reason, "calls": self.calls, "firstStep": self.first_step}


class PaidFailures(NamedTuple):
    """The calls that were billed, but failed or were abandoned before their answer was complete."""

    calls: int
    cost_usd: float
    is_incomplete: bool
    """Whether they were billed for more than their spans tell of."""
    first_step: int

    @classmethod
    def of(cls, calls: Iterable[CallRow]) -> PaidFailures | None:
        ended_early = (call for call in calls if call.error or call.stop_reason == INTERRUPTED)
        paid = [call for call in ended_early if call.tokens_in or call.cost_usd or call.is_partial]
        if not paid:
            return None
        is_incomplete = any(call.is_partial or not call.is_priced for call in paid)
        return cls(len(paid), sum(call.cost_usd for call in paid), is_incomplete, paid[0].step or 0)

    def to_json(self) -> dict[str, object]:
        return {
            "calls": self.calls,
            "costUsd": self.cost_usd,
            "incomplete": self.is_incomplete,
            "firstStep": self.first_step,
        }


def errors_of(calls: Iterable[CallRow]) -> list[ErrorKind]:
    """Those that made most calls fail come first, and then those that were retried most."""
    kinds: dict[tuple[str, str | None], ErrorKind] = {}

    def note(call: CallRow, error: str, code: str | None, status: int | None, time_ns: int) -> ErrorKind:
        kind = kinds.setdefault((error, code), ErrorKind(error, code, call.step or 0))
        kind.times_ns.append(time_ns)
        if status:
            kind.status_codes.add(status)
        return kind

    for call in calls:
        for retry in call.retries:
            time_ns = retry.time_ns or call.start_ns
            note(call, retry.type, retry.error_code, retry.status_code, time_ns).retries += 1
        if call.error:
            note(call, call.error, call.error_code, call.status_code, call.end_ns).calls += 1
    return sorted(kinds.values(), key=lambda kind: (-kind.calls, -kind.retries))


def early_stops(calls: Iterable[CallRow]) -> list[EarlyStop]:
    """The commonest first."""
    by_reason: dict[str, list[CallRow]] = defaultdict(list)
    for call in calls:
        if call.stop_reason in _EARLY_STOPS:
            by_reason[_EARLY_STOPS[call.stop_reason]].append(call)
    stops = [EarlyStop(reason, len(rows), rows[0].step or 0) for reason, rows in by_reason.items()]
    return sorted(stops, key=lambda stop: -stop.calls)
