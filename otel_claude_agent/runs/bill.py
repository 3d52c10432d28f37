"""What filled the bill: the cost of a run's calls, split over the blocks that their prompts held."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest
from itertools import pairwise
from operator import attrgetter
from sys import intern
from typing import Any, NamedTuple

from msgspec import Struct

from otel_claude_agent.cache.conversations import Conversations, PromptCall
from otel_claude_agent.cache.encoding import BY_AGENT, Envelope, PromptDecoder, open_envelope
from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.prompt import SECTION_NAMES, Block, Prefix, location
from otel_claude_agent.cache.rules import ONE_HOUR_NS
from otel_claude_agent.cache.sizes import BlockSizes
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.pricing.prices import Tariff
from otel_claude_agent.pricing.rates import TokenRates
from otel_claude_agent.runs.attributes import Attributes, amount_of, label_of, model_of
from otel_claude_agent.spans import names

PartKey = tuple[str, str | None]
"""A kind, and the name of the tool where there is one."""

_UNKNOWN, _OUTPUT, _THINKING, _SERVER_TOOL = (
    (kind, None) for kind in ("unknown", "output", "thinking", "server_tool")
)
_NO_RATES = TokenRates(0.0, 0.0, 0.0, 0.0, 0.0)
_CALLS_SEARCHED_FOR_AN_EDIT = 5000
_LARGEST_BLOCKS = 10
_REPEATS_THAT_MAKE_A_LOOP = 3
_MILLISECOND = 1_000_000


class BilledCall(Struct, eq=False):
    """As much of one model call as the bill needs."""

    model: str
    start_ns: int
    usage: Usage
    cost_usd: float
    rates: TokenRates
    """All zero for a call with no known rates."""
    encoded_prompt: str | None
    asked_for_tool: bool = False
    cause: str | None = None
    lost_usd: float = 0.0
    site: str | None = None
    """The line of the app that made it, as `path:line`."""
    conversation: str | None = None
    step: int | None = None

    # Known once it is in a `Bill`.
    sent: PromptCall | None = None
    previous: BilledCall | None = None
    """The call whose history this one continues."""
    opener: BilledCall | None = None
    """The first call of that conversation. None for that call itself."""

    @classmethod
    def of(
        cls,
        attributes: Attributes,
        start_ns: int,
        usage: Usage,
        tariff: Tariff | None,
        *,
        site: str | None = None,
        conversation: str | None = None,
        step: int | None = None,
    ) -> BilledCall:
        """From a chat span. `site`, `conversation` and `step` may also be set later."""
        cause = label_of(attributes, names.CACHE_CAUSE)
        return cls(
            intern(model_of(attributes)),
            start_ns,
            usage,
            amount_of(attributes, names.COST) or 0.0,
            _rates_of(tariff, usage) if tariff else _NO_RATES,
            label_of(attributes, names.PROMPT),
            attributes.get(names.STOP_REASON) == "tool_use",
            cause and intern(cause),
            (amount_of(attributes, names.CACHE_LOST) or 0.0) if cause else 0.0,
            site and intern(site),
            conversation,
            step,
        )

    @property
    def price_factor(self) -> float:
        """What it was billed, over what its tokens cost at `rates`: the run may have had other prices."""
        usage, rates = self.usage, self.rates
        listed = self.input_cost + (usage.output_tokens or 0) * rates.output
        if not listed:
            return 0.0
        return min(self.cost_usd / listed, 1.0) if usage.web_searches else self.cost_usd / listed

    @property
    def input_cost(self) -> float:
        usage, (fresh, _, read, write, write_1h) = self.usage, self.rates
        return (
            usage.fresh_tokens * fresh
            + usage.cache_read_tokens * read
            + usage.cache_write_tokens * write
            + usage.cache_write_1h_tokens * (write_1h - write)
        )


def _rates_of(tariff: Tariff, usage: Usage) -> TokenRates:
    plain = replace(usage, iterations=())
    if (cost := tariff.cost(plain)) is None:
        return _NO_RATES

    def one_more(*counters: str) -> float:
        more = {name: (getattr(plain, name) or 0) + 1 for name in counters}
        return (tariff.cost(replace(plain, **more)) or 0.0) - cost  # type: ignore[arg-type]

    counters = ("fresh_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    return TokenRates(*[*map(one_more, counters), one_more("cache_write_tokens", "cache_write_1h_tokens")])


@dataclass(slots=True)
class Part:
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
    first_call: BilledCall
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
    first_call: BilledCall
    """The first model call whose prompt has it."""

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "times": self.times,
            "costUsd": self.cost_usd,
            "step": self.first_call.step,
        }


class PromptBlock(NamedTuple):
    location: str
    kind: str
    """A part's kind, or `tool_use`."""
    name: str | None
    tokens: int
    marker: str | None
    """`5m` or `1h`."""
    billed_as: str
    """`read`, `written` or `fresh`."""
    status: str
    """Against the request before: `same`, `moved`, `changed` or `new`."""


