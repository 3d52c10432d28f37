"""Searches for the cheapest way to send a group of calls: which rewrites, and which breakpoints."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator, Sequence

from otel_claude_agent.analysis.rewrites import Rewrite, find_rewrites
from otel_claude_agent.analysis.simulated_calls import Plan, SimulatedCall, copy_calls, play, simulated_calls
from otel_claude_agent.cache.breakpoint_positions import BreakpointPosition, Rule, fixed_position
from otel_claude_agent.cache.conversations import Openings, PromptCall, repeat_of
from otel_claude_agent.cache.prompt import MESSAGES, SYSTEM, Prefix, Prompt
from otel_claude_agent.cache.rules import (
    FIVE_MINUTES_NS,
    LOOKBACK_POSITIONS,
    MAX_BREAKPOINTS,
    ONE_HOUR_NS,
    PAUSES_THAT_MAKE_A_HABIT,
    WRITES_THAT_MAKE_A_HABIT,
)
from otel_claude_agent.runs.calls import CallRow

WORTH_A_CHANGE = 0.01
"""The least share of a group's cost after its fixes that each change has to save."""


Rewrites = frozenset[Rewrite]


class FixSearch:
    """Prices a group of calls under any rewrites and any plan for its breakpoints, and finds the cheapest."""

    def __init__(self, sample: Sequence[CallRow], group: Sequence[CallRow]) -> None:
        """Both are in the order of time. Each call of the sample has a prompt and rates."""
        self.calls = simulated_calls(sample, group)
        self.rewrites = find_rewrites(self.calls) if self.calls else []
        self.needed_positions: set[BreakpointPosition] = set()
        """Breakpoints that calls outside the group may depend on."""
        self._rewritten: dict[Rewrites, list[SimulatedCall]] = {frozenset(): self.calls}
        self._costs: dict[tuple[Rewrites, Plan], list[float]] = {}

    def cost(self, rewrites: Rewrites, plan: Plan) -> float:
        """Only the difference between two of these means anything."""
        return sum(self._cost_of_each(rewrites, plan))

    def calls_made_cheaper(self, before: tuple[Rewrites, Plan], after: tuple[Rewrites, Plan]) -> int:
        return sum(map(operator.gt, self._cost_of_each(*before), self._cost_of_each(*after)))

    def _cost_of_each(self, rewrites: Rewrites, plan: Plan) -> list[float]:
        if (rewrites, plan) not in self._costs:
            calls = self.calls_after(rewrites)
            self._costs[rewrites, plan] = list(map(SimulatedCall.cost, calls, play(calls, plan)))
        return self._costs[rewrites, plan]

    def cheapest(self) -> tuple[Rewrites, Plan]:
        """The rewrites and breakpoints that together cost least, with only the changes worth making."""
        everything = frozenset(self.rewrites)
        # A rewrite that lengthens prompts suits other breakpoints, so the search also starts without it.
        starts = {everything, *(everything - {each} for each in everything if each.lengthens_prompts)}
        results = [self._improve(rewrites) for rewrites in sorted(starts, key=len)]
        return min(results, key=lambda result: self.cost(*result) * (1 + WORTH_A_CHANGE * len(result[0])))

    def _improve(self, rewrites: Rewrites) -> tuple[Rewrites, Plan]:
        """Chooses the breakpoints and drops the rewrites that do not pay, in turn, until neither changes."""
        while True:
            plan, kept = self._best_plan(rewrites), rewrites
            for rewrite in reversed(self.rewrites):
                without = kept - {rewrite}
                if self.cost(without, plan) < self.cost(kept, plan) * (1 + WORTH_A_CHANGE):
                    kept = without
            if self.cost(kept, plan) == self.cost(rewrites, plan):
                return kept, plan
            rewrites = kept

    def calls_after(self, rewrites: Rewrites) -> list[SimulatedCall]:
        """The calls as the app would send them after these rewrites. Copy them before you change one."""
        if rewrites not in self._rewritten:
            last = max(rewrites, key=self.rewrites.index)
            calls = self._rewritten[rewrites] = copy_calls(self.calls_after(rewrites - {last}))
            last.apply(calls)
        return self._rewritten[rewrites]

    def _best_plan(self, rewrites: Rewrites) -> Plan:
        options = _Options(self.calls_after(rewrites), self.needed_positions)
        plan = self._descend(rewrites, options)
        if plan.lengthened:
            without = plan._replace(lengthened=frozenset())
            if self.calls_made_cheaper((rewrites, without), (rewrites, plan)) < PAUSES_THAT_MAKE_A_HABIT:
                options.may_lengthen = False
                return self._descend(rewrites, options)
        return plan

    def _descend(self, rewrites: Rewrites, options: _Options) -> Plan:
        """Takes the best step until none is worth taking. Each change has to pay for its being one more."""

        def burden(plan: Plan) -> float:
            return self.cost(rewrites, plan) * (1 + WORTH_A_CHANGE) ** plan.changes

        plan = Plan()
        while True:
            best = min(options.steps_from(plan), key=burden, default=plan)
            if burden(best) >= burden(plan):
                return plan
            plan = best


