"""A run's calls as the simulator sends them again, with other breakpoints, and what they would then cost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from otel_claude_agent.cache.breakpoint_positions import (
    BreakpointPosition,
    Lifetimes,
    place_breakpoints,
    positions_of_breakpoints,
)
from otel_claude_agent.cache.calibration import (
    Minimums,
    ignores_breakpoints,
    read_less_than,
    read_more_than,
)
from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import Prompt
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, ONE_HOUR_NS
from otel_claude_agent.cache.simulator import CacheSimulator, CacheUse
from otel_claude_agent.pricing.rates import TokenRates
from otel_claude_agent.runs.calls import CallRow


class SimulatedCall(Struct, eq=False):
    """A call as the simulator is to send it."""

    billed: CallRow
    sent: PromptCall
    """A copy, which rewrites change."""
    positions: Lifetimes
    """Its breakpoints, each with its lifetime."""
    rates: TokenRates
    scale: float
    """Tokens billed for each token of its blocks."""
    minimum: float
    least_read: float = 0.0
    """It read this much from an entry that no call in the run is seen to write."""
    most_read: float = inf
    """It read no more than this, though nothing visible says why."""
    moved_tokens: float = 0.0
    """What a rewrite has moved to after the last breakpoint."""
    previous: SimulatedCall | None = None
    unplayed_ns: int = 0
    """The time up to this call that was filled by calls which the sample leaves out."""

    @property
    def prompt(self) -> Prompt:
        return self.sent.prompt

    @property
    def as_sent(self) -> PromptCall:
        """The call before any rewrite."""
        assert self.billed.sent is not None
        return self.billed.sent

    def cost(self, use: CacheUse) -> float:
        """Dollars, if it uses the cache in this way."""
        total = (self.prompt.tokens + self.moved_tokens) * self.scale
        read, for_an_hour, cached = use
        input_cost = self.rates.input_cost(total - cached, read, cached - read, for_an_hour - read)
        return input_cost + self.sent.output * self.rates.output


class Plan(NamedTuple):
    """How the breakpoints are to differ from those that were sent."""

    added: frozenset[BreakpointPosition] = frozenset()
    removed: frozenset[BreakpointPosition] = frozenset()
    lengthened: frozenset[BreakpointPosition] = frozenset()
    shortened: frozenset[BreakpointPosition] = frozenset()

    @property
    def changes(self) -> int:
        return sum(map(len, self))

    def apply_to(self, sent: Lifetimes) -> Lifetimes:
        lifetimes = {position: ns for position, ns in sent.items() if position not in self.removed}
        for position in sorted(self.added):
            lifetimes.setdefault(position, FIVE_MINUTES_NS)
        for position in lifetimes:
            if position in self.lengthened:
                lifetimes[position] = ONE_HOUR_NS
            elif position in self.shortened:
                lifetimes[position] = FIVE_MINUTES_NS
        return lifetimes

    def toggle(self, field: str, position: BreakpointPosition) -> Plan:
        """With the position added to one of its sets, or taken from it."""
        return self._replace(**{field: getattr(self, field) ^ {position}})

    def joined_with(self, other: Plan) -> Plan:
        return Plan(*(mine | theirs for mine, theirs in zip(self, other, strict=True)))


def simulated_calls(sample: Sequence[CallRow], group: Sequence[CallRow]) -> list[SimulatedCall]:
    """Those calls of a group's sample whose cost the app can change. Both are in the order of time."""
    sent = [row.sent for row in sample if row.sent]
    minimums = Minimums()
    for each in sent:
        minimums.note(each)
    calls: dict[CallRow | None, SimulatedCall] = {}
    all_positions = positions_of_breakpoints(each.prompt for each in sent)
    for row, each, positions in zip(sample, sent, all_positions, strict=True):
        rates, minimum = row.rates.times(row.price_factor), minimums.of(each.cache, row.model)
        previous = calls.get(row.previous)
        calls[row] = SimulatedCall(row, each, positions, rates, each.scale, minimum, previous=previous)
    unplayed_ns = 0
    for earlier, row in pairwise(group):
        if row in calls:
            calls[row].unplayed_ns = unplayed_ns
        else:
            unplayed_ns += row.start_ns - earlier.start_ns
    return _bound_by_the_counters(copy_calls(list(calls.values())))


def copy_calls(calls: Sequence[SimulatedCall]) -> list[SimulatedCall]:
    """Copies whose prompts may be changed."""
    copies: dict[SimulatedCall | None, SimulatedCall] = {}
    for call in calls:
        sent = replace(call.sent, prompt=replace(call.prompt))
        copies[call] = replace(call, sent=sent, previous=copies.get(call.previous))
    return list(copies.values())


def _bound_by_the_counters(calls: list[SimulatedCall]) -> list[SimulatedCall]:
    """Note where the simulator and the counters disagree, so that no fix gets credit for it."""
    changeable = []
    for call, use in zip(calls, list(play(calls, Plan())), strict=True):
        sent = call.sent
        if ignores_breakpoints(sent, use.cached, call.minimum):
            continue
        if sent.cached and not call.positions and not sent.prompt.has_server_tools:
            continue  # Something on the way adds breakpoints, and the app's own would save nothing.
        changeable.append(call)
        if read_less_than(sent, use.read):
            call.most_read = sent.read
        elif read_more_than(sent, use.read) and (sent.is_measured or not sent.prompt.has_server_tools):
            call.least_read = sent.read
    return copy_calls(changeable)


def play(calls: Sequence[SimulatedCall], plan: Plan) -> Iterator[CacheUse]:
    """What each call reads and writes under a plan, in billed tokens, starting from an empty cache."""
    simulator = CacheSimulator()
    planned: dict[tuple[tuple[BreakpointPosition, int], ...], Lifetimes] = {}
    for call in calls:
        key = tuple(call.positions.items())
        if key not in planned:
            planned[key] = plan.apply_to(call.positions)
        yield send(simulator, call, planned[key])


def send(simulator: CacheSimulator, call: SimulatedCall, breakpoints: Lifetimes) -> CacheUse:
    """What one call reads and writes with these breakpoints, in billed tokens."""
    sent, scale, prompt = call.sent, call.scale, call.prompt
    prompt.breakpoints = place_breakpoints(prompt, breakpoints)
    read, for_an_hour, cached = simulator.send(
        prompt,
        sent.cache,
        sent.started_ns,
        sent.answered_ns,
        call.minimum / scale,
        call.billed.first_of_conversation,
        call.unplayed_ns,
    )
    known_read = min(max(read * scale, call.least_read), call.most_read, cached * scale)
    ends_with_an_hour = prompt.breakpoints and prompt.breakpoints[-1].lifetime_ns == ONE_HOUR_NS
    if for_an_hour == read and not ends_with_an_hour:
        for_an_hour = 0.0  # What the counters say was not read is written for 5 minutes.
    return CacheUse(known_read, max(for_an_hour * scale, known_read), cached * scale)
