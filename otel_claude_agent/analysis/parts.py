"""What filled the bill: the cost of calls, split over the blocks that their prompts held."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from heapq import nlargest
from typing import Any

from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import EMPTY, Block, Prefix, location
from otel_claude_agent.runs.calls import CallRow

PartKey = tuple[str, str | None]
"""A kind, and the name of the tool where there is one."""

UNKNOWN, SERVER_TOOL = ("unknown", None), ("server_tool", None)
_OUTPUT, _THINKING = ("output", None), ("thinking", None)
COSTLY_BLOCKS = 10
_ROUNDING_USD = 1e-9
_BLOCKS_WATCHED = 100
"""The costliest new blocks of each batch are followed into later ones, where they may yet top the list."""
_REPEATS_THAT_MAKE_A_LOOP = 3
"""A second call with the same arguments is an ordinary retry."""


@dataclass(slots=True)
class Part:
    """One kind of text in a bill, such as the system prompt or the results of one tool."""

    kind: str
    name: str | None
    tokens: float = 0
    """Each distinct block counts once."""
    calls: int = 0
    """How many requests carried it."""
    cost_usd: float = 0.0

    def to_json(self) -> dict[str, Any]:
        figures = {"tokens": round(self.tokens), "calls": self.calls, "costUsd": self.cost_usd}
        return {"kind": self.kind, "name": self.name, **figures}


@dataclass(slots=True)
class CostlyBlock:
    """One block, over all the times that it was sent."""

    part: Part
    first_call: CallRow
    location: str

    def to_json(self) -> dict[str, Any]:
        return {**self.part.to_json(), "step": self.first_call.step, "location": self.location}


@dataclass(slots=True)
class RepeatedCall:
    """A tool that one conversation called again and again with the same arguments."""

    name: str | None
    times: int
    cost_usd: float
    """Of carrying the repeats and their results in later prompts."""
    first_call: CallRow
    """The first model call whose prompt has it."""

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "times": self.times,
            "costUsd": self.cost_usd,
            "step": self.first_call.step,
        }


def part_of(block: Block) -> PartKey:
    """All that the model said earlier is one part."""
    return ("assistant", None) if block.kind in ("tool_use", "thinking") else (block.kind, block.name)


class CostAllocator:
    """Splits costs over blocks without visiting each block of each call.

    A call pays one rate for a whole prefix. That is noted on the prefix, and `settle` hands it to the blocks.
    """

    def __init__(self) -> None:
        self._parts: dict[PartKey, Part] = {}
        self._costly: dict[int, CostlyBlock] = {}
        """By fingerprint, as are the repeats: a block that was let go and rebuilt is another object."""
        self._called: set[str | None] = {None}
        self._loops: dict[Hashable, RepeatedCall] = {}
        self._repeats: dict[int, RepeatedCall] = {}
        self._awaited: dict[str | None, list[RepeatedCall | None]] = defaultdict(list)
        self._other_costly: list[CostlyBlock] = []
        self._other_loops: list[RepeatedCall] = []
        # The rest are for the calls since the last `settle`.
        self._rates: dict[Prefix, float] = defaultdict(float)
        self._sections: list[tuple[Prefix, Prefix, Prefix]] = []
        self._overpaid: dict[Block, float] = defaultdict(float)
        """What a block was charged for its end, where a rate stops in the middle of it."""
        self._new: dict[Block, tuple[Prefix, CallRow]] = {}

    @property
    def parts(self) -> list[Part]:
        return sorted(self._parts.values(), key=lambda part: -part.cost_usd)

    @property
    def costly_blocks(self) -> list[CostlyBlock]:
        blocks = [*self._costly.values(), *self._other_costly]
        return nlargest(COSTLY_BLOCKS, blocks, key=lambda each: each.part.cost_usd)

    @property
    def unused_tools(self) -> list[Part]:
        return [
            part for part in self.parts if part.kind == "tool_definitions" and part.name not in self._called
        ]

    @property
    def repeated_calls(self) -> list[RepeatedCall]:
        loops = [*self._loops.values(), *self._other_loops]
        found = (loop for loop in loops if loop.times >= _REPEATS_THAT_MAKE_A_LOOP)
        return sorted(found, key=lambda loop: -loop.cost_usd)

    def add_blocks(self, call: CallRow, prefixes: list[Prefix]) -> None:
        """The prefixes whose last block this call is the first to send."""
        for prefix in prefixes:
            block = prefix.block
            self._new[block] = prefix, call
            if block.kind == "tool_use":
                self._called.add(block.name)
                key = call.first_of_conversation, block.name, block.sketch
                repeat = self._loops.get(key)
                self._awaited[block.name].append(repeat)
                if repeat is None:
                    self._loops[key] = RepeatedCall(block.name, 1, 0.0, call)
                else:
                    repeat.times += 1
                    self._repeats[block.fingerprint] = repeat
            elif block.kind == "tool_result":
                awaited = self._awaited[block.name]
                if awaited and (repeat := awaited.pop(0)):
                    self._repeats[block.fingerprint] = repeat

    def add_unseen_calls(self, tools: Prefix) -> None:
        """The last reply of a conversation is in no prompt, so any tool that it could have called counts."""
        self._called.update(prefix.block.name for prefix in tools.after())

    def add(self, call: CallRow) -> None:
        usage, factor, sent = call.usage, call.price_factor, call.sent
        rest = self.add_output(call, factor)
        if sent is None or not factor:
            if usage.web_searches and factor:
                self._add_own(SERVER_TOOL, 0, fees := rest - call.input_cost * factor)
                rest -= fees
            if sent is None or rest:
                self._add_own(UNKNOWN, 0 if sent else usage.input_tokens, rest)
                rest = 0.0
        if sent is not None:
            rest -= self._add_prompt(call, sent, factor)
            added = usage.input_tokens - sent.prompt.tokens * sent.scale
            self.add_rest(added, rest, has_server_tools=sent.prompt.has_server_tools)

    def add_output(self, call: CallRow, factor: float) -> float:
        """`factor` is the call's `price_factor`. Returns the rest of its cost."""
        output = call.usage.output_tokens
        if not output:
            return call.cost_usd
        rate, thinking = call.rates.output * factor, min(call.usage.thinking_tokens, output)
        self._add_own(_OUTPUT, output - thinking, (output - thinking) * rate)
        if thinking:
            self._add_own(_THINKING, thinking, thinking * rate)
        return call.cost_usd - output * rate

    def add_rest(self, tokens: float, cost: float, *, has_server_tools: bool) -> None:
        """What a call cost beyond its prompt and its output."""
        if abs(cost) > _ROUNDING_USD:
            self._add_own(SERVER_TOOL if has_server_tools else UNKNOWN, max(tokens, 0), cost)

    def add_findings(
        self, called_tools: Iterable[str], costly: Iterable[CostlyBlock], loops: Iterable[RepeatedCall]
    ) -> None:
        """Those of calls whose cost was split elsewhere."""
        self._called.update(called_tools)
        self._other_costly += costly
        self._other_loops += loops

    def part(self, key: PartKey) -> Part:
        return self._parts.get(key) or self._parts.setdefault(key, Part(*key))

    def _add_own(self, key: PartKey, tokens: float, cost: float) -> None:
        part = self.part(key)
        part.tokens += tokens
        part.calls += 1
        part.cost_usd += cost

    def _add_prompt(self, call: CallRow, sent: PromptCall, factor: float) -> float:
        """Returns what the prompt cost."""
        sections, scale = sent.prompt.sections, sent.scale
        self._sections.append(sections)
        fresh, _, read, write, write_1h = call.rates
        total = sent.prompt.tokens * scale
        for_an_hour = min(sent.read + call.usage.cache_write_1h_tokens, sent.cached)
        # The whole prompt pays the fresh rate, and each shorter stretch the difference to the rate after it.
        stretches = (
            (sent.cached, total, fresh),
            (for_an_hour, sent.cached, write),
            (sent.read, for_an_hour, write_1h),
            (0, sent.read, read),
        )
        cost = paid = 0.0
        for start, end, rate in stretches:
            if end > total:
                end = total
            if end > start:
                cost += end * (rate - paid) * factor
                self._charge(sections, end / scale, (rate - paid) * factor * scale)
                paid = rate
        return cost

    def _charge(self, sections: tuple[Prefix, Prefix, Prefix], tokens: float, rate: float) -> None:
        """Charge the first `tokens` of a prompt."""
        for last in sections:
            if tokens < last.tokens:
                last = last.within(tokens)
                self._rates[last] += rate
                self._overpaid[last.block] += (last.tokens - tokens) * rate
                return
            self._rates[last] += rate
            tokens -= last.tokens

    def settle(self) -> None:
        """Hands what the prefixes were charged to their blocks.

        Call it after the last call, and as often before as memory asks for.
        """
        costs, sends = self.unsettled_costs()
        self._watch_costliest(costs)
        for block, cost in costs.items():
            part = self._parts[part_of(block)]
            part.cost_usd += cost
            if block in self._new:
                part.tokens += block.tokens
            if costly := self._costly.get(block.fingerprint):
                costly.part.cost_usd += cost
                costly.part.calls += sends[block]
            if repeat := self._repeats.get(block.fingerprint):
                repeat.cost_usd += cost
        # A call that was made once is remembered for one more round, in case its loop has only begun.
        recent = {call for _, call in self._new.values()}
        self._loops = {
            key: loop for key, loop in self._loops.items() if loop.times > 1 or loop.first_call in recent
        }
        for since_then in (self._rates, self._sections, self._overpaid, self._new):
            since_then.clear()

    def unsettled_costs(self) -> tuple[dict[Block, float], dict[Block, int]]:
        """What each block cost in the calls since the last `settle`, and how often it was sent.

        Ask once, and in place of `settle`.
        """
        return self._costs_of_blocks(self._count_calls())

    def _costs_of_blocks(self, prefixes: list[Prefix]) -> tuple[dict[Block, float], dict[Block, int]]:
        """What each block cost, and how often it was sent. Each prefix hands its rate to the one before."""
        rates, costs, sends = self._rates, defaultdict[Block, float](float), defaultdict[Block, int](int)
        times = defaultdict(int, Counter([last for sections in self._sections for last in sections]))
        for prefix in reversed(prefixes):
            block, rate, sent = prefix.block, rates.get(prefix, 0.0), times[prefix]
            costs[block] += block.tokens * rate
            sends[block] += sent
            rates[prefix.before] += rate
            times[prefix.before] += sent
        for block, cost in self._overpaid.items():
            costs[block] -= cost
        return costs, sends

    def _count_calls(self) -> list[Prefix]:
        """Count the calls that carried each part. Returns all their prefixes, each after the shorter ones."""
        bits: dict[PartKey, int] = {}
        held = {EMPTY: 0}
        """For each prefix, a bit for each part that it has."""
        carried = Counter[int]()
        for sections in self._sections:
            mask = 0
            for last in sections:
                unseen = []
                while last not in held:
                    unseen.append(last)
                    last = last.before
                own = held[last]
                for prefix in reversed(unseen):
                    own = held[prefix] = own | bits.setdefault(part_of(prefix.block), 1 << len(bits))
                mask |= own
            carried[mask] += 1
        parts = [self._parts.setdefault(key, Part(*key)) for key in bits]
        for mask, calls in carried.items():
            while mask:
                parts[highest := mask.bit_length() - 1].calls += calls
                mask ^= 1 << highest
        return list(held)[1:]

    def _watch_costliest(self, costs: dict[Block, float]) -> None:
        blocks = [block for block in self._new if block.kind not in ("tool_definitions", "system", "unknown")]
        for block in nlargest(_BLOCKS_WATCHED, blocks, key=costs.__getitem__):
            prefix, call = self._new[block]
            sections = call.sent.prompt.sections if call.sent else ()
            section = next(n for n, last in enumerate(sections) if last.first(prefix.count) is prefix)
            costly = CostlyBlock(Part(*part_of(block), block.tokens), call, location(section, prefix))
            self._costly.setdefault(block.fingerprint, costly)
