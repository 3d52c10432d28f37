"""What to change in the app, in order, and what the bill would be after each change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import combinations
from typing import Any, NamedTuple

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.fix_search import WORTH_A_CHANGE, FixSearch
from otel_claude_agent.analysis.lifetimes import ONE_HOUR
from otel_claude_agent.analysis.rewrites import Rewrite
from otel_claude_agent.analysis.sampling import sample_of
from otel_claude_agent.analysis.simulated_calls import Plan
from otel_claude_agent.cache.breakpoint_positions import BreakpointPosition, Rule
from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import MESSAGES
from otel_claude_agent.cache.rules import FIXES, WORTH_A_FIX
from otel_claude_agent.core.verdicts import Cause
from otel_claude_agent.runs.calls import CallRow

WORTH_A_LOOK = 0.005
"""The least share of the whole bill that a group of calls has to cost."""
WORTH_A_ROW = 0.001
"""The least share of the whole bill that a fix has to save."""
_NEXT_TO_NOTHING = 0.1
"""A change that alone saves under this share of what it saves with the others is given with one of them."""
_LONG_BYTES = 2000
"""An opening of this length could be cached, so lines of the app that share one affect each other."""
_LENGTHEN = "Calls come more than 5 minutes apart: use a 1-hour lifetime, with "
_SHORTEN = "The 1-hour lifetime costs more than it saves: "
_AGENT_SETTING = "ENABLE_PROMPT_CACHING_1H"
_LIFETIME_CAUSES = frozenset((Cause.EXPIRED, Cause.LIFETIME_TOO_LONG))


@dataclass(slots=True)
class Fix:
    """One change to the app, and what it would save."""

    causes: list[Cause]
    advice: str
    sites: list[str]
    """The lines of the app that made the calls, costliest first."""
    saves_usd: float
    """Net, given the fixes before it."""
    bill_after_usd: float = 0.0
    is_extrapolated: bool = False
    """Only a sample of the calls was simulated."""

    @property
    def site(self) -> str | None:
        return self.sites[0] if self.sites else None

    def to_json(self) -> dict[str, Any]:
        return {
            "causes": [cause.value for cause in self.causes],
            "advice": self.advice,
            "site": self.site,
            "sites": self.sites,
            "savesUsd": self.saves_usd,
            "billAfterUsd": self.bill_after_usd,
            "extrapolated": self.is_extrapolated,
        }


def find_fixes(bill: Bill) -> list[Fix]:
    """In the order in which to apply them. Empty for a healthy run."""
    groups = [group for group in _groups(bill) if _cost(group) > bill.cost_usd * WORTH_A_LOOK]
    samples = [sample_of(group, _cost(group) / bill.cost_usd) for group in groups]
    searches = list(map(FixSearch, samples, groups))
    _protect_shared_breakpoints(searches)
    lists = [
        _fixes_of(*each, bill.cost_usd * WORTH_A_ROW) for each in zip(searches, samples, groups, strict=True)
    ]
    if any(call.sized_prompt and not call.has_prompt for call in bill.calls):
        # The simulator sees only some of the transcripts' calls, and the pauses tell of all.
        lists = [
            [fix for fix in each if fix.sites or not _LIFETIME_CAUSES.issuperset(fix.causes)]
            for each in lists
        ]
        lists.append(_cheaper_lifetime(bill))
    fixes = list(merge(*lists, _moves_between_accounts(bill), key=lambda fix: -fix.saves_usd))
    remaining = bill.cost_usd
    for fix in fixes:
        remaining = fix.bill_after_usd = max(remaining - fix.saves_usd, 0.0)
    return fixes


def _cost(calls: Iterable[CallRow]) -> float:
    return sum(call.cost_usd for call in calls)


def _sites(calls: Iterable[CallRow]) -> list[str]:
    costs: dict[str, float] = defaultdict(float)
    for call in calls:
        if call.site:
            costs[call.site] += call.cost_usd
    return sorted(costs, key=lambda site: -costs[site])


def _groups(bill: Bill) -> list[list[CallRow]]:
    """Calls that one change to the app would change.

    Those are the calls of one line, and of the lines that share its conversations, or that send the same long
    opening with their breakpoints in the same sections.
    """
    leaders: dict[Hashable, Hashable] = {}

    def leader(line: Hashable) -> Hashable:
        while (above := leaders.setdefault(line, line)) != line:
            line = above
        return line

    calls: list[tuple[CallRow, Hashable]] = []
    first_senders: dict[Hashable, Hashable] = {}
    joins: set[tuple[Hashable, Hashable]] = set()
    for call in bill.calls:
        if not (call.has_prompt and call.rates.input and call.cost_usd):
            continue
        line: Hashable = call.site, call.by_agent
        calls.append((call, line))
        if call.previous is not None:
            joins.add((line, (call.previous.site, call.by_agent)))
        elif call.sent is not None:
            joins.update((line, first_senders.setdefault(key, line)) for key in _long_openings(call.sent))
    for one, other in joins:
        leaders[leader(one)] = leader(other)
    lines = {line: leader(line) for line in {line for _, line in calls}}
    groups = defaultdict(list)
    for call, line in calls:
        groups[lines[line]].append(call)
    return list(groups.values())


def _long_openings(sent: PromptCall) -> Iterator[Hashable]:
    """A key for its tools, its system prompt and its first message, if they are long."""
    prompt = sent.prompt
    marked = tuple([breakpoint.section for breakpoint in prompt.breakpoints])
    for opening in (prompt.tools, prompt.system, prompt.messages.first(1)):
        if opening.size_bytes >= _LONG_BYTES:
            text = opening.block.family if opening.block.shared_bytes else opening.id
            yield sent.cache, sent.by_agent, marked, text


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


def _moves_between_accounts(bill: Bill) -> list[Fix]:
    """Fingerprints under two credentials cannot be compared, so this rests on each span's own verdict."""
    moves = [call for call in bill.calls if call.cause == Cause.ACCOUNT_CHANGED and call.previous is None]
    lost = sum(call.lost_usd for call in moves)
    if lost <= bill.cost_usd * WORTH_A_FIX:
        return []
    return [Fix([Cause.ACCOUNT_CHANGED], FIXES[Cause.ACCOUNT_CHANGED], _sites(moves), lost)]