class PromptChange(NamedTuple):
    """How a prompt differs from that of the call that it continues."""

    location: str | None
    """The first block or setting that differs. None if it only adds to the other."""
    added_blocks: int
    added_tokens: int
    removed_blocks: int
    removed_tokens: int


def part_of(block: Block) -> PartKey:
    return ("assistant", None) if block.kind in ("tool_use", "thinking") else (block.kind, block.name)


class Bill:
    """Give it each billed call once, in any order. Time and memory are linear in the size of the spans."""

    def __init__(self, calls: Iterable[BilledCall], context: Iterable[BilledCall] = ()) -> None:
        """`context` is calls that are not to be counted, but may describe blocks of those that are."""
        self.calls = sorted(calls, key=attrgetter("start_ns"))
        self.originals: dict[Block, tuple[Block, int]] = {}
        """For each block that has variants, the first of them and the weight that the two share."""
        self._prefixes: list[Prefix] = []
        """Every distinct prefix, each after the shorter ones."""
        self._first_calls: list[BilledCall] = []
        """For each of those, the first call that had it."""
        self._decode(context)
        self._link_and_measure()

    @cached_property
    def cost_usd(self) -> float:
        return sum(call.cost_usd for call in self.calls)

    @cached_property
    def parts(self) -> list[Part]:
        """Costliest first. They add up to `cost_usd`."""
        return sorted(self._split.parts.values(), key=lambda part: -part.cost_usd)

    @cached_property
    def costly_blocks(self) -> list[CostlyBlock]:
        """The ten blocks of messages that cost most, such as one huge tool result."""
        costs, sends = self._split.block_costs, self._split.block_sends
        blocks = (block for block in costs if block.kind not in ("tool_definitions", "system", "unknown"))
        found: dict[Block, CostlyBlock | None] = dict.fromkeys(nlargest(_LARGEST_BLOCKS, blocks, costs.get))  # type: ignore[arg-type]
        for prefix, call in zip(self._prefixes, self._first_calls, strict=True):
            block = prefix.block
            if found.get(block, True) is None and call.sent:
                part = Part(*part_of(block), block.tokens, sends[block], costs[block])
                sections = call.sent.prompt.sections
                section = next(n for n, last in enumerate(sections) if last.first(prefix.count) is prefix)
                found[block] = CostlyBlock(part, call, location(section, prefix))
        return [each for each in found.values() if each]

    @cached_property
    def unused_tools(self) -> list[Part]:
        """The definitions of tools that were offered and never called, costliest first."""
        called = {
            each.block.name for each in self._prefixes if each.block.kind in ("tool_use", "tool_result")
        }
        # The last reply of a conversation is in no prompt, so any tool that it could have called counts.
        unseen = {
            call.sent.prompt.tools for call in self.calls if call.sent and _may_have_called(call, call.sent)
        }
        called |= {prefix.block.name for tools in unseen for prefix in tools.after()}
        return [
            part
            for part in self.parts
            if part.kind == "tool_definitions" and part.name not in {*called, None}
        ]

    @cached_property
    def repeated_calls(self) -> list[RepeatedCall]:
        """Costliest first."""
        costs = self._split.block_costs
        loops: dict[tuple[Any, ...], RepeatedCall] = {}
        awaited: dict[str | None, list[RepeatedCall | None]] = defaultdict(list)
        counted = set()
        for prefix, call in zip(self._prefixes, self._first_calls, strict=True):
            block = prefix.block
            if block.kind not in ("tool_use", "tool_result") or block in counted:
                continue
            counted.add(block)
            if block.kind == "tool_use":
                key = (call.opener or call, block.name, block.sketch)
                repeat = loops.get(key)
                awaited[block.name].append(repeat)
                if repeat is None:
                    loops[key] = RepeatedCall(block.name, 1, 0.0, call)
                else:
                    repeat.times += 1
            else:
                repeat = awaited[block.name].pop(0) if awaited[block.name] else None
            if repeat:
                repeat.cost_usd += costs[block]
        found = (loop for loop in loops.values() if loop.times >= _REPEATS_THAT_MAKE_A_LOOP)
        return sorted(found, key=lambda loop: -loop.cost_usd)

    def blocks_of(self, call: BilledCall) -> list[PromptBlock]:
        """Empty for a call whose span has no prompt."""
        if (sent := call.sent) is None:
            return []
        prompt, before = sent.prompt, call.previous and call.previous.sent
        scale = scale_of(sent)
        lifetimes = {(section, prefix.count): ns for section, prefix, ns in prompt.markers}
        rows = []
        for section, last in enumerate(prompt.sections):
            old = before.prompt.sections[section].after() if before else []
            old_places = {(each.message, each.index): each.block.fingerprint for each in old}
            old_blocks = set(old_places.values())
            for prefix in last.after():
                block, lifetime_ns = prefix.block, lifetimes.get((section, prefix.count))
                middle = (prompt.tokens_to(section, prefix) - block.tokens / 2) * scale
                was = old_places.get((prefix.message, prefix.index))
                status = (
                    "same"
                    if was == block.fingerprint
                    else "moved"
                    if block.fingerprint in old_blocks
                    else None
                )
                rows.append(
                    PromptBlock(
                        location(section, prefix),
                        block.kind,
                        block.name,
                        round(block.tokens * scale),
                        ("1h" if lifetime_ns == ONE_HOUR_NS else "5m") if lifetime_ns else None,
                        "read" if middle < sent.read else "written" if middle < sent.cached else "fresh",
                        status or ("new" if was is None else "changed"),
                    )
                )
        return rows

    def change_of(self, call: BilledCall) -> PromptChange | None:
        """None for a call that continues none."""
        if call.sent is None or call.previous is None or call.previous.sent is None:
            return None
        new, old = call.sent.prompt, call.previous.sent.prompt
        place = old.settings.first_change(new.settings)
        added: dict[int, float] = {}
        removed: dict[int, float] = {}
        for section in reversed(range(len(SECTION_NAMES))):
            mine, theirs = new.sections[section], old.sections[section]
            count = mine.shared_with(theirs).count
            gone, come = theirs.after(count), mine.after(count)
            if gone or (come and mine is not new.messages):
                place = location(section, (come or gone)[0])
            added |= {each.block.fingerprint: each.block.tokens for each in come}
            removed |= {each.block.fingerprint: each.block.tokens for each in gone}
        come_tokens = [tokens for block, tokens in added.items() if block not in removed]
        gone_tokens = [tokens for block, tokens in removed.items() if block not in added]
        return PromptChange(
            place, len(come_tokens), round(sum(come_tokens)), len(gone_tokens), round(sum(gone_tokens))
        )

    def contexts(self) -> Iterator[tuple[BilledCall, dict[PartKey, int]]]:
        """Each call, in the order of time, with its input tokens by part."""
        totals: dict[Prefix, Mapping[PartKey, float]] = {}
        for call in self.calls:
            context: dict[PartKey, int] = {}
            if sent := call.sent:
                scale, whole = scale_of(sent), defaultdict[PartKey, float](float)
                for last in sent.prompt.sections:
                    for part, tokens in _tokens_by_part(last, totals).items():
                        whole[part] += tokens
                context = {part: round(tokens * scale) for part, tokens in whole.items()}
            if (rest := call.usage.input_tokens - sum(context.values())) > len(context):
                part = _SERVER_TOOL if sent else _UNKNOWN
                context[part] = context.get(part, 0) + rest
            yield call, context

    def _decode(self, context: Iterable[BilledCall]) -> None:
        decoders: dict[int, PromptDecoder] = defaultdict(PromptDecoder)
        everything = sorted([*context, *self.calls], key=attrgetter("start_ns"))
        waiting: list[BilledCall] = []
        # A span may refer to blocks that one which started later describes, so those go second.
        for calls in (everything, waiting):
            for call in calls:
                call.sent = call.previous = call.opener = None
                if call.encoded_prompt and (envelope := open_envelope(call.encoded_prompt)):
                    decoder = decoders[envelope.cache]
                    if calls is waiting or decoder.knows_all_of(envelope):
                        call.sent = _prompt_call(call, envelope, decoder)
                    else:
                        waiting.append(call)
        for decoder in decoders.values():
            self.originals |= decoder.variants.originals

    def _link_and_measure(self) -> None:
        calls = {call.sent: call for call in self.calls if call.sent}
        by_cache: dict[int, list[PromptCall]] = defaultdict(list)
        for sent in calls:
            by_cache[sent.cache].append(sent)
        sizes = {cache: BlockSizes(self.originals) for cache in by_cache}
        for cache, same_cache in by_cache.items():
            sizes[cache].note_reads(same_cache)
        recent = Generations[PromptCall](_CALLS_SEARCHED_FOR_AN_EDIT)
        conversations = Conversations({}, recent)
        for sent, call in calls.items():
            recent.spend(1)
            if (before := conversations.add(sent)) is not None:
                call.previous = previous = calls[before]
                call.opener = previous.opener or previous
            new = sizes[sent.cache].measure(sent, before)
            self._prefixes += new
            self._first_calls += [call] * len(new)

    @cached_property
    def _split(self) -> _Split:
        split = _Split()
        for call in self.calls:
            split.add(call)
        split.settle(self._prefixes)
        return split


