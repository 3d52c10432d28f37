"""Decides where cache breakpoints pay, from the requests so far. `--auto-cache` and the adapters use it.

A write costs more than plain input, so it pays only for a prefix that is sent again. The planner reads what
is cached, and bets on writing what the app's habits say will come back, as far as its allowance reaches.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from otel_claude_agent.cache.prompt import MESSAGES, SYSTEM, TOOLS, Prefix, Prompt
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, LOOKBACK_POSITIONS, ONE_HOUR_NS
from otel_claude_agent.control.allowance import Allowance
from otel_claude_agent.control.habits import NEXT_TURN, TOOL_RESULT, Habits, Trial
from otel_claude_agent.control.prefixes import Cut, PrefixMemory
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.pricing.rates import WRITE_1H_FACTOR, WRITE_FACTOR

READ_FACTOR = 0.1
"""The dearest that a read is on any model, so no saving is counted too high."""
WRITING_NS = 10 * 10**9
"""A write can be read once its response has begun. For this long, other calls do not pay for it again."""
SIZE_TOLERANCE = 1.15
"""A read within this factor of an entry's estimated length is taken for a read of that entry."""
_SENDINGS_TOLD_APART = 3
"""A prefix that came back twice is as likely to come back again as one that did so ten times."""
_BLOCKS_TOLD_APART = 8
"""Later blocks of a message share one habit, which bounds the habits that a long message starts."""


class Room(Protocol):
    """Where a request can take more breakpoints."""

    free_slots: int
    has_unknown_size: bool
    """Whether it holds something, such as a PDF, whose tokens cannot be told from its bytes."""

    def accepts(self, section: int, prefix: Prefix) -> bool: ...


class _Bet(NamedTuple):
    """A cut that is not cached, with the chance that a later request will share it."""

    cut: Cut
    chance: float


@dataclass
class Plan:
    """The breakpoints to add to one request. Give it back to `settle` when the call has ended."""

    cuts: list[Cut]
    started_ns: int
    allowance: Allowance | None
    entry: Cut | None
    """The longest prefix that is taken to be cached."""
    program_entry: Cut | None
    """The same, had the program's own breakpoints been the only ones."""
    added: list[Cut] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    reserved: float = 0.0
    has_read_failed: bool = False

    @property
    def programs(self) -> list[Cut]:
        """The cuts with a breakpoint of the program's own."""
        return [cut for cut in self.cuts if cut.program_lifetime_ns]

    @property
    def marked(self) -> list[Cut]:
        return sorted((*self.programs, *self.added), key=_number)


