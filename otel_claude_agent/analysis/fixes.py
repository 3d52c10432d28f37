"""What to change in the app, in order, and what the bill would be after each change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import merge
from itertools import combinations
from typing import NamedTuple

from otel_claude_agent.analysis.advice import Change, changes_for, combined, lifetime_of_an_agent
from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.call_groups import CallGroup, Line, cost_of, groups_of
from otel_claude_agent.analysis.faulty_lines import LineNames, lines_to_change
from otel_claude_agent.analysis.fix_search import WORTH_A_CHANGE, FixSearch
from otel_claude_agent.analysis.lifetimes import ONE_HOUR
from otel_claude_agent.analysis.simulated_calls import Plan, SimulatedCall
from otel_claude_agent.cache.breakpoint_positions import BreakpointPosition
from otel_claude_agent.cache.rules import FIXES, PAUSES_THAT_MAKE_A_HABIT, WORTH_A_FIX
from otel_claude_agent.core.verdicts import Cause
from otel_claude_agent.core.wording import counted

WORTH_A_ROW = 0.001
"""The least share of the whole bill that a fix has to save."""
FEW_CALLS = 10
"""A fix that rests on fewer calls than this says so: the next run may well be different."""
_NEXT_TO_NOTHING = 0.1
"""A change that alone saves under this share of what it saves with the others is given with one of them."""
_CLOSE_ENOUGH = 0.5
"""A switch is far less work than a change to the prompt, so it goes first if it saves this share as much."""
_LIFETIME_CAUSES = frozenset((Cause.EXPIRED, Cause.LIFETIME_TOO_LONG))


class FixedGroup(NamedTuple):
    """A group's simulated calls, before and after all the fixes that are offered for it."""

    group: CallGroup
    unfixed: list[SimulatedCall]
    calls: list[SimulatedCall]
    """After the fixes' rewrites. The fixes' breakpoints are in `plan`."""
    plan: Plan


@dataclass(slots=True)
class Fix:
    """What to change in the app at one time, and what that would save."""

    changes: Sequence[Change]
    """More than one where they save nothing apart."""
    saves_usd: float
    """Net, given the fixes before it."""
    calls: int
    """How many calls it makes cheaper."""
    sites: list[str] = field(default_factory=list)
    """The lines of the app that have the fault, costliest first."""
    callers: list[str] = field(default_factory=list)
    """Where such a line is a wrapper, and only some of its callers have the fault: those."""
    framework: str | None = None
    """The one that those lines call."""
    first_step: int | None = None
    """The number of the first call that they made."""
    bill_after_usd: float = 0.0
    is_extrapolated: bool = False
    """Only a sample of the calls was simulated."""

    @property
    def causes(self) -> list[Cause]:
        return list(dict.fromkeys(change.cause for change in self.changes))

    @property
    def title(self) -> str:
        first, *others = dict.fromkeys(change.title for change in self.changes)
        others = [title[0].lower() + title[1:] for title in others]
        return ", ".join((first, *others[:-1])) + (f", and {others[-1]}" if others else "")

    @property
    def advice(self) -> str:
        """All of it in words."""
        return " ".join(change.advice for change in self.changes)

    @property
    def instructions(self) -> str:
        """The part of the advice that the code does not show. Empty if the code shows it all."""
        return " ".join(change.advice for change in self.changes if not change.is_shown_by_code)

    @property
    def code(self) -> str | None:
        """Lines to paste, in which `...` stands for what the app has there already."""
        with_code = [change for change in self.changes if change.code]
        if any(change.plan.lengthened for change in with_code):
            # The switch for an hour takes the place of that for 5 minutes.
            with_code = [each for each in with_code if each.plan.lengthened or not each.is_shown_by_code]
        return "\n".join(change.code for change in with_code if change.code) or None

    @property
    def site(self) -> str | None:
        return self.sites[0] if self.sites else None

    @property
    def evidence(self) -> str | None:
        """Says so if it rests on few calls."""
        return f"rests on only {counted(self.calls, 'call')}" if self.calls < FEW_CALLS else None

    def to_json(self) -> dict[str, object]:
        return {
            "causes": [cause.value for cause in self.causes],
            "title": self.title,
            "advice": self.advice,
            "code": self.code,
            "framework": self.framework,
            "site": self.site,
            "sites": self.sites,
            "callers": self.callers,
            "firstStep": self.first_step,
            "calls": self.calls,
            "savesUsd": self.saves_usd,
            "billAfterUsd": self.bill_after_usd,
            "extrapolated": self.is_extrapolated,
        }


class FixesFound(NamedTuple):
    """A run's fixes, and the simulated calls that they rest on."""

    fixes: list[Fix]
    """In the order in which to apply them. Empty for a healthy run."""
    groups: list[FixedGroup]
    """Every group that was simulated, also those that need no fix."""


