"""A run's calls with their prompts rebuilt and measured, and what they say about its cost."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from otel_claude_agent.cache.conversations import Conversations, PromptCall
from otel_claude_agent.cache.encoding import BY_AGENT, Envelope, PromptDecoder, open_envelope
from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.prompt import SECTION_NAMES, Prefix, location
from otel_claude_agent.cache.rules import ONE_HOUR_NS
from otel_claude_agent.cache.sizes import BlockSizes
from otel_claude_agent.runs.billed_call import BilledCall, scale_of
from otel_claude_agent.runs.parts import SERVER_TOOL, UNKNOWN, CostlyBlock, Part, PartKey, Split, part_of

__all__ = [
    "Bill",
    "BilledCall",
    "CostlyBlock",
    "Part",
    "PartKey",
    "PromptBlock",
    "PromptChange",
    "part_of",
    "scale_of",
]

BATCH_CALLS = 10_000
"""A longer run is read in batches of this many. What none of the last two has used is forgotten."""

STRETCHES = 4
"""A sample of a long run comes from this many stretches of time."""
_SAMPLED_CALLS = 8000
_FEWEST_SAMPLED_CALLS = 25
_MILLISECOND = 1_000_000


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


class Bill:
    """Give it each billed call once, in any order. Time and memory are linear in the size of the spans."""

    def __init__(self, calls: Iterable[BilledCall], context: Iterable[BilledCall] = ()) -> None:
        """`context` is calls that are not to be counted, but may describe blocks of those that are."""
        self.calls = sorted(calls, key=attrgetter("start_ns"))
        self.cost_usd = sum(call.cost_usd for call in self.calls)
        self._context = set(context)
        self._has_all_prompts = len(self.calls) + len(self._context) <= 2 * BATCH_CALLS
        split = _Reading(self.calls, self._context, self._has_all_prompts).split
        self.parts = split.parts
        """Costliest first. They add up to `cost_usd`."""
        self.costly_blocks = split.costly_blocks
        """The ten blocks of messages that cost most, such as one huge tool result."""
        self.unused_tools = split.unused_tools
        """The definitions of tools that were offered and never called, costliest first."""
        self.repeated_calls = split.repeated_calls

    def prompt_of(self, call: BilledCall) -> PromptCall | None:
        """None for a call whose span has no prompt. In a long run the first use reads all of it again."""
        if not self._has_all_prompts:
            self._has_all_prompts = True
            _Reading(self.calls, self._context, keeps_all=True)
        return call.sent

    def blocks_of(self, call: BilledCall) -> list[PromptBlock]:
        """Empty for a call whose span has no prompt."""
        if (sent := self.prompt_of(call)) is None:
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
                if block.fingerprint in old_blocks:
                    status = "same" if was == block.fingerprint else "moved"
                else:
                    status = "new" if was is None else "changed"
                rows.append(
                    PromptBlock(
                        location(section, prefix),
                        block.kind,
                        block.name,
                        round(block.tokens * scale),
                        ("1h" if lifetime_ns == ONE_HOUR_NS else "5m") if lifetime_ns else None,
                        "read" if middle < sent.read else "written" if middle < sent.cached else "fresh",
                        status,
                    )
                )
        return rows

    def change_of(self, call: BilledCall) -> PromptChange | None:
        """None for a call that continues none."""
        if (
            not self.prompt_of(call)
            or call.sent is None
            or call.previous is None
            or call.previous.sent is None
        ):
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
            if sent := self.prompt_of(call):
                scale, whole = scale_of(sent), defaultdict[PartKey, float](float)
                for last in sent.prompt.sections:
                    for part, tokens in _tokens_by_part(last, totals).items():
                        whole[part] += tokens
                context = {part: round(tokens * scale) for part, tokens in whole.items()}
            if (rest := call.usage.input_tokens - sum(context.values())) > len(context):
                part = SERVER_TOOL if sent else UNKNOWN
                context[part] = context.get(part, 0) + rest
            yield call, context


class _Reading:
    """One pass over a run, which fills in each call and splits its cost.

    Unless it `keeps_all`, only a sample of the calls keep their prompts, for the simulator.
    """

    def __init__(self, calls: list[BilledCall], context: set[BilledCall], keeps_all: bool) -> None:
        everything = sorted([*context, *calls], key=attrgetter("start_ns")) if context else calls
        size = max(len(everything), 1) if keeps_all else BATCH_CALLS
        self.split = Split()
        self._decoder = PromptDecoder(size)
        self._ends, self._recent = Generations[PromptCall](size), Generations[PromptCall](BATCH_CALLS // 2)
        self._conversations = Conversations(self._ends, self._recent)
        self._owners = Generations[BilledCall](size)
        self._sizes: dict[int, BlockSizes] = defaultdict(BlockSizes)
        self._quota = max(
            _SAMPLED_CALLS // STRETCHES // len({None, *(call.site for call in calls)}), _FEWEST_SAMPLED_CALLS
        )
        self._sampled = Counter[Hashable]()
        counted: list[BilledCall] = []
        for start in range(0, len(everything), size):
            batch = everything[start : start + size]
            self._decode(batch)
            earlier, counted = counted, [call for call in batch if call not in context]
            self._count(counted)
            self._close(earlier, None if keeps_all else start * STRETCHES // len(everything))
            if start + size >= len(everything):
                self._close(counted, None if keeps_all else STRETCHES - 1)

    def _decode(self, batch: list[BilledCall]) -> None:
        waiting: list[BilledCall] = []
        # A span may refer to blocks that one which started later describes, so those go second.
        for calls in (batch, waiting):
            for call in calls:
                call.sent = call.previous = call.opener = None
                if call.encoded_prompt and (envelope := open_envelope(call.encoded_prompt)):
                    if calls is waiting or self._decoder.knows_all_of(envelope):
                        call.sent = _prompt_call(call, envelope, self._decoder)
                        call.has_prompt, call.by_agent = (
                            call.sent is not None,
                            bool(envelope.flags & BY_AGENT),
                        )
                    else:
                        waiting.append(call)

    def _count(self, calls: list[BilledCall]) -> None:
        by_cache: dict[int, list[PromptCall]] = defaultdict(list)
        for call in calls:
            if call.sent:
                by_cache[call.sent.cache].append(call.sent)
        for cache, same_cache in by_cache.items():
            self._sizes[cache].note_reads(same_cache)
        self._ends.spend(BATCH_CALLS)
        self._owners.spend(BATCH_CALLS)
        for call in calls:
            if (sent := call.sent) is not None:
                self._recent.spend(1)
                self._owners[sent] = call
                before = self._conversations.add(sent)
                if before is not None and (previous := self._owners.get(before)):
                    call.previous, call.opener = previous, previous.opener or previous
                self.split.add_blocks(call, self._sizes[sent.cache].measure(sent, before))
            self.split.add(call)
        self.split.settle()

    def _close(self, calls: list[BilledCall], stretch: int | None) -> None:
        """No later call will continue these. With a `stretch`, only a sample of them keep their prompts."""
        unseen = set()
        for call in calls:
            if (sent := call.sent) is None:
                continue
            if call.asked_for_tool and not sent.is_continued:
                unseen.add(sent.prompt.tools)
            if stretch is not None:
                # A conversation that has begun is kept whole, up to a limit.
                taken = self._sampled[call.site, stretch]
                if (call.previous.sent and taken < 4 * self._quota) if call.previous else taken < self._quota:
                    self._sampled[call.site, stretch] += 1
                else:
                    call.sent = None
        for tools in unseen:
            self.split.add_unseen_calls(tools)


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


def _tokens_by_part(last: Prefix, totals: dict[Prefix, Mapping[PartKey, float]]) -> Mapping[PartKey, float]:
    tokens, prefix = defaultdict[PartKey, float](float), last
    while prefix.count and prefix not in totals:
        tokens[part_of(prefix.block)] += prefix.block.tokens
        prefix = prefix.before
    for part, earlier in totals.get(prefix, {}).items():
        tokens[part] += earlier
    totals[last] = tokens
    return tokens