class BreakpointPlanner:
    """Plans the breakpoints of one app's requests. Its memory is bounded, and any thread may use it."""

    def __init__(self, lifetime_ns: int = FIVE_MINUTES_NS) -> None:
        self._lifetime_ns = lifetime_ns
        self._write_factor = WRITE_1H_FACTOR if lifetime_ns == ONE_HOUR_NS else WRITE_FACTOR
        self._memory = PrefixMemory(lifetime_ns)
        self._habits = Habits()

    def plan(
        self,
        prompt: Prompt,
        room: Room,
        *,
        cache: Hashable,
        minimum_tokens: int,
        now_ns: int,
        allowance: Allowance | None,
    ) -> Plan:
        """Requests with the same `cache` share entries. With no `allowance`, every good bet is made."""
        cuts = self._memory.note_sending(prompt, cache, now_ns)
        entry = _last([cut for cut in cuts if cut.history.cached_until_ns > now_ns])
        program_entry = _last([cut for cut in cuts if cut.history.cached_by_program_until_ns > now_ns])
        plan = Plan(cuts, now_ns, allowance, entry, program_entry)
        open_cuts = [
            cut
            for cut in cuts
            if cut.tokens >= minimum_tokens
            and (cut.program_lifetime_ns or room.accepts(cut.section, cut.prefix))
        ]
        bets = self._bets(plan, open_cuts, hash((cache, prompt.tools.id, prompt.system.id)))
        if cuts:
            cuts[-1].history.has_ended_a_request = True
        if room.free_slots > 0 and open_cuts:
            last = self._last_breakpoint(plan, bets, open_cuts, room)
            plan.added = sorted(_worth_a_slot(plan, last, bets, open_cuts)[: room.free_slots], key=_number)
        for cut in plan.marked:
            cut.history.being_written_until_ns = now_ns + WRITING_NS
        return plan

    def settle(self, plan: Plan, usage: Usage | None) -> Usage | None:
        """Learn from a call's counters. Returns the usage that the unchanged request would have had.

        `usage` is None for a call that gave none. What was reserved for it then stays spent.
        """
        for cut in plan.marked:
            cut.history.being_written_until_ns = 0
        for trial in plan.trials:
            trial.readable_ns = 0
        if usage is None:
            return None
        if usage.input_tokens and plan.cuts:
            self._learn(plan, first_pass(usage))
        unchanged = _without_our_breakpoints(plan, usage)
        if plan.allowance:
            plan.allowance.settle(
                reserved=plan.reserved,
                unchanged=_cost(unchanged),
                paid=_cost(usage),
                has_read_failed=plan.has_read_failed,
            )
        return unchanged

    def _bets(self, plan: Plan, open_cuts: list[Cut], prompt_key: int) -> list[_Bet]:
        """The last cut of each kind that is not cached, in order. Each counts as a trial of its kind."""
        goes_on = any(cut.history.has_ended_a_request for cut in plan.cuts)
        last_of_kind = {
            _kind_of(cut, open_cuts[-1], goes_on): cut
            for cut in open_cuts
            if cut.number > _number(plan.entry)
        }
        last_of_kind.pop(None, None)
        bets = []
        for kind, cut in sorted(last_of_kind.items(), key=lambda item: item[1].number):
            bets.append(_Bet(cut, self._habits.chance_of_return(prompt_key, kind)))
            plan.trials.append(self._habits.start_trial(prompt_key, kind, plan.started_ns + WRITING_NS))
            cut.history.trials += (plan.trials[-1],)
        return bets

    def _last_breakpoint(self, plan: Plan, bets: list[_Bet], open_cuts: list[Cut], room: Room) -> Cut | None:
        """The best place for it that can be afforded, or None if the program's own last one is as good."""
        entry, programs_last = plan.entry, _last(plan.programs)
        is_entry_open = any(cut is entry for cut in open_cuts)
        options = self._paying(plan, bets, room)
        if entry and not entry.program_lifetime_ns and not (is_entry_open and room.free_slots > 1):
            # The entry gets no breakpoint of its own, so the last one has to find it by looking back.
            options = [cut for cut in options if _reaches(cut, entry)]
        if entry and is_entry_open and entry.number > _number(programs_last):
            options.append(entry)
        return next((cut for cut in options if self._can_afford(plan, cut)), None)

    def _can_afford(self, plan: Plan, last: Cut) -> bool:
        """If so, the premium on what it writes beyond the program's own breakpoints is reserved."""
        if plan.allowance is None:
            return True
        marked_anyway = _tokens(_last(plan.programs))
        paid_for = max(marked_anyway, _tokens(plan.entry))
        first_unread = plan.cuts[min(_number(plan.entry) + 1, last.number)]
        reserved = plan.allowance.reserve(
            last.tokens - paid_for,
            paid_for - marked_anyway,
            call_tokens=plan.cuts[-1].tokens,
            sendings=first_unread.history.sendings,
        )
        plan.reserved = reserved or 0.0
        return reserved is not None

    def _paying(self, plan: Plan, bets: list[_Bet], room: Room) -> list[Cut]:
        """The cuts up to which a write is expected to gain more than it costs, the best first."""
        start = max(plan.entry, _last(plan.programs), key=_number)
        in_flight = [
            cut.number
            for cut in plan.cuts[_number(start) + 1 :]
            if cut.history.being_written_until_ns > plan.started_ns
        ]
        paying: list[Cut] = []
        tokens, gain, best_gain = _tokens(start), 0.0, 0.0
        for cut, chance in bets:
            is_unmeasured = room.has_unknown_size and cut.history.sendings == 1
            if (in_flight and cut.number >= in_flight[0]) or (is_unmeasured and plan.allowance):
                break
            if cut.number > _number(start):
                # A prefix that comes back is read, where it would otherwise be written then.
                gain_per_token = chance * (self._write_factor - READ_FACTOR) - (self._write_factor - 1)
                gain += (cut.tokens - tokens) * gain_per_token
                tokens = cut.tokens
            if gain > best_gain:
                best_gain = gain
                paying.append(cut)
        return paying[::-1]

    def _learn(self, plan: Plan, counts: Usage) -> None:
        read, cached = counts.cache_read_tokens, counts.cache_read_tokens + counts.cache_write_tokens
        marked, entry = plan.marked, plan.entry
        if counts.passes == 1:
            self._memory.measure(plan.cuts, counts.input_tokens, _last(marked), cached)
        if entry and any(_reaches(cut, entry) for cut in marked):
            plan.has_read_failed = read * SIZE_TOLERANCE < entry.tokens
            entry.history.cached_until_ns = 0 if plan.has_read_failed else plan.started_ns + self._lifetime_ns
        if not cached:
            return
        for cut in marked:
            history, until_ns = cut.history, plan.started_ns + (cut.program_lifetime_ns or self._lifetime_ns)
            # Before the end of what was read, a breakpoint renews an entry but makes none.
            if cut.tokens * SIZE_TOLERANCE >= read or history.cached_until_ns > plan.started_ns:
                history.cached_until_ns = until_ns
            if cut.program_lifetime_ns:
                history.cached_by_program_until_ns = until_ns


