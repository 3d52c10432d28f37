"""Plays a group of calls through the simulator, with rewrites and other breakpoints, to find the cheapest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from otel_claude_agent.analysis.rewrites import Rewrite, SimulatedCall, copy_drafts, find_rewrites
from otel_claude_agent.cache.conversations import Openings, PromptCall, repeat_of
from otel_claude_agent.cache.places import (
    FROM_END,
    LAST_REPLY,
    LAST_REQUEST,
    BreakpointPosition,
    fixed_place,
    place_breakpoints,
    places_of_breakpoints,
)
from otel_claude_agent.cache.prompt import MESSAGES
from otel_claude_agent.cache.rules import (
    FIVE_MINUTES_NS,
    LOOKBACK_POSITIONS,
    MAX_BREAKPOINTS,
    ONE_HOUR_NS,
    cacheable_tokens,
)
from otel_claude_agent.cache.simulator import CacheSimulator, CacheUse
from otel_claude_agent.runs.calls import CallRow, scale_of

WORTH_A_CHANGE = 0.01
"""The least share of a group's mended cost that a change has to save."""

_PLACES_TRIED = 4
_WRITES_THAT_MAKE_A_HABIT = 4
_SIZE_ERROR = 0.1


class Plan(NamedTuple):
    """How the breakpoints are to differ from those that were sent."""

    added: frozenset[BreakpointPosition] = frozenset()
    removed: frozenset[BreakpointPosition] = frozenset()
    lengthened: frozenset[BreakpointPosition] = frozenset()
    shortened: frozenset[BreakpointPosition] = frozenset()

    def lifetimes(self, sent: dict[BreakpointPosition, int]) -> dict[BreakpointPosition, int]:
        lifetimes = {place: ns for place, ns in sent.items() if place not in self.removed}
        for place in sorted(self.added):
            lifetimes.setdefault(place, FIVE_MINUTES_NS)
        for place in lifetimes:
            if place in self.lengthened or place in self.shortened:
                lifetimes[place] = ONE_HOUR_NS if place in self.lengthened else FIVE_MINUTES_NS
        return lifetimes

    def toggle(self, field: str, place: BreakpointPosition) -> Plan:
        return self._replace(**{field: getattr(self, field) ^ {place}})


class FixSearch:
    def __init__(self, sample: Sequence[CallRow], group: Sequence[CallRow]) -> None:
        """Both are in the order of time. Each call of the sample has a prompt and rates."""
        self.drafts = _calibrate(_drafts_of(sample, group))
        self.rewrites = find_rewrites(self.drafts) if self.drafts else []
        self.needed_places: set[BreakpointPosition] = set()
        """Breakpoints that calls outside the group may depend on."""
        self._mended: dict[frozenset[Rewrite], list[SimulatedCall]] = {frozenset(): self.drafts}
        self._costs: dict[tuple[frozenset[Rewrite], Plan], float] = {}

    def cost(self, rewrites: frozenset[Rewrite], plan: Plan) -> float:
        """Only the difference between two of these means anything."""
        if (rewrites, plan) not in self._costs:
            drafts = self._drafts(rewrites)
            self._costs[rewrites, plan] = sum(map(_cost, drafts, _play(drafts, plan)))
        return self._costs[rewrites, plan]

    def cheapest(self) -> tuple[frozenset[Rewrite], Plan]:
        """The rewrites and breakpoints that together cost least, with only the changes worth making."""
        everything = frozenset(self.rewrites)
        starts = {everything, *(everything - {each} for each in everything if each.lengthens_prompts)}
        results = [self._improve(rewrites) for rewrites in sorted(starts, key=len)]
        return min(results, key=lambda result: self.cost(*result) * (1 + WORTH_A_CHANGE * len(result[0])))

    def _improve(self, rewrites: frozenset[Rewrite]) -> tuple[frozenset[Rewrite], Plan]:
        while True:
            plan, kept = self._best_plan(rewrites), rewrites
            for rewrite in reversed(self.rewrites):
                if rewrite in kept and self.cost(kept - {rewrite}, plan) < self.cost(kept, plan) * (
                    1 + WORTH_A_CHANGE
                ):
                    kept -= {rewrite}
            if self.cost(kept, plan) == self.cost(rewrites, plan):
                return kept, plan
            rewrites = kept

    def _drafts(self, rewrites: frozenset[Rewrite]) -> list[SimulatedCall]:
        if rewrites not in self._mended:
            last = max(rewrites, key=self.rewrites.index)
            self._mended[rewrites] = drafts = copy_drafts(self._drafts(rewrites - {last}))
            last.apply(drafts)
        return self._mended[rewrites]

    def _best_plan(self, rewrites: frozenset[Rewrite]) -> Plan:
        """Takes the best step until none is worth taking. Each change has to pay for its being one more."""

        def burden(plan: Plan) -> float:
            return self.cost(rewrites, plan) * (1 + WORTH_A_CHANGE) ** sum(map(len, plan))

        drafts, plan = self._drafts(rewrites), Plan()
        options = _Options(drafts, self.needed_places)
        while (best := min(options.steps_from(plan), key=burden, default=plan)) != plan and burden(
            best
        ) < burden(plan):
            plan = best
        return plan


