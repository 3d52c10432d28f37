"""A run's bill: what its parts cost, and what each call's prompt held."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from otel_claude_agent.analysis.lifetimes import compare_lifetimes
from otel_claude_agent.analysis.parts import SERVER_TOOL, UNKNOWN, CostAllocator, PartKey, part_of
from otel_claude_agent.analysis.prompt_rows import PromptBlock, prompt_rows
from otel_claude_agent.analysis.rebuilding import Rebuilding
from otel_claude_agent.analysis.sized_parts import allocate_by_size, is_only_sized, tokens_by_part
from otel_claude_agent.cache.prompt import SECTION_NAMES, Prefix, location
from otel_claude_agent.importers.transcripts.sizes import SizedPrompt
from otel_claude_agent.runs.calls import CallRow


class PromptChange(NamedTuple):
    """How a prompt differs from that of the call that it continues."""

    location: str | None
    """The first block or setting that differs. None if it only adds to the other."""
    added_blocks: int
    added_tokens: int
    removed_blocks: int
    removed_tokens: int


class Bill:
    """The cost of some calls, split into parts. Time and memory are linear in the size of the spans."""

    def __init__(
        self,
        calls: Iterable[CallRow],
        context: Iterable[CallRow] = (),
        needed: Container[CallRow] = (),
        *,
        with_parts: bool = True,
    ) -> None:
        """Give each billed call once, in any order.

        `context` is calls that are not to be counted, but may describe blocks of those that are.
        Those in `needed` keep their prompts, which spares `restore_prompts` another pass over a long run.
        Without `with_parts` no cost is split: it only rebuilds the prompts, and links each call to the last.
        """
        self.calls = sorted(calls, key=attrgetter("start_ns"))
        self.cost_usd = sum(call.cost_usd for call in self.calls)
        self._context = set(context)
        allocator = CostAllocator()
        described = [call for call in self.calls if not is_only_sized(call)]
        if with_parts:
            Rebuilding(described, self._context).count(allocator, needed)
            allocate_by_size(filter(is_only_sized, self.calls), allocator)
        else:
            Rebuilding(described, self._context).link(needed)
        self.parts = allocator.parts
        """Costliest first. They add up to `cost_usd`."""
        self.costly_blocks = allocator.costly_blocks
        """The ten blocks of messages that cost most, such as one huge tool result."""
        self.unused_tools = allocator.unused_tools
        """The definitions of tools that were offered and never called, costliest first."""
        self.repeated_calls = allocator.repeated_calls
        self.lifetimes = compare_lifetimes(self.calls)
        """What the calls of transcripts would cost with each lifetime of the cache."""

    def restore_prompts(self, calls: Iterable[CallRow]) -> None:
        """Give these calls their `sent`. A long run has let most go, and is read again up to the last."""
        if missing := {call for call in calls if call.has_prompt and call.sent is None}:
            Rebuilding(self.calls, self._context).restore(missing)

    def blocks_of(self, call: CallRow, previous: CallRow | None) -> list[PromptBlock]:
        """Empty for a call whose span has no prompt. Each block's status is against `previous`."""
        self.restore_prompts(filter(None, (call, previous)))
        return prompt_rows(call.sent, previous.sent if previous else None) if call.sent else []

    def change_of(self, call: CallRow, previous: CallRow) -> PromptChange | None:
        """None unless both have their prompts."""
        self.restore_prompts((call, previous))
        if call.sent is None or previous.sent is None:
            return None
        new, old = call.sent.prompt, previous.sent.prompt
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

    def contexts(self, calls: Iterable[CallRow]) -> Iterator[tuple[CallRow, dict[PartKey, int]]]:
        """These calls, in the order of time, each with its input tokens by part."""
        calls = sorted(calls, key=attrgetter("start_ns"))
        self.restore_prompts(calls)
        totals: dict[Prefix, Mapping[PartKey, float]] = {}
        sized_totals: dict[SizedPrompt, Mapping[PartKey, float]] = {}
        for call in calls:
            context: dict[PartKey, int] = {}
            if sent := call.sent:
                scale, whole = sent.scale, defaultdict[PartKey, float](float)
                for last in sent.prompt.sections:
                    for part, tokens in _tokens_by_part(last, totals).items():
                        whole[part] += tokens
                context = {part: round(tokens * scale) for part, tokens in whole.items()}
            elif call.sized_prompt:
                sizes = tokens_by_part(call.sized_prompt, sized_totals)
                context = {part: round(tokens) for part, tokens in sizes.items()}
            if (rest := call.usage.input_tokens - sum(context.values())) > len(context):
                part = SERVER_TOOL if sent else UNKNOWN
                context[part] = context.get(part, 0) + rest
            yield call, context


def _tokens_by_part(last: Prefix, totals: dict[Prefix, Mapping[PartKey, float]]) -> Mapping[PartKey, float]:
    tokens, prefix = defaultdict[PartKey, float](float), last
    while prefix.count and prefix not in totals:
        tokens[part_of(prefix.block)] += prefix.block.tokens
        prefix = prefix.before
    for part, earlier in totals.get(prefix, {}).items():
        tokens[part] += earlier
    totals[last] = tokens
    return tokens