def _prompt_call(call: BilledCall, envelope: Envelope, decoder: PromptDecoder) -> PromptCall | None:
    usage, prompt = call.usage, decoder.decode(envelope)
    fresh, read, written = envelope.first_pass or (
        usage.fresh_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
    )
    if not (fresh + read + written and prompt.weight):
        return None
    started_ns = call.start_ns + envelope.clock_offset_ms * _MILLISECOND
    return PromptCall(
        prompt,
        envelope.cache,
        started_ns,
        started_ns + envelope.answered_ms * _MILLISECOND,
        fresh + read + written,
        read,
        read + written,
        usage.output_tokens or 0,
        not prompt.is_edited and not (prompt.has_server_tools and envelope.first_pass is None),
        bool(envelope.flags & BY_AGENT),
    )


def _may_have_called(call: BilledCall, sent: PromptCall) -> bool:
    return call.asked_for_tool and not sent.is_continued


def scale_of(sent: PromptCall) -> float:
    """What makes the sizes of a call's blocks add up to its count. What the server added is left out."""
    scale = sent.total / sent.prompt.tokens
    return scale if sent.is_measured or not sent.prompt.has_server_tools else min(scale, 1.0)


def _tokens_by_part(last: Prefix, totals: dict[Prefix, Mapping[PartKey, float]]) -> Mapping[PartKey, float]:
    tokens, prefix = defaultdict[PartKey, float](float), last
    while prefix.count and prefix not in totals:
        tokens[part_of(prefix.block)] += prefix.block.tokens
        prefix = prefix.before
    for part, earlier in totals.get(prefix, {}).items():
        tokens[part] += earlier
    totals[last] = tokens
    return tokens