class _Options:
    """The changes to the breakpoints that could help some calls."""

    def __init__(self, calls: list[SimulatedCall], needed: set[BreakpointPosition]) -> None:
        sent = Counter(position for call in calls for position in call.positions)
        changeable = {
            position for position, times in sent.items() if times >= WRITES_THAT_MAKE_A_HABIT
        } - needed
        self._commonest = [position for position, _ in sent.most_common(MAX_BREAKPOINTS)]
        self._removable = [position for position in self._commonest if position in changeable]
        self._long_lived = changeable.intersection(
            position for call in calls for position, ns in call.positions.items() if ns == ONE_HOUR_NS
        )
        self._room = MAX_BREAKPOINTS - max(len(call.positions) for call in calls)
        wanted, self.may_lengthen = _wanted_positions(calls)
        self._addable = [position for position, _ in wanted.most_common(MAX_BREAKPOINTS)]
        if calls[0].sent.by_agent:
            # The CLI places the breakpoints. The app can only turn caching on, or choose the lifetime.
            self._addable, self._removable = [] if sent else self._addable, []

    def steps_from(self, plan: Plan) -> Iterator[Plan]:
        """The plans that undo one change of this one, or make one more."""
        for field, positions in zip(Plan._fields, plan, strict=True):
            yield from (plan.toggle(field, position) for position in sorted(positions))
        removable = [position for position in self._removable if position not in plan.removed]
        yield from (plan.toggle("removed", position) for position in removable)
        if len(removable) > 1:
            yield plan._replace(removed=frozenset(self._removable))
        if self._long_lived:
            yield plan._replace(shortened=frozenset(self._long_lived))
            yield from (plan.toggle("shortened", position) for position in sorted(self._long_lived))
        yield from self._with_one_added(plan, removable)
        if self.may_lengthen:
            kept = [position for position in self._commonest if position not in plan.removed]
            yield from (plan.toggle("lengthened", position) for position in (*kept, *sorted(plan.added)))

    def _with_one_added(self, plan: Plan, removable: list[BreakpointPosition]) -> Iterator[Plan]:
        has_room = len(plan.added) - len(plan.removed) < self._room
        for position in self._addable:
            if position in plan.added:
                continue
            added = plan.toggle("added", position)
            if not has_room:
                yield from (added.toggle("removed", other) for other in removable)
                continue
            yield added
            if self.may_lengthen:
                yield added.toggle("lengthened", position)


def _wanted_positions(calls: list[SimulatedCall]) -> tuple[Counter[BreakpointPosition], bool]:
    """Where prompts part from earlier ones, by the tokens up to there that are not read now.

    Also whether a longer lifetime may help any of them.
    """
    wanted, openings = Counter[BreakpointPosition](), Openings[PromptCall]()
    from_the_end = Counter[BreakpointPosition]()
    may_have_expired = False
    for call, use in zip(calls, play(calls, Plan()), strict=True):
        prompt, previous = call.prompt, call.previous.sent if call.previous else None
        for earlier in filter(None, dict.fromkeys((openings.add(call.sent), previous))):
            age_ns = call.sent.started_ns - earlier.started_ns
            section, prefix = repeat_of(prompt, earlier)
            tokens = prompt.tokens_to(section, prefix) * call.scale
            gain = round(tokens - use.read)
            if age_ns >= ONE_HOUR_NS or tokens < call.minimum or gain <= 0:
                continue
            may_have_expired |= age_ns >= FIVE_MINUTES_NS or bool(call.positions)
            if earlier is not previous:
                wanted[fixed_position(section, prefix)] += gain
                if section == MESSAGES:
                    changing_blocks = prompt.messages.count - prefix.count
                    from_the_end[BreakpointPosition(MESSAGES, Rule.FROM_END, changing_blocks)] += gain
                if section == MESSAGES and prompt.system.count:
                    # Conversations that begin differently still share this much.
                    wanted[fixed_position(SYSTEM, prompt.system)] += 1
            elif section == MESSAGES:
                wanted.update(dict.fromkeys(_moving_positions(prompt, earlier.prompt.messages, prefix), gain))
    if sum(position.rule is Rule.FIXED and position.section == MESSAGES for position in wanted) > 1:
        # The shared part ends at several indexes, so one rule may do what takes several of those.
        wanted.update(from_the_end)
    return wanted, may_have_expired


def _moving_positions(prompt: Prompt, before: Prefix, repeated: Prefix) -> Iterator[BreakpointPosition]:
    """The breakpoints by which each turn would read what it repeats of the messages of the turn before."""
    if before.reply is not None and before.reply.id == repeated.id:
        yield BreakpointPosition(MESSAGES, Rule.LAST_REPLY)
    else:
        yield BreakpointPosition(MESSAGES, Rule.FROM_END, before.count - repeated.count)
    if prompt.messages.position - repeated.position >= LOOKBACK_POSITIONS:
        yield BreakpointPosition(MESSAGES, Rule.LAST_REQUEST)
