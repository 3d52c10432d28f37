"""What a run would have cost under `--auto-cache`: its planner, played over the run's own prompts."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import NamedTuple

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.call_groups import cost_of
from otel_claude_agent.analysis.fixes import FixesFound
from otel_claude_agent.analysis.simulated_calls import Plan, SimulatedCall, play, send
from otel_claude_agent.cache.breakpoint_positions import fixed_position, place_breakpoints
from otel_claude_agent.cache.prompt import Prefix, Prompt
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, MAX_BREAKPOINTS, ONE_HOUR_NS, cacheable_tokens
from otel_claude_agent.cache.simulator import CacheSimulator, CacheUse
from otel_claude_agent.control import planner
from otel_claude_agent.control.allowance import Allowance
from otel_claude_agent.control.breakpoints import has_a_cache
from otel_claude_agent.control.ledger import Ledger
from otel_claude_agent.core.records import ANTHROPIC, Endpoint
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.runs.calls import CallRow

WORTH_THE_FLAG = 0.05
"""The least share of the bill that the flag has to save, since on other traffic it may cost 4%."""
PLANNED_BLOCKS = 100_000
"""The planner looks at every block of every request. This many take it a few tenths of a second."""
_UNMARKABLE_KINDS = frozenset(("thinking", "server_tool", "unknown"))


class AutoCacheEstimate(NamedTuple):
    """What the flag would save on the app as it is, without any fix."""

    saves_usd: float
    bill_after_usd: float
    is_extrapolated: bool

    def to_json(self) -> dict[str, object]:
        return {
            "savesUsd": self.saves_usd,
            "billAfterUsd": self.bill_after_usd,
            "extrapolated": self.is_extrapolated,
        }


def estimate_auto_cache(bill: Bill, found: FixesFound) -> AutoCacheEstimate | None:
    """None where it would not pay, or where the run had the flag already."""
    # The search for fixes has tried adding breakpoints, so without a fix the flag has nothing to gain.
    may_pay = found.fixes and any(_is_covered(call.billed) for each in found.groups for call in each.unfixed)
    if not may_pay or any(call.auto_cache_saved_usd is not None for call in bill.calls):
        return None
    played = [_within_limit(each.unfixed, cost_of(each.group.calls) / bill.cost_usd) for each in found.groups]
    in_order = sorted(chain.from_iterable(played), key=_started_ns)
    savings = {
        call: call.cost(before) - call.cost(after)
        for call, before, after in zip(in_order, play(in_order, Plan()), _play_planned(in_order), strict=True)
    }
    saves_usd, is_extrapolated = 0.0, False
    for (group, simulated, *_), calls in zip(found.groups, played, strict=True):
        scale = group.scale * _billed_usd(simulated) / _billed_usd(calls)
        saves_usd += scale * sum(savings[call] for call in calls)
        is_extrapolated |= group.is_sampled or len(calls) < len(simulated)
    if saves_usd < bill.cost_usd * WORTH_THE_FLAG:
        return None
    return AutoCacheEstimate(saves_usd, max(bill.cost_usd - saves_usd, 0.0), is_extrapolated)


def _started_ns(call: SimulatedCall) -> int:
    return call.sent.started_ns


def _billed_usd(calls: list[SimulatedCall]) -> float:
    return cost_of(call.billed for call in calls)


def _within_limit(calls: list[SimulatedCall], share_of_bill: float) -> list[SimulatedCall]:
    """The first conversations of a group, as far as its share of `PLANNED_BLOCKS` reaches."""
    conversations: dict[CallRow, list[SimulatedCall]] = defaultdict(list)
    for call in calls:
        conversations[call.billed.first_of_conversation].append(call)
    chosen: list[SimulatedCall] = []
    room = PLANNED_BLOCKS * share_of_bill
    for conversation in conversations.values():
        for call in conversation:
            if room < 0:
                return chosen
            chosen.append(call)
            room -= sum(section.count for section in call.prompt.sections)
    return chosen


def _is_covered(call: CallRow) -> bool:
    """Whether the flag would change such a request."""
    can_change = not (call.by_agent or call.is_read_only)
    return can_change and has_a_cache(call.model, Endpoint(call.provider or ANTHROPIC))


class _RoomInPrompt:
    """The blocks that can take a five-minute breakpoint, as far as a span's description shows."""

    has_unknown_size = False

    def __init__(self, prompt: Prompt) -> None:
        self.free_slots = MAX_BREAKPOINTS - len(prompt.breakpoints)
        hour_long = [each for each in prompt.breakpoints if each.lifetime_ns == ONE_HOUR_NS]
        self._last_for_an_hour = (hour_long[-1].section, hour_long[-1].prefix.count) if hour_long else (0, 0)

    def accepts(self, section: int, prefix: Prefix) -> bool:
        return (section, prefix.count) > self._last_for_an_hour and prefix.block.kind not in _UNMARKABLE_KINDS


class _InFlight(NamedTuple):
    """A call whose usage its planner has yet to hear. They sort by the time of their end."""

    end_ns: int
    number: int
    planner: planner.BreakpointPlanner
    plan: planner.Plan
    usage: Usage


def _play_planned(calls: list[SimulatedCall]) -> Iterator[CacheUse]:
    """As under the flag, each process plans by what it has seen itself, and a run has one allowance."""
    simulator = CacheSimulator()
    planners: dict[Hashable, planner.BreakpointPlanner] = defaultdict(planner.BreakpointPlanner)
    ledgers: dict[str | None, Ledger] = defaultdict(Ledger)
    in_flight: list[_InFlight] = []
    for number, call in enumerate(calls):
        row, prompt, now_ns = call.billed, call.prompt, call.sent.started_ns
        if not _is_covered(row):
            yield send(simulator, call, call.positions)
            continue
        while in_flight and in_flight[0].end_ns <= now_ns:
            ended = heapq.heappop(in_flight)
            ended.planner.settle(ended.plan, ended.usage)
        prompt.breakpoints = place_breakpoints(prompt, call.positions)
        its_planner = planners[row.run_id, row.process_id]
        plan = its_planner.plan(
            prompt,
            _RoomInPrompt(prompt),
            cache=call.sent.cache,
            minimum_tokens=cacheable_tokens(row.model),
            now_ns=now_ns,
            allowance=Allowance(ledgers[row.run_id], row.model),
        )
        added = {fixed_position(cut.section, cut.prefix): FIVE_MINUTES_NS for cut in plan.added}
        use = send(simulator, call, call.positions | added)
        end_ns = max(now_ns + row.end_ns - row.start_ns, call.sent.answered_ns)
        heapq.heappush(in_flight, _InFlight(end_ns, number, its_planner, plan, _usage_of(call, use)))
        yield use


def _usage_of(call: SimulatedCall, use: CacheUse) -> Usage:
    read, for_an_hour, cached = map(round, use)
    return Usage(max(call.sent.total - cached, 0), call.sent.output, read, cached - read, for_an_hour - read)
