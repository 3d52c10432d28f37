"""What filled the bill of calls whose prompts are known only by their sizes, as in transcripts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from heapq import nlargest
from operator import itemgetter

from msgspec import Struct

from otel_claude_agent.analysis.parts import (
    COSTLY_BLOCKS,
    CostAllocator,
    CostlyBlock,
    Part,
    PartKey,
    RepeatedCall,
)
from otel_claude_agent.core.usage import first_pass
from otel_claude_agent.importers.transcripts.sizes import SYSTEM_AND_TOOLS, SizedBlock, SizedPrompt
from otel_claude_agent.runs.calls import CallRow

_NOT_MESSAGES = frozenset((SYSTEM_AND_TOOLS, "tool_definitions", "system", "unknown"))


class _Charge(Struct, gc=False):
    """What was paid for the blocks that one prompt added, over all the calls that sent them."""

    before: _Charge | None
    rate: float = 0.0
    """Dollars a token, for these blocks alone."""
    rate_from_the_start: float = 0.0
    """Dollars a token, for these blocks and all before them."""
    sends: int = 0
    first_call: CallRow | None = None
    """The call that added them, if it is on this bill."""
    kinds: frozenset[PartKey] = frozenset()
    """The parts that the whole prompt has."""


def allocate_by_size(calls: Iterable[CallRow], allocator: CostAllocator) -> None:
    """Adds the calls' whole cost to the allocator's parts. Time is linear in the calls and the blocks."""
    charges: dict[SizedPrompt, _Charge] = {}
    for call in calls:
        assert call.sized_prompt is not None
        factor = call.price_factor
        rest = allocator.add_output(call, factor) - _charge(call, call.sized_prompt, factor, charges)
        unsent = call.usage.input_tokens - call.sized_prompt.tokens
        allocator.add_rest(unsent, rest, has_server_tools=call.usage.passes > 1)
    for charge in reversed(charges.values()):
        charge.rate += charge.rate_from_the_start
        if charge.before:
            charge.before.rate_from_the_start += charge.rate_from_the_start
            charge.before.sends += charge.sends
    _add_up_parts(charges, allocator)
    called = {name for sender in {prompt.sender for prompt in charges} for name in sender.called_tools}
    allocator.add_findings(called, _costly_blocks(charges), _repeated_calls(charges))


def tokens_by_part(
    prompt: SizedPrompt, known: dict[SizedPrompt, Mapping[PartKey, float]]
) -> Mapping[PartKey, float]:
    """`known` remembers the answers, so that the next prompt costs only what it adds."""
    tokens: dict[PartKey, float] = defaultdict(float)
    start: SizedPrompt | None = prompt
    while start and start not in known:
        for block in start.added:
            tokens[block.kind, block.name] += block.tokens
        start = start.before
    for part, earlier in known[start].items() if start else ():
        tokens[part] += earlier
    known[prompt] = tokens
    return tokens


def _charge_of(prompt: SizedPrompt, charges: dict[SizedPrompt, _Charge]) -> _Charge:
    """Each charge is entered after those of the shorter prompts."""
    missing = []
    start: SizedPrompt | None = prompt
    while start and start not in charges:
        missing.append(start)
        start = start.before
    for each in reversed(missing):
        charges[each] = _Charge(charges[each.before] if each.before else None)
    return charges[prompt]


def _charge(call: CallRow, whole: SizedPrompt, factor: float, charges: dict[SizedPrompt, _Charge]) -> float:
    """Notes what the call paid for each stretch of its prompt, and returns the sum."""
    usage, (fresh, _, read, write, write_1h) = first_pass(call.usage), call.rates
    # A prompt is billed in this order: read, written for an hour, written for 5 minutes, fresh.
    read_end = usage.cache_read_tokens
    hour_end, cached_end = read_end + usage.cache_write_1h_tokens, read_end + usage.cache_write_tokens

    def cost_up_to(end: float) -> float:
        if end <= read_end:
            return end * read * factor
        for_an_hour, written = min(end, hour_end) - read_end, min(end, cached_end) - read_end
        unread = for_an_hour * write_1h + (written - for_an_hour) * write + (end - read_end - written) * fresh
        return (read_end * read + unread) * factor

    prompt, charge = whole, _charge_of(whole, charges)
    charge.sends, charge.first_call = charge.sends + 1, call
    total = paid = cost_up_to(whole.tokens)
    while prompt.tokens > read_end:
        start = prompt.before.tokens if prompt.before else 0
        paid_before = cost_up_to(start)
        if prompt.tokens > start:
            charge.rate += (paid - paid_before) / (prompt.tokens - start)
        if prompt.before is None or charge.before is None:
            return total
        prompt, charge, paid = prompt.before, charge.before, paid_before
    charge.rate_from_the_start += read * factor
    return total


def _add_up_parts(charges: Mapping[SizedPrompt, _Charge], allocator: CostAllocator) -> None:
    parts: dict[PartKey, Part] = {}
    for prompt, charge in charges.items():
        kinds = charge.before.kinds if charge.before else charge.kinds
        for block in prompt.added:
            key = block.kind, block.name
            if key not in kinds:
                kinds |= {key}
                parts[key] = allocator.part(key)
                parts[key].calls += charge.sends
            part = parts[key]
            part.cost_usd += block.tokens * charge.rate
            if block.is_new and (charge.first_call or prompt.before is None):
                part.tokens += block.tokens
        charge.kinds = kinds


def _costly_blocks(charges: Mapping[SizedPrompt, _Charge]) -> Iterator[CostlyBlock]:
    messages: Iterable[tuple[float, SizedBlock, CallRow, int]] = (
        (block.tokens * charge.rate, block, charge.first_call, charge.sends)
        for prompt, charge in charges.items()
        if charge.first_call
        for block in prompt.added
        if block.is_new and block.kind not in _NOT_MESSAGES
    )
    for cost, block, call, sends in nlargest(COSTLY_BLOCKS, messages, key=itemgetter(0)):
        yield CostlyBlock(Part(block.kind, block.name, block.tokens, sends, cost), call, "messages")


def _repeated_calls(charges: Mapping[SizedPrompt, _Charge]) -> Iterable[RepeatedCall]:
    first_calls: dict[Hashable, CallRow] = {}
    loops: dict[Hashable, RepeatedCall] = {}
    for prompt, charge in charges.items():
        for block in prompt.added:
            if block.arguments is None or charge.first_call is None:
                continue
            key = prompt.sender, block.name, block.arguments
            if key in first_calls:
                loop = loops.setdefault(key, RepeatedCall(block.name, 1, 0.0, first_calls[key]))
                loop.times += 1
                loop.cost_usd += block.tokens * charge.rate
            else:
                first_calls[key] = charge.first_call
    return loops.values()