def _kind_of(cut: Cut, last: Cut, goes_on: bool) -> Hashable:
    """What the cut has in common with those of other requests. None for one that no request will end at."""
    history, prefix = cut.history, cut.prefix
    if history.sendings > 1:
        return "sent before", min(history.sendings, _SENDINGS_TOLD_APART), cut.section, goes_on
    if cut.section != MESSAGES:
        return "new", cut.section, cut.section == SYSTEM and prefix.count == 1
    if cut is last:
        if prefix.block.kind == "tool_result":
            return TOOL_RESULT
        return NEXT_TURN if goes_on else "the end of a first turn"
    if prefix.message < last.prefix.message:
        return None if goes_on else "a new history"
    return "before the question", min(prefix.index, _BLOCKS_TOLD_APART), goes_on


def _worth_a_slot(plan: Plan, last: Cut | None, bets: list[_Bet], open_cuts: list[Cut]) -> list[Cut]:
    """The most valuable first. All up to the last breakpoint is written anyway, so those before are free."""
    entry, wanted = plan.entry, list[Cut | None]()
    if last is None:
        # The program marks enough. It may still write a known prefix again, or look back too little.
        if entry and not any(_reaches(cut, entry) for cut in plan.programs):
            wanted.append(entry)
        wanted += [cut for cut, _ in reversed(bets) if cut.history.sendings > 1]
    else:
        tools, system = ([cut for cut in open_cuts if cut.section == each] for each in (TOOLS, SYSTEM))
        by_worth = sorted(bets, key=lambda bet: bet.cut.tokens * bet.chance, reverse=True)
        wanted += last, entry, _last(tools + system), *system[:1], *(cut for cut, _ in by_worth), _last(tools)
    end = _number(last or _last(plan.programs))
    free = {cut.number for cut in open_cuts if cut.number <= end and not cut.program_lifetime_ns}
    return list({cut.number: cut for cut in wanted if cut and cut.number in free}.values())


def _without_our_breakpoints(plan: Plan, usage: Usage) -> Usage:
    """Exact for a program with no breakpoints. For one with its own, it rests on estimated lengths."""
    entry, program_entry, programs_last = plan.entry, plan.program_entry, _last(plan.programs)
    if not plan.added and (entry is program_entry or programs_last is None):
        return usage
    cached = min(round(_tokens(programs_last)), usage.cache_read_tokens + usage.cache_write_tokens)
    read = min(usage.cache_read_tokens, cached)
    if entry and entry is not program_entry and usage.cache_read_tokens <= entry.tokens * SIZE_TOLERANCE:
        read = min(read, round(_tokens(program_entry)))
    return replace(
        usage,
        fresh_tokens=usage.input_tokens - cached,
        cache_read_tokens=read,
        cache_write_tokens=cached - read,
        cache_write_1h_tokens=min(usage.cache_write_1h_tokens, cached - read),
    )


def _cost(usage: Usage) -> float:
    """Of the input, in fresh tokens."""
    written = usage.cache_write_tokens * WRITE_FACTOR
    for_an_hour = usage.cache_write_1h_tokens * (WRITE_1H_FACTOR - WRITE_FACTOR)
    return usage.fresh_tokens + usage.cache_read_tokens * READ_FACTOR + written + for_an_hour


def _reaches(marked: Cut, entry: Cut) -> bool:
    """Whether a breakpoint finds the entry when it looks back."""
    distance = marked.lookback_position - entry.lookback_position
    return marked.number >= entry.number and distance < LOOKBACK_POSITIONS


def _last(cuts: Sequence[Cut]) -> Cut | None:
    return cuts[-1] if cuts else None


def _number(cut: Cut | None) -> int:
    return cut.number if cut else -1


def _tokens(cut: Cut | None) -> float:
    return cut.tokens if cut else 0.0
