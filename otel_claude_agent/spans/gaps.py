"""Gaps: what a run's totals leave out. A run that has one says so, and passes no gate on those totals.

A gap travels and is saved as a span of its own, so a saved run stays OTLP, and Jaeger keeps the gap too.
"""

from __future__ import annotations

from typing import NamedTuple

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.system import system
from otel_claude_agent.spans import names

COST, TOKENS, DURATION = "cost", "tokens", "duration"
EVERY_MEASURE = (COST, TOKENS, DURATION)

_VERSION = 1
_SPAN_NAME = "incomplete run"
_VERSION_ATTRIBUTE = "claude_agent.gap.version"
_WHAT_ATTRIBUTE = "claude_agent.gap.what"
_MEASURES_ATTRIBUTE = "claude_agent.gap.measures"


class Gap(NamedTuple):
    """One reason why a run cannot be judged."""

    what: str
    """It ends the sentence "The totals leave out ...", as "3 lost spans" does. It holds no content."""
    measures: tuple[str, ...] = EVERY_MEASURE
    """The totals that cannot be trusted because of it."""

    def as_step(self, run_id: str) -> Step:
        now = time_ns()
        attributes = {
            _VERSION_ATTRIBUTE: _VERSION,
            _WHAT_ATTRIBUTE: self.what,
            _MEASURES_ATTRIBUTE: ",".join(self.measures),
            names.RUN_ID: run_id,
        }
        trace_id, span_id = system.urandom(16).hex(), system.urandom(8).hex()
        return Step(_SPAN_NAME, trace_id, span_id, None, now, now, attributes, scope=names.SCOPE)


LOST_SPANS = Gap("spans that were lost before they could be saved")
RUN_WITH_NO_CALL = Gap("a later run, in which no call was seen")
"""It keeps `--last` from taking the run before for the newest, and counts under no other choice."""


def gap_of(step: Step) -> Gap | None:
    """The gap that a step records, if it records one. One of a later version counts against every total."""
    attributes = step.attributes
    if _VERSION_ATTRIBUTE not in attributes:
        return None
    what = str(attributes.get(_WHAT_ATTRIBUTE) or "something that a later release recorded")
    listed = tuple(str(attributes.get(_MEASURES_ATTRIBUTE)).split(","))
    is_understood = attributes[_VERSION_ATTRIBUTE] == _VERSION and set(listed) <= set(EVERY_MEASURE)
    return Gap(what, listed if is_understood else EVERY_MEASURE)
