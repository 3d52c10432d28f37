"""Which calls the search for fixes and what-ifs could judge. Only of those may a report say "nothing"."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from otel_claude_agent.cache.describer import SHORTEST_PROMPT_TOKENS
from otel_claude_agent.runs.calls import CallRow


class Obstacle(StrEnum):
    """Why a call could not be judged."""

    NO_USAGE = "no_usage"
    UNPRICED = "unpriced"
    TRANSCRIPT = "transcript"
    NO_FINGERPRINTS = "no_fingerprints"
    NO_REQUEST_FINGERPRINT = "no_request_fingerprint"


class Coverage(NamedTuple):
    """How much of a run was judged."""

    judged_calls: int
    unjudged_calls: dict[Obstacle, int]
    """The commonest obstacle first."""
    has_gaps: bool
    """Whether calls are missing from the run altogether."""

    @classmethod
    def of(cls, calls: Iterable[CallRow], *, has_gaps: bool) -> Coverage:
        counts = Counter(_obstacle_of(call) for call in calls if _may_have_cost(call))
        unjudged = {obstacle: count for obstacle, count in counts.most_common() if obstacle}
        return cls(counts[None], unjudged, has_gaps)

    @property
    def is_complete(self) -> bool:
        return bool(self.judged_calls) and not (self.unjudged_calls or self.has_gaps)

    def as_json(self) -> dict[str, object]:
        return {
            "complete": self.is_complete,
            "judgedCalls": self.judged_calls,
            "unjudgedCalls": {obstacle.value: count for obstacle, count in self.unjudged_calls.items()},
        }


def _may_have_cost(call: CallRow) -> bool:
    """Not a call that was turned down or was free, nor the output that an agent's totals add."""
    if call.cost_usd:
        return not (call.usage_source and call.is_remainder)
    return not (call.is_priced or call.was_turned_down)


def _obstacle_of(call: CallRow) -> Obstacle | None:
    if not call.has_usage:
        return Obstacle.NO_USAGE
    if not (call.is_priced and call.rates.input):
        return Obstacle.UNPRICED
    if call.sized_prompt and not call.has_prompt:
        return Obstacle.TRANSCRIPT
    if call.by_agent:
        return None
    if call.request_fingerprint is None:
        return Obstacle.NO_REQUEST_FINGERPRINT if call.has_prompt else Obstacle.NO_FINGERPRINTS
    # No model caches a short prompt, so that needs no fingerprints of its blocks.
    is_described = call.has_prompt or call.tokens_in < SHORTEST_PROMPT_TOKENS
    return None if is_described else Obstacle.NO_FINGERPRINTS