def _cheaper_lifetime(bill: Bill) -> list[Fix]:
    costs = bill.lifetimes
    if costs is None or costs.saves_usd <= costs.billed_usd * WORTH_A_FIX:
        return []
    if costs.cheaper == ONE_HOUR:
        return [Fix([Cause.EXPIRED], f"{_LENGTHEN}{_AGENT_SETTING}=1.", [], costs.saves_usd)]
    return [Fix([Cause.LIFETIME_TOO_LONG], f"{_SHORTEN}unset {_AGENT_SETTING}.", [], costs.saves_usd)]


class _Change(NamedTuple):
    """One mistake, and what fixes it."""

    cause: Cause
    advice: str
    rewrites: frozenset[Rewrite] = frozenset()
    plan: Plan = Plan()


def _fixes_of(search: FixSearch, sample: list[CallRow], group: list[CallRow], least_usd: float) -> list[Fix]:
    if not search.calls:
        return []
    rewrites, plan = search.cheapest()
    changes = [
        _Change(each.cause, each.advice, frozenset([each])) for each in search.rewrites if each in rewrites
    ]
    by_agent = search.calls[0].sent.by_agent
    changes += (*_placement_changes(plan, by_agent), *_lifetime_changes(plan, by_agent))
    scale, sites = _cost(group) / _cost(sample), _sites(group)
    least = max(WORTH_A_CHANGE * search.cost(rewrites, plan), least_usd / scale)
    steps = list(_in_order(search, changes, least))
    if sum(saving for _, saving in steps) < _cost(sample) * WORTH_A_FIX:
        return []
    return [
        Fix(
            list(dict.fromkeys(change.cause for change in together)),
            " ".join(change.advice for change in together),
            sites,
            saving * scale,
            is_extrapolated=len(sample) < len(group),
        )
        for together, saving in steps
    ]