def search_fixes(bill: Bill) -> FixesFound:
    searches = {FixSearch(group.sample, group.calls): group for group in groups_of(bill)}
    _protect_shared_breakpoints(list(searches))
    names, least_usd = LineNames(bill.calls), bill.cost_usd * WORTH_A_ROW
    lists, groups = [], []
    for search, group in searches.items():
        if search.calls:
            lists.append(_fixes_of(search, group, names, least_usd))
            rewrites, plan = combined(change for fix in lists[-1] for change in fix.changes)
            groups.append(FixedGroup(group, search.calls, search.calls_after(rewrites), plan))
    if any(call.sized_prompt and not call.has_prompt for call in bill.calls):
        # The simulator sees only some of the transcripts' calls, and the pauses tell of all.
        lists = [
            [fix for fix in each if fix.sites or not _LIFETIME_CAUSES.issuperset(fix.causes)]
            for each in lists
        ]
        lists.append(_cheaper_lifetime(bill))
    fixes = list(merge(*lists, _moves_between_accounts(bill, names), key=lambda fix: -fix.saves_usd))
    remaining = bill.cost_usd
    for fix in fixes:
        remaining = fix.bill_after_usd = max(remaining - fix.saves_usd, 0.0)
    return FixesFound(fixes, groups)


def _protect_shared_breakpoints(searches: Sequence[FixSearch]) -> None:
    """What one group writes and never reads, another may read, as after a call that warms the cache."""
    if len(searches) < 2:
        return
    marked: dict[Hashable, dict[FixSearch, BreakpointPosition]] = defaultdict(dict)
    for search in searches:
        for call in search.calls:
            for position in call.positions:
                if prefix := position.find(call.prompt):
                    entry = call.sent.cache, call.prompt.text_key(position.section) + prefix.id
                    marked[entry][search] = position
    for users in marked.values():
        if len(users) > 1:
            for search, position in users.items():
                search.needed_positions.add(position)


def _moves_between_accounts(bill: Bill, names: LineNames) -> list[Fix]:
    """Fingerprints under two credentials cannot be compared, so this rests on each span's own verdict."""
    moves = [call for call in bill.calls if call.cause == Cause.ACCOUNT_CHANGED and call.previous is None]
    lost = sum(call.lost_usd for call in moves)
    if lost <= bill.cost_usd * WORTH_A_FIX:
        return []
    change = Change(Cause.ACCOUNT_CHANGED, "Keep a conversation on one account", FIXES[Cause.ACCOUNT_CHANGED])
    return [Fix([change], lost, len(moves), *names.of(map(Line.of, moves)))]


def _cheaper_lifetime(bill: Bill) -> list[Fix]:
    costs = bill.lifetimes
    if costs is None or costs.saves_usd <= costs.billed_usd * WORTH_A_FIX:
        return []
    if costs.cheaper != ONE_HOUR:
        return [Fix([lifetime_of_an_agent(for_an_hour=False)], costs.saves_usd, costs.calls)]
    if costs.pauses < PAUSES_THAT_MAKE_A_HABIT:
        return []
    return [Fix([lifetime_of_an_agent(for_an_hour=True)], costs.saves_usd, costs.pauses)]


def _fixes_of(search: FixSearch, group: CallGroup, names: LineNames, least_usd: float) -> list[Fix]:
    changes, scale = changes_for(search), group.scale
    least = max(WORTH_A_CHANGE * search.cost(*combined(changes)), least_usd / scale)
    steps = list(_in_order(search, changes, least))
    if sum(saving for _, saving in steps) < cost_of(group.sample) * WORTH_A_FIX:
        return []
    fixes: list[Fix] = []
    made: list[Change] = []
    for together, saving in steps:
        before, after = combined(made), combined([*made, *together])
        calls = round(search.calls_made_cheaper(before, after) * len(group.calls) / len(group.sample))
        place = names.of(lines_to_change(search, before, after))
        fixes.append(Fix(together, saving * scale, calls, *place, is_extrapolated=group.is_sampled))
        made += together
    return fixes


def _in_order(
    search: FixSearch, changes: list[Change], least: float
) -> Iterator[tuple[Sequence[Change], float]]:
    """The best step first, down to a saving of `least`. Changes that save nothing apart come together."""
    made: list[Change] = []
    while changes:
        savings = _next_steps(search, made, changes, least)
        best = _best_step(savings, least)
        if savings[best] < least:
            return
        yield best, savings[best]
        made += best
        changes = [each for each in changes if each not in best]


def _best_step(savings: dict[tuple[Change, ...], float], least: float) -> tuple[Change, ...]:
    """The one that saves most, or a line to paste that comes close."""
    enough = max(least, max(savings.values()) * _CLOSE_ENOUGH)
    easy = [
        step for step in savings if savings[step] >= enough and all(each.is_shown_by_code for each in step)
    ]
    return max(easy or savings, key=savings.__getitem__)


def _next_steps(
    search: FixSearch, made: list[Change], left: list[Change], least: float
) -> dict[tuple[Change, ...], float]:
    """What each change would save next, and the smallest sets of those that are useless alone."""

    def saving(changes: Iterable[Change]) -> float:
        return search.cost(*combined(made)) - search.cost(*combined([*made, *changes]))

    savings: dict[tuple[Change, ...], float] = {(each,): saving([each]) for each in left}
    as_the_last = {each: saving(left) - saving(other for other in left if other != each) for each in left}
    enough = {each: max(least, as_the_last[each] * _NEXT_TO_NOTHING) for each in left}
    useless = [each for each in left if savings[each,] < enough[each]]
    for count in range(2, len(useless) + 1):
        together = {each: saving(each) for each in combinations(useless, count)}
        savings |= together
        if max(together.values()) >= max(enough[each] for each in useless):
            break
    return savings