class _Options:
    """The changes to the breakpoints that could help these calls."""

    def __init__(self, drafts: list[SimulatedCall], needed: set[BreakpointPosition]) -> None:
        self._sent = sent = Counter(place for draft in drafts for place in draft.places)
        self._long = {place for draft in drafts for place, ns in draft.places.items() if ns == ONE_HOUR_NS}
        self._room = MAX_BREAKPOINTS - max((len(draft.places) for draft in drafts), default=0)
        self._has_pauses = False
        wanted = self._wanted_places(drafts)
        self._addable = [place for place, _ in wanted.most_common(_PLACES_TRIED)]
        is_common = {place for place, times in sent.items() if times >= _WRITES_THAT_MAKE_A_HABIT}
        self._removable = [
            place for place, _ in sent.most_common(MAX_BREAKPOINTS) if place in is_common - needed
        ]
        self._long &= is_common - needed
        if drafts and drafts[0].sent.by_agent:
            # The CLI places the breakpoints. The app can only turn caching on, or choose the lifetime.
            self._addable, self._removable = [] if sent else self._addable, []

    def _wanted_places(self, drafts: list[SimulatedCall]) -> Counter[BreakpointPosition]:
        """Where prompts part from earlier ones, by the tokens up to there that are not read now."""
        wanted, openings = Counter[BreakpointPosition](), Openings[PromptCall]()
        for draft, use in zip(drafts, _play(drafts, Plan()), strict=True):
            prompt, previous = draft.prompt, draft.previous.sent if draft.previous else None
            for earlier in {openings.add(draft.sent), previous}:
                if earlier is None or (age := draft.sent.started_ns - earlier.started_ns) >= ONE_HOUR_NS:
                    continue
                section, prefix = repeat_of(prompt, earlier)
                tokens = prompt.tokens_to(section, prefix) * draft.scale
                if tokens < draft.minimum or (gain := round(tokens - use.read)) <= 0:
                    continue
                self._has_pauses |= age >= FIVE_MINUTES_NS or bool(draft.places)
                if earlier is previous and section == MESSAGES:
                    before = earlier.prompt.messages
                    ends_reply = before.reply is not None and before.reply.id == prefix.id
                    wanted[
                        BreakpointPosition(section, LAST_REPLY)
                        if ends_reply
                        else BreakpointPosition(section, FROM_END, before.count - prefix.count)
                    ] += gain
                    if prompt.messages.position - prefix.position >= LOOKBACK_POSITIONS:
                        wanted[BreakpointPosition(section, LAST_REQUEST)] += gain
                elif earlier is not previous:
                    wanted[fixed_place(section, prefix)] += gain
                    if section == MESSAGES and prompt.system.count:
                        # Conversations that begin differently still share this much.
                        wanted[fixed_place(section - 1, prompt.system)] += 1
        return wanted

    def steps_from(self, plan: Plan) -> Iterator[Plan]:
        for field, places in zip(Plan._fields, plan, strict=True):
            yield from (plan.toggle(field, place) for place in sorted(places))
        removable = [place for place in self._removable if place not in plan.removed]
        yield from (plan.toggle("removed", place) for place in removable)
        if len(removable) > 1:
            yield plan._replace(removed=frozenset(self._removable))
        if self._long:
            yield plan._replace(shortened=frozenset(self._long))
            yield from (plan.toggle("shortened", place) for place in sorted(self._long))
        has_room = len(plan.added) - len(plan.removed) < self._room
        for place in self._addable:
            if place in plan.added:
                continue
            added = plan.toggle("added", place)
            if has_room:
                yield added
                if self._has_pauses:
                    yield added.toggle("lengthened", place)
            elif removable:
                yield from (added.toggle("removed", other) for other in removable)
        if self._has_pauses:
            marked = [
                place for place, _ in self._sent.most_common(MAX_BREAKPOINTS) if place not in plan.removed
            ]
            yield from (plan.toggle("lengthened", place) for place in (*marked, *sorted(plan.added)))