def _in_order(
    search: FixSearch, changes: list[_Change], least: float
) -> Iterator[tuple[Sequence[_Change], float]]:
    """The greatest saving first, down to `least`. Changes that save nothing apart come together."""
    made: list[_Change] = []
    while changes:
        savings = _next_steps(search, made, changes, least)
        best = max(savings, key=savings.__getitem__)
        if savings[best] < least:
            return
        yield best, savings[best]
        made += best
        changes = [each for each in changes if each not in best]


def _next_steps(
    search: FixSearch, made: list[_Change], left: list[_Change], least: float
) -> dict[tuple[_Change, ...], float]:
    """What each change would save next, and the smallest sets of those that are useless alone."""

    def saving(changes: Iterable[_Change]) -> float:
        return _cost_after(search, made) - _cost_after(search, [*made, *changes])

    savings: dict[tuple[_Change, ...], float] = {(each,): saving([each]) for each in left}
    as_the_last = {each: saving(left) - saving(other for other in left if other != each) for each in left}
    enough = {each: max(least, as_the_last[each] * _NEXT_TO_NOTHING) for each in left}
    useless = [each for each in left if savings[each,] < enough[each]]
    for count in range(2, len(useless) + 1):
        together = {each: saving(each) for each in combinations(useless, count)}
        savings |= together
        if max(together.values()) >= max(enough[each] for each in useless):
            break
    return savings


def _cost_after(search: FixSearch, changes: Sequence[_Change]) -> float:
    rewrites, plan = frozenset[Rewrite](), Plan()
    for change in changes:
        rewrites, plan = rewrites | change.rewrites, plan.joined_with(change.plan)
    return search.cost(rewrites, plan)


def _placement_changes(plan: Plan, by_agent: bool) -> Iterator[_Change]:
    """The advice for the breakpoints that a plan adds or removes."""
    added, removed = _listed(plan.added), _listed(plan.removed)
    placement = Plan(plan.added, plan.removed)
    if added and by_agent:
        yield _Change(
            Cause.NO_BREAKPOINT, "The agent caches nothing: unset DISABLE_PROMPT_CACHING.", plan=placement
        )
    elif added:
        is_far = all(position.rule is Rule.LAST_REQUEST for position in plan.added)
        advice = (
            f"Move cache_control from {removed} to {added}" if removed else f"Mark {added} with cache_control"
        )
        reason = (
            "the last breakpoint is too far from the entry before"
            if is_far
            else "the text up to there is sent again"
        )
        yield _Change(
            Cause.LOOKBACK_EXCEEDED if is_far else Cause.NO_BREAKPOINT, f"{advice}: {reason}.", plan=placement
        )
    elif removed:
        advice = f"Remove cache_control from {removed}: what it writes is never read, or too seldom to pay."
        yield _Change(Cause.NEVER_READ, advice, plan=placement)


def _lifetime_changes(plan: Plan, by_agent: bool) -> Iterator[_Change]:
    if plan.lengthened:
        last = max(plan.lengthened, key=lambda position: position.section)
        how = f'"ttl": "1h" on {_listed(plan.lengthened)}' + (
            " and any breakpoint before it" * (last.section == MESSAGES)
        )
        yield _Change(
            Cause.EXPIRED,
            f"{_LENGTHEN}{_AGENT_SETTING + '=1' if by_agent else how}.",
            plan=Plan(lengthened=plan.lengthened),
        )
    if plan.shortened:
        how = f"unset {_AGENT_SETTING}" if by_agent else f'drop "ttl": "1h" from {_listed(plan.shortened)}'
        advice = f"{_SHORTEN}{how}."
        yield _Change(Cause.LIFETIME_TOO_LONG, advice, plan=Plan(shortened=plan.shortened))


def _listed(positions: Iterable[BreakpointPosition]) -> str:
    return " and ".join(map(str, sorted(positions)))
