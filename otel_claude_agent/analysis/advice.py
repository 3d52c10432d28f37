"""Puts the cheapest way to send a group of calls in the app's own terms: a switch, or a rule in words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_claude_agent.analysis.fix_search import WORTH_A_CHANGE, FixSearch, Rewrites
from otel_claude_agent.analysis.simulated_calls import Plan
from otel_claude_agent.analysis.switches import (
    HISTORY,
    ITS_OWN_CHOICE,
    Client,
    Marks,
    client_of,
    writes_its_own_blocks,
)
from otel_claude_agent.cache.breakpoint_positions import BreakpointPosition, Rule
from otel_claude_agent.cache.prompt import MESSAGES, SYSTEM, TOOLS
from otel_claude_agent.cache.rules import MAX_BREAKPOINTS
from otel_claude_agent.core.verdicts import Cause

SWITCH_SHARE = 0.9
"""A switch is far easier than placing breakpoints, so it is advised if it gets this share of their saving."""

_LENGTHEN = "Use the 1-hour lifetime"
_WHY_LENGTHEN = "Calls come more than 5 minutes apart: use a 1-hour lifetime"
_SHORTEN = "Use the 5-minute lifetime"
_WHY_SHORTEN = "The 1-hour lifetime costs more than it saves"
_AGENT_SETTING = "ENABLE_PROMPT_CACHING_1H"


class Change(NamedTuple):
    """One mistake, and what fixes it."""

    cause: Cause
    title: str
    advice: str
    code: str | None = None
    is_shown_by_code: bool = False
    """Whether the code is the whole of the change, so that the advice only gives the reason."""
    rewrites: Rewrites = frozenset()
    plan: Plan = Plan()


def combined(changes: Iterable[Change]) -> tuple[Rewrites, Plan]:
    rewrites: Rewrites = frozenset()
    plan = Plan()
    for change in changes:
        rewrites, plan = rewrites | change.rewrites, plan.joined_with(change.plan)
    return rewrites, plan


def changes_for(search: FixSearch) -> list[Change]:
    """The changes that make a group of calls cheapest. Each is priced as a user would apply it."""
    rewrites, plan = search.cheapest()
    changes = [
        Change(each.cause, each.title, each.advice, rewrites=frozenset([each]))
        for each in search.rewrites
        if each in rewrites
    ]
    if search.calls[0].sent.by_agent:
        return [*changes, *_changes_to_an_agent(plan)]
    client = _only_client(search)
    marks = None
    if client and plan.added and not plan.removed:
        marks, plan = _best_switch(search, client, rewrites, plan)
    if client and marks is not None:
        changes.append(_switch_on(client, marks, plan))
    by_hand = frozenset() if marks == ITS_OWN_CHOICE else plan.added - (marks or frozenset())
    changes += _placement(client, by_hand, plan.removed)
    if plan.lengthened:
        changes.append(_lengthen(search, client, marks, plan.lengthened))
    if plan.shortened:
        advice = f'{_WHY_SHORTEN}: drop "ttl": "1h" from {_as_sent(plan.shortened)}.'
        changes.append(Change(Cause.LIFETIME_TOO_LONG, _SHORTEN, advice, plan=Plan(shortened=plan.shortened)))
    return changes


def _only_client(search: FixSearch) -> Client | None:
    """None if the calls are made in several ways, since no one line would do for all."""
    kinds = {(call.billed.frameworks, call.billed.request_format): call.billed for call in search.calls}
    first, *others = map(client_of, kinds.values())
    return first if all(other is first for other in others) else None


# Switches


def _best_switch(
    search: FixSearch, client: Client, rewrites: Rewrites, plan: Plan
) -> tuple[Marks | None, Plan]:
    """The switch that best takes the place of the plan's new breakpoints, and the plan with it in them.

    None and the same plan if no switch comes close.
    """
    if ITS_OWN_CHOICE in client.switches:
        return ITS_OWN_CHOICE, plan
    calls = search.calls_after(rewrites)
    free_slots = MAX_BREAKPOINTS - max(len(call.positions) for call in calls)
    # Text that is moved to the end of the request must come after the breakpoint on the history.
    has_moved_text = writes_its_own_blocks(calls[0].billed) and any(call.moved_tokens for call in calls)
    unmarked = search.cost(rewrites, Plan())
    dearest = unmarked - SWITCH_SHARE * (unmarked - search.cost(rewrites, plan))
    options: dict[Marks, Plan] = {}
    for marks in client.switches:
        if (has_moved_text and marks >= HISTORY) or (plan.lengthened and client.lifetimes is None):
            continue
        with_it = _with_switch(search, rewrites, plan, marks)
        is_of_use = len(with_it.added - marks) < len(plan.added)
        if is_of_use and len(with_it.added) <= free_slots and search.cost(rewrites, with_it) <= dearest:
            options[marks] = with_it

    def effort_and_cost(marks: Marks) -> tuple[int, float]:
        cost = search.cost(rewrites, options[marks])
        return len(options[marks].added - marks), cost * (1 + WORTH_A_CHANGE) ** len(marks)

    best = min(options, key=effort_and_cost, default=None)
    return (None, plan) if best is None else (best, options[best])


def _with_switch(search: FixSearch, rewrites: Rewrites, plan: Plan, marks: Marks) -> Plan:
    """With the switch's breakpoints, and those of the plan's own that are still worth placing by hand."""

    def with_only(by_hand: Marks) -> Plan:
        # A switch has one lifetime for all its breakpoints.
        lengthened = (plan.lengthened - plan.added) | (plan.lengthened & by_hand)
        if plan.lengthened:
            lengthened |= marks
        return plan._replace(added=marks | by_hand, lengthened=lengthened)

    by_hand = plan.added - marks
    for position in sorted(by_hand):
        cost_with_it = search.cost(rewrites, with_only(by_hand))
        if search.cost(rewrites, with_only(by_hand - {position})) < cost_with_it * (1 + WORTH_A_CHANGE):
            by_hand -= {position}
    return with_only(by_hand)


def _switch_on(client: Client, marks: Marks, plan: Plan) -> Change:
    title, code = f"Turn on prompt caching in {client.name}", client.code(client.switches[marks])
    if marks == ITS_OWN_CHOICE:
        advice = f"Its flag has {client.name} place its own breakpoints, which may save less than this."
        advice = f"{advice} {client.caveat}".rstrip()
        return Change(Cause.NO_BREAKPOINT, title, advice, code, plan=Plan(plan.added))
    sent_again = "the conversation so far" if marks >= HISTORY else "the system prompt"
    advice = f"{title}: each call sends {sent_again} again at the full price."
    return Change(Cause.NO_BREAKPOINT, title, advice, code, is_shown_by_code=True, plan=Plan(marks))


# Breakpoints by hand


def _placement(client: Client | None, added: Marks, removed: Marks) -> Iterator[Change]:
    plan = Plan(added, removed)
    code = client.code(client.breakpoint) if client and client.breakpoint else None
    if added:
        if removed:
            title = "Move the breakpoint"
            how = f"Take the breakpoint from {_as_sent(removed)}, and put it on {_as_a_rule(added)}"
        else:
            title, how = "Cache what is sent again", f"Put a breakpoint on {_as_a_rule(added)}"
        if all(position.rule is Rule.LAST_REQUEST for position in added):
            cause, why = Cause.LOOKBACK_EXCEEDED, "the last breakpoint is too far from the entry before"
        else:
            cause, why = Cause.NO_BREAKPOINT, "the text up to there is sent again"
        yield Change(cause, title, f"{how}: {why}.", code, plan=plan)
    elif removed:
        advice = (
            f"Remove the breakpoint from {_as_sent(removed)}: "
            "what it writes is never read, or too seldom to pay."
        )
        yield Change(Cause.NEVER_READ, "Stop caching what is not sent again", advice, plan=plan)


def _as_a_rule(positions: Marks) -> str:
    """Where new breakpoints go, in words that hold for every call."""
    examples = [each.location for each in positions if each.section == MESSAGES and each.rule is Rule.FIXED]
    example = f" ({examples[0]})" if len(examples) == 1 else ""
    rules = []
    for position in sorted(positions):
        if position.rule in (Rule.LAST_REQUEST, Rule.LAST_REPLY) or _is_last(position):
            rules.append(_name_of(position))
        elif position.section == SYSTEM:
            rules.append("the last block of the system prompt that stays the same")
        elif position.section == TOOLS:
            rules.append("the last tool that stays the same")
        else:
            rules.append(f"the last block before the part that changes{example}")
    return " and on ".join(dict.fromkeys(rules))


def _as_sent(positions: Marks) -> str:
    """Where breakpoints stand now. Several within the messages are not listed one by one."""
    inner = [each for each in positions if each.section == MESSAGES and not _is_last(each)]
    names = [
        "the earlier messages" if position in inner and len(inner) > 1 else _name_of(position)
        for position in sorted(positions)
    ]
    return " and ".join(dict.fromkeys(names))


def _is_last(position: BreakpointPosition) -> bool:
    return position.rule is Rule.FROM_END and not position.first


def _name_of(position: BreakpointPosition) -> str:
    if position.rule is Rule.LAST_REQUEST:
        return "the block before the model's latest reply"
    if position.rule is Rule.LAST_REPLY:
        return "the last block of the model's latest reply"
    if position.rule is Rule.FROM_END:
        whole = ("tool", "block of the system prompt", "block of the messages")[position.section]
        return f"the last {whole}" + (f" but {position.first}" if position.first else "")
    return position.location


# Lifetimes


def _lengthen(search: FixSearch, client: Client | None, marks: Marks | None, lengthened: Marks) -> Change:
    """`marks` are those of the switch that is advised too, if any."""
    if client and not marks and not writes_its_own_blocks(search.calls[0].billed):
        # The app has its framework's switch on already, which gives all its breakpoints one lifetime.
        sent = frozenset(position for call in search.calls for position in call.positions)
        marks = _switch_behind(client, sent)
        lengthened |= sent if marks else frozenset()
    plan = Plan(lengthened=lengthened)
    if client and marks:
        switch = client.code(client.switches[marks], for_an_hour=True)
        return Change(Cause.EXPIRED, _LENGTHEN, f"{_WHY_LENGTHEN}.", switch, is_shown_by_code=True, plan=plan)
    before_it = " and any breakpoint before it" * any(each.section == MESSAGES for each in lengthened)
    advice = f'{_WHY_LENGTHEN}, with "ttl": "1h" on {_as_sent(lengthened)}{before_it}.'
    code = client.code(client.breakpoint, for_an_hour=True) if client and client.breakpoint else None
    return Change(Cause.EXPIRED, _LENGTHEN, advice, code, plan=plan)


def _switch_behind(client: Client, sent: Marks) -> Marks | None:
    """The switch that marks the same parts. An app with no tools has no breakpoint on them."""

    def sections(marks: Marks) -> set[int]:
        return {position.section for position in marks} - {TOOLS}

    if client.lifetimes is None:
        return None
    return next((marks for marks in client.switches if sections(marks) == sections(sent)), None)


def _changes_to_an_agent(plan: Plan) -> Iterator[Change]:
    """The CLI places the breakpoints, and an app has only its variables."""
    if plan.added:
        advice = "The agent caches nothing: unset DISABLE_PROMPT_CACHING."
        yield Change(Cause.NO_BREAKPOINT, "Let the agent use the cache", advice, plan=Plan(plan.added))
    if plan.lengthened:
        yield lifetime_of_an_agent(for_an_hour=True)._replace(plan=Plan(lengthened=plan.lengthened))
    if plan.shortened:
        yield lifetime_of_an_agent(for_an_hour=False)._replace(plan=Plan(shortened=plan.shortened))


def lifetime_of_an_agent(*, for_an_hour: bool) -> Change:
    if for_an_hour:
        advice = f"{_WHY_LENGTHEN}, with {_AGENT_SETTING}=1."
        return Change(Cause.EXPIRED, _LENGTHEN, advice, f"export {_AGENT_SETTING}=1", is_shown_by_code=True)
    return Change(Cause.LIFETIME_TOO_LONG, _SHORTEN, f"{_WHY_SHORTEN}: unset {_AGENT_SETTING}.")
