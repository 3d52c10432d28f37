"""What to change in the app, in order, and what the bill would be after each change."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import combinations
from typing import Any, NamedTuple

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.fix_search import WORTH_A_CHANGE, FixSearch, Plan
from otel_claude_agent.analysis.lifetimes import ONE_HOUR
from otel_claude_agent.analysis.rebuilding import STRETCHES
from otel_claude_agent.analysis.rewrites import Rewrite
from otel_claude_agent.cache.places import LAST_REQUEST, BreakpointPosition
from otel_claude_agent.cache.prompt import MESSAGES
from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.runs.calls import CallRow

SIMULATED_CALLS = 2000
"""Of a longer run about this many calls are simulated, and the savings are scaled up."""

_FEWEST_SIMULATED_CALLS = 100
_WORTH_A_LOOK = 0.005
"""The least share of the whole bill that a group of calls has to cost."""
_WORTH_A_LIST = 0.03
"""The least share of a group's cost that its fixes together have to save."""
_WORTH_A_ROW = 0.001
"""The least share of the whole bill that a fix has to save."""
_NEXT_TO_NOTHING = 0.1
"""A change that alone saves under this share of what it saves with the others is given with one of them."""
_LONG_BYTES = 2000
_LENGTHEN = "Calls come more than 5 minutes apart: use a 1-hour lifetime, with "
_SHORTEN = "The 1-hour lifetime costs more than it saves: "
_AGENT_SETTING = "ENABLE_PROMPT_CACHING_1H"
_LIFETIME_CAUSES = frozenset(("expired", "lifetime_too_long"))


@dataclass(slots=True)
class Fix:
    causes: list[str]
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
            "causes": self.causes,
            "advice": self.advice,
            "site": self.site,
            "sites": self.sites,
            "savesUsd": self.saves_usd,
            "billAfterUsd": self.bill_after_usd,
            "extrapolated": self.is_extrapolated,
        }