def _drafts_of(calls: Sequence[CallRow], group: Sequence[CallRow]) -> list[SimulatedCall]:
    sent = [call.sent for call in calls if call.sent]
    # The counters know better than the table how short a prefix is cached.
    shortest: dict[int, float] = {}
    for each in sent:
        if each.cached:
            shortest[each.cache] = min(shortest.get(each.cache, each.cached), each.read or each.cached)
    drafts: dict[CallRow | None, SimulatedCall] = {}
    for call, each, places in zip(
        calls, sent, places_of_breakpoints(each.prompt for each in sent), strict=True
    ):
        minimum = min(
            cacheable_tokens(call.model), shortest.get(each.cache, float("inf")) * (1 - _SIZE_ERROR)
        )
        rates = call.rates.times(call.price_factor)
        drafts[call] = SimulatedCall(
            call, each, places, rates, scale_of(each), minimum, previous=drafts.get(call.previous)
        )
    unplayed_ns = 0
    for earlier, call in pairwise(group):
        if (draft := drafts.get(call)) is None:
            unplayed_ns += call.start_ns - earlier.start_ns
        else:
            draft.unplayed_ns = unplayed_ns
    return copy_drafts(list(drafts.values()))


def _calibrate(drafts: list[SimulatedCall]) -> list[SimulatedCall]:
    """Note where the simulator and the counters disagree, so that no rewrite gets credit for it."""
    obedient = []
    for draft, use in zip(drafts, list(_play(drafts, Plan())), strict=True):
        sent = draft.sent
        if use.cached > draft.minimum * (1 + _SIZE_ERROR) and not sent.cached:
            continue  # Something on the way ignores breakpoints, so none of this call's cost can be changed.
        if sent.cached and not draft.places and not sent.prompt.has_server_tools:
            continue  # Something on the way adds breakpoints, and the app's own would save nothing.
        obedient.append(draft)
        if sent.read < use.read * (1 - _SIZE_ERROR):
            draft.most_read = sent.read
        elif sent.read > use.read and (sent.is_measured or not sent.prompt.has_server_tools):
            draft.least_read = sent.read if sent.read > use.read * 1.01 else 0.0
    return copy_drafts(obedient)


def _play(drafts: Sequence[SimulatedCall], plan: Plan) -> Iterator[CacheUse]:
    simulator = CacheSimulator()
    lifetimes: dict[tuple[tuple[BreakpointPosition, int], ...], dict[BreakpointPosition, int]] = {}
    for draft in drafts:
        sent, scale = draft.sent, draft.scale
        if (places := lifetimes.get(key := tuple(draft.places.items()))) is None:
            places = lifetimes[key] = plan.lifetimes(draft.places)
        sent.prompt.breakpoints = place_breakpoints(sent.prompt, places)
        read, for_an_hour, cached = simulator.send(
            sent.prompt,
            sent.cache,
            sent.started_ns,
            sent.answered_ns,
            draft.minimum / scale,
            draft.call.first_of_conversation,
            draft.unplayed_ns,
        )
        cached *= scale
        known_read = min(max(read * scale, draft.least_read), draft.most_read, cached)
        if (
            for_an_hour == read
            and sent.prompt.breakpoints
            and sent.prompt.breakpoints[-1].lifetime_ns != ONE_HOUR_NS
        ):
            for_an_hour = 0.0
        yield CacheUse(known_read, max(for_an_hour * scale, known_read), cached)


def _cost(draft: SimulatedCall, use: CacheUse) -> float:
    fresh, output, read, write, write_1h = draft.rates
    total = (draft.sent.prompt.tokens + draft.moved_tokens) * draft.scale
    return (
        use.read * read
        + (use.for_an_hour - use.read) * write_1h
        + (use.cached - use.for_an_hour) * write
        + (total - use.cached) * fresh
        + draft.sent.output * output
    )
