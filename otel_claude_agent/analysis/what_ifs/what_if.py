"""One what-if: a change to the app, what it would save, and what to check before making it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.summary import DOLLAR_DIGITS

WORTH_A_WHAT_IF = 0.05
"""The least share of the bill after the fixes that is worth the risk of other answers."""
MANY_CALLS = 20
"""Fewer calls than this do not show what a line of the app usually does."""


class Kind(StrEnum):
    """The changes that are tried."""

    BATCH = "batch"
    DUPLICATES = "duplicates"
    MODEL = "model"
    THINKING = "thinking"
    TOOL_RESULT = "tool_result"
    UNUSED_TOOLS = "unused_tools"
    IMAGES = "images"


class Saving(NamedTuple):
    """What a change saves, and where."""

    usd: float
    calls: int
    """How many calls it changes."""
    examples: Sequence[CallRow]
    """Those calls, or the sample of them that was simulated."""
    is_extrapolated: bool


@dataclass(slots=True)
class WhatIf:
    """A change that is priced alone, on the bill after the fixes. The savings of several do not add up."""

    kind: Kind
    advice: str
    code: str
    """A line to paste, as the Anthropic SDK or the Agent SDK spells it."""
    check: str
    """What to make sure of first."""
    saving: Saving
    savings_by_model: Mapping[str, float] = field(default_factory=dict)
    """For the kind `model`, the dollars saved on each cheaper model."""
    bill_after_usd: float = 0.0

    @property
    def saves_usd(self) -> float:
        return self.saving.usd

    @property
    def calls(self) -> int:
        return self.saving.calls

    @property
    def is_extrapolated(self) -> bool:
        return self.saving.is_extrapolated

    @property
    def sites(self) -> list[str]:
        """The lines of the app that made the calls, costliest first."""
        costs: dict[str, float] = defaultdict(float)
        for call in self.saving.examples:
            if call.site:
                costs[call.site] += call.cost_usd
        return sorted(costs, key=lambda site: -costs[site])

    @property
    def site(self) -> str | None:
        return next(iter(self.sites), None)

    @property
    def first_step(self) -> int | None:
        return min((call.step for call in self.saving.examples if call.step), default=None)

    def to_json(self) -> dict[str, object]:
        return {
            "kind": self.kind.value,
            "advice": self.advice,
            "code": self.code,
            "site": self.site,
            "sites": self.sites,
            "firstStep": self.first_step,
            "calls": self.calls,
            "savesUsd": self.saves_usd,
            "savesUsdByModel": {
                model: round(usd, DOLLAR_DIGITS) for model, usd in self.savings_by_model.items()
            },
            "billAfterUsd": self.bill_after_usd,
            "extrapolated": self.is_extrapolated,
            "check": self.check,
        }