def find_fixes(bill: Bill) -> list[Fix]:
    """In the order in which to apply them. Empty for a healthy run."""
    groups = [group for group in _groups(bill) if _cost(group) > bill.cost_usd * _WORTH_A_LOOK]
    samples = [_sample(group, _cost(group) / bill.cost_usd) for group in groups]
    trials = list(map(FixSearch, samples, groups))
    _protect_shared_breakpoints(trials)
    lists = [
        _fixes_of(*each, bill.cost_usd * _WORTH_A_ROW) for each in zip(trials, samples, groups, strict=True)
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
            continue
        if (sent := call.sent) is None:
            continue
        prompt = sent.prompt
        marked = tuple([breakpoint.section for breakpoint in prompt.breakpoints])
        for opening in (prompt.tools, prompt.system, prompt.messages.first(1)):
            if opening.size_bytes >= _LONG_BYTES:
                key = (
                    sent.cache,
                    sent.by_agent,
                    marked,
                    opening.block.family if opening.block.shared_bytes else opening.id,
                )
                joins.add((line, first_senders.setdefault(key, line)))
    for one, other in joins:
        leaders[leader(one)] = leader(other)
    lines = {line: leader(line) for line in {line for _, line in calls}}
    groups = defaultdict(list)
    for call, line in calls:
        groups[lines[line]].append(call)
    return list(groups.values())


def _sample(calls: list[CallRow], share_of_bill: float) -> list[CallRow]:
    """Whole conversations that began in a few stretches of time, so that they still share the cache."""
    size = max(round(SIMULATED_CALLS * share_of_bill), _FEWEST_SIMULATED_CALLS) // STRETCHES
    calls = [call for call in calls if call.sent]
    if len(calls) <= size * STRETCHES:
        return calls
    conversations: dict[CallRow, list[CallRow]] = defaultdict(list)
    for call in calls:
        conversations[call.first_of_conversation].append(call)
    chosen, passed, taken = [], 0, Counter[int]()
    for conversation in conversations.values():
        stretch = passed * STRETCHES // len(calls)
        passed += len(conversation)
        if taken[stretch] < size:
            chosen += conversation[: size * STRETCHES]
            taken[stretch] += len(conversation)
    return sorted(chosen, key=lambda call: call.start_ns)


def _protect_shared_breakpoints(trials: Sequence[FixSearch]) -> None:
    """What one group writes and never reads, another may read, as after a call that warms the cache."""
    marked: dict[Hashable, dict[FixSearch, BreakpointPosition]] = defaultdict(dict)
    for group in trials if len(trials) > 1 else ():
        for draft in group.drafts:
            for place in draft.places:
                if prefix := place.find(draft.prompt):
                    marked[draft.sent.cache, draft.prompt.text_key(place.section) + prefix.id][group] = place
    for users in marked.values():
        for group, place in users.items() if len(users) > 1 else ():
            group.needed_places.add(place)


def _moves_between_accounts(bill: Bill) -> list[Fix]:
    """Fingerprints under two credentials cannot be compared, so this rests on each span's own verdict."""
    moves = [call for call in bill.calls if call.cause == "account_changed" and call.previous is None]
    lost = sum(call.lost_usd for call in moves)
    if lost <= bill.cost_usd * _WORTH_A_LIST:
        return []
    return [Fix(["account_changed"], FIXES["account_changed"], _sites(moves), lost)]


def _cheaper_lifetime(bill: Bill) -> list[Fix]:
    costs = bill.lifetimes
    if costs is None or costs.saves_usd <= costs.billed_usd * _WORTH_A_LIST:
        return []
    if costs.cheaper == ONE_HOUR:
        return [Fix(["expired"], f"{_LENGTHEN}{_AGENT_SETTING}=1.", [], costs.saves_usd)]
    return [Fix(["lifetime_too_long"], f"{_SHORTEN}unset {_AGENT_SETTING}.", [], costs.saves_usd)]


class _Change(NamedTuple):
    """One mistake, and what mends it."""

    cause: str
    advice: str
    rewrites: frozenset[Rewrite] = frozenset()
    plan: Plan = Plan()


def _fixes_of(trials: FixSearch, sample: list[CallRow], group: list[CallRow], least_usd: float) -> list[Fix]:
    if not trials.drafts:
        return []
    rewrites, plan = trials.cheapest()
    changes = [
        _Change(each.cause, each.advice, frozenset([each])) for each in trials.rewrites if each in rewrites
    ]
    changes += _breakpoint_changes(plan, trials.drafts[0].sent.by_agent)
    scale, sites = _cost(group) / _cost(sample), _sites(group)
    least = max(WORTH_A_CHANGE * trials.cost(rewrites, plan), least_usd / scale)
    steps = list(_in_order(trials, changes, least))
    if sum(saving for _, saving in steps) < _cost(sample) * _WORTH_A_LIST:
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
    trials: FixSearch, changes: list[_Change], least: float
) -> Iterator[tuple[Sequence[_Change], float]]:
    """The greatest saving first. Changes that save nothing apart come together."""
    made: list[_Change] = []

    def cost(changes: Sequence[_Change]) -> float:
        plan = Plan(
            *(
                frozenset[BreakpointPosition]().union(*places)
                for places in zip(Plan(), *(each.plan for each in changes), strict=True)
            )
        )
        return trials.cost(frozenset[Rewrite]().union(*(each.rewrites for each in changes)), plan)

    while changes:
        now = cost(made)
        savings: dict[tuple[_Change, ...], float] = {(each,): now - cost([*made, each]) for each in changes}
        whole = cost([*made, *changes])
        worth = {
            each: cost([*made, *(other for other in changes if other != each)]) - whole for each in changes
        }
        useless = [each for each in changes if savings[each,] < max(least, worth[each] * _NEXT_TO_NOTHING)]
        for count in range(2, len(useless) + 1):
            savings |= {each: now - cost([*made, *each]) for each in combinations(useless, count)}
            enough = max(least, max(worth[each] for each in useless) * _NEXT_TO_NOTHING)
            if any(saving >= enough for each, saving in savings.items() if len(each) == count):
                break
        best = max(savings, key=savings.__getitem__)
        if savings[best] < least:
            return
        yield best, savings[best]
        made += best
        changes = [each for each in changes if each not in best]


def _breakpoint_changes(plan: Plan, by_agent: bool) -> Iterator[_Change]:
    added, removed = _listed(plan.added), _listed(plan.removed)
    placement = Plan(plan.added, plan.removed)
    if added and by_agent:
        yield _Change(
            "no_breakpoint", "The agent caches nothing: unset DISABLE_PROMPT_CACHING.", plan=placement
        )
    elif added:
        is_far = all(place.rule == LAST_REQUEST for place in plan.added)
        advice = (
            f"Move cache_control from {removed} to {added}" if removed else f"Mark {added} with cache_control"
        )
        reason = (
            "the last marker is too far from the entry before"
            if is_far
            else "the text up to there is sent again"
        )
        yield _Change(
            "lookback_exceeded" if is_far else "no_breakpoint", f"{advice}: {reason}.", plan=placement
        )
    elif removed:
        advice = f"Remove cache_control from {removed}: what it writes is never read, or too seldom to pay."
        yield _Change("never_read", advice, plan=placement)
    if plan.lengthened:
        last = max(plan.lengthened, key=lambda place: place.section)
        how = f'"ttl": "1h" on {_listed(plan.lengthened)}' + (
            " and any marker before it" * (last.section == MESSAGES)
        )
        yield _Change(
            "expired",
            f"{_LENGTHEN}{_AGENT_SETTING + '=1' if by_agent else how}.",
            plan=Plan(lengthened=plan.lengthened),
        )
    if plan.shortened:
        how = f"unset {_AGENT_SETTING}" if by_agent else f'drop "ttl": "1h" from {_listed(plan.shortened)}'
        advice = f"{_SHORTEN}{how}."
        yield _Change("lifetime_too_long", advice, plan=Plan(shortened=plan.shortened))


def _listed(places: Iterable[BreakpointPosition]) -> str:
    return " and ".join(map(str, sorted(places)))
