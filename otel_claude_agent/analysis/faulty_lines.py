"""Which lines of the app have a fix's fault, and how to name them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_claude_agent.analysis.call_groups import Line
from otel_claude_agent.analysis.fix_search import FixSearch, Rewrites
from otel_claude_agent.analysis.rewrites import find_rewrites
from otel_claude_agent.analysis.simulated_calls import Plan, SimulatedCall
from otel_claude_agent.cache.breakpoint_positions import place_breakpoints
from otel_claude_agent.runs.calls import CallRow


def lines_to_change(
    search: FixSearch, before: tuple[Rewrites, Plan], after: tuple[Rewrites, Plan]
) -> set[Line]:
    """The lines of a group that would send something else after these further rewrites and this plan."""
    (old_rewrites, old_plan), (rewrites, plan) = before, after
    calls_by_line = _by_line(search.calls)
    if len(calls_by_line) == 1:
        return set(calls_by_line)
    lines = {
        line
        for line, calls in _by_line(search.calls_after(rewrites)).items()
        if any(_gets_other_breakpoints(call, old_plan, plan) for call in calls)
    }
    if rewrites != old_rewrites:
        own_mistakes = {
            line: {rewrite.title for rewrite in find_rewrites(calls)} for line, calls in calls_by_line.items()
        }
        for rewrite in rewrites - old_rewrites:
            # If no line has the mistake by itself, it lies in how the lines differ from each other.
            lines.update([line for line, own in own_mistakes.items() if rewrite.title in own] or own_mistakes)
    return lines


def _by_line(calls: Iterable[SimulatedCall]) -> dict[Line, list[SimulatedCall]]:
    by_line = defaultdict(list)
    for call in calls:
        by_line[Line.of(call.billed)].append(call)
    return by_line


def _gets_other_breakpoints(call: SimulatedCall, old: Plan, new: Plan) -> bool:
    before, after = (place_breakpoints(call.prompt, plan.apply_to(call.positions)) for plan in (old, new))
    return before != after


class Place(NamedTuple):
    """Where to apply a fix. `Fix` describes the fields."""

    sites: list[str]
    callers: list[str]
    framework: str | None
    first_step: int | None


class LineNames:
    """Names some of a run's lines so that they are told apart from its other lines."""

    def __init__(self, calls: Sequence[CallRow]) -> None:
        self._calls = calls
        self._costs: dict[Line, float] = defaultdict(float)
        self._first_steps: dict[Line, int | None] = {}

    def of(self, lines: Iterable[Line]) -> Place:
        if not self._costs:
            for call in self._calls:
                line = Line.of(call)
                self._costs[line] += call.cost_usd
                self._first_steps.setdefault(line, call.step)
        faulty = set(lines)
        healthy_callers: dict[str | None, list[tuple[str, ...]]] = defaultdict(list)
        for line in self._costs.keys() - faulty:
            healthy_callers[line.site].append(line.callers)
        ranked = sorted(faulty, key=lambda line: (-self._costs[line], line.site or "", line.callers))
        callers = [_telling_caller(line.callers, healthy_callers[line.site]) for line in ranked]
        frameworks = {line.frameworks[0] if line.frameworks else None for line in faulty}
        return Place(
            _distinct(line.site for line in ranked),
            _distinct(callers),
            frameworks.pop() if len(frameworks) == 1 else None,
            min(filter(None, map(self._first_steps.get, faulty)), default=None),
        )


def _telling_caller(callers: tuple[str, ...], others: list[tuple[str, ...]]) -> str | None:
    """The nearest caller that none of the others has. None if there are no others."""
    if not others:
        return None
    return next((caller for caller in callers if not any(caller in other for other in others)), None)


def _distinct(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))