class _Split:
    """Splits costs over blocks without visiting each block of each call.

    A call pays one rate for a whole prefix. That is noted on the prefix, and handed to its blocks at the end.
    """

    def __init__(self) -> None:
        self.parts: dict[PartKey, Part] = {}
        self.block_costs: dict[Block, float] = defaultdict(float)
        self.block_sends: dict[Block, int] = defaultdict(int)
        self._rates: dict[Prefix, float] = defaultdict(float)
        self._sections: list[tuple[Prefix, Prefix, Prefix]] = []

    def add(self, call: BilledCall) -> None:
        usage, factor, rest = call.usage, call.price_factor, call.cost_usd
        rate, thinking = call.rates.output * factor, usage.thinking_tokens
        if output := usage.output_tokens:
            thinking = min(thinking, output)
            rest -= output * rate
            self._add_own(_OUTPUT, output - thinking, (output - thinking) * rate)
            if thinking:
                self._add_own(_THINKING, thinking, thinking * rate)
        if call.sent is None or not factor:
            if usage.web_searches and factor:
                self._add_own(_SERVER_TOOL, 0, fees := rest - call.input_cost * factor)
                rest -= fees
            if call.sent is None or rest:
                self._add_own(_UNKNOWN, 0 if call.sent else usage.input_tokens, rest)
                rest = 0.0
        if call.sent is not None:
            rest -= self._add_prompt(call, call.sent, factor)
            if abs(rest) > 1e-9:
                added = usage.input_tokens - call.sent.prompt.tokens * scale_of(call.sent)
                is_servers = call.sent.prompt.has_server_tools
                self._add_own(_SERVER_TOOL if is_servers else _UNKNOWN, max(added, 0), rest)

    def _add_own(self, key: PartKey, tokens: float, cost: float) -> None:
        part = self.parts.get(key) or self.parts.setdefault(key, Part(*key))
        part.tokens += tokens
        part.calls += 1
        part.cost_usd += cost

    def _add_prompt(self, call: BilledCall, sent: PromptCall, factor: float) -> float:
        """Returns what the prompt cost."""
        sections, scale = sent.prompt.sections, scale_of(sent)
        self._sections.append(sections)
        fresh, _, read, write, write_1h = call.rates
        total = sent.prompt.tokens * scale
        for_an_hour = min(sent.read + call.usage.cache_write_1h_tokens, sent.cached)
        # The whole prompt pays the fresh rate, and each shorter stretch the difference to the rate after it.
        stretches = ((total, fresh), (sent.cached, write), (for_an_hour, write_1h), (sent.read, read))
        cost = paid = 0.0
        for (end, rate), (next_end, _) in pairwise((*stretches, (0, 0.0))):
            end = min(end, total)
            if end > next_end:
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
                self.block_costs[last.block] -= (last.tokens - tokens) * rate
                return
            self._rates[last] += rate
            tokens -= last.tokens

    def settle(self, prefixes: list[Prefix]) -> None:
        rates, costs, block_sends = self._rates, self.block_costs, self.block_sends
        sends = Counter(last for sections in self._sections for last in sections)
        for prefix in reversed(prefixes):
            block, rate, times = prefix.block, rates.pop(prefix, 0.0), sends.pop(prefix, 0)
            costs[block] += block.tokens * rate
            block_sends[block] += times
            rates[prefix.before] += rate
            sends[prefix.before] = sends.get(prefix.before, 0) + times
        bits: dict[PartKey, int] = {}
        for block, cost in costs.items():
            key = part_of(block)
            part = self.parts.get(key) or self.parts.setdefault(key, Part(*key))
            part.tokens += block.tokens
            part.cost_usd += cost
            bits.setdefault(key, 1 << len(bits))
        held: dict[Prefix, int] = {}
        for prefix in prefixes:
            held[prefix] = held.get(prefix.before, 0) | bits[part_of(prefix.block)]
        carried = Counter(held.get(a, 0) | held.get(b, 0) | held.get(c, 0) for a, b, c in self._sections)
        keys = list(bits)
        for mask, times in carried.items():
            while mask:
                highest = mask.bit_length() - 1
                self.parts[keys[highest]].calls += times
                mask ^= 1 << highest
        self._sections = []
