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


def is_only_sized(call: CallRow) -> bool:
    """Fingerprints tell more than sizes. A call with no rates has no cost to split."""
    return call.sized_prompt is not None and not call.encoded_prompt and call.rates.input > 0


def allocate_by_size(calls: Iterable[CallRow], allocator: CostAllocator) -> None:
    """Adds the calls' whole cost to the allocator's parts. Time is linear in the calls and the blocks."""
    charges = _charges_of(calls, allocator)
    _add_up_parts(charges, allocator)
    called = {name for sender in {prompt.sender for prompt in charges} for name in sender.called_tools}
    allocator.add_findings(called, _costly_blocks(charges), _repeated_calls(charges))


def added_parts(calls: Iterable[CallRow]) -> Iterator[tuple[CallRow, list[Part]]]:
    """Each call with the blocks that are new in its prompt, and what each cost over all the calls."""
    for prompt, charge in _charges_of(calls, CostAllocator()).items():
        if charge.first_call:
            parts = [
                Part(block.kind, block.name, block.tokens, charge.sends, block.tokens * charge.rate)
                for block in prompt.added
                if block.is_new
            ]
            yield charge.first_call, parts


def _charges_of(calls: Iterable[CallRow], allocator: CostAllocator) -> dict[SizedPrompt, _Charge]:
    """What the prompts cost. All else that the calls cost goes to the allocator."""
    charges: dict[SizedPrompt, _Charge] = {}
    for call in calls:
        prompt = call.sized_prompt
        assert prompt is not None
        # It was priced at its own rates, unless other models took part.
        factor = call.price_factor if call.usage.iterations else 1.0
        rest = allocator.add_output(call, factor)
        rest -= _charge(call, prompt, factor, charges.get(prompt) or _enter(prompt, charges))
        allocator.add_rest(call.tokens_in - prompt.tokens, rest, has_server_tools=call.usage.passes > 1)
    for charge in reversed(charges.values()):
        charge.rate += charge.rate_from_the_start
        if charge.before:
            charge.before.rate_from_the_start += charge.rate_from_the_start
            charge.before.sends += charge.sends
    return charges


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


def _enter(prompt: SizedPrompt, charges: dict[SizedPrompt, _Charge]) -> _Charge:
    """Each charge is entered after those of the shorter prompts."""
    missing = [prompt]
    while missing[-1].before and missing[-1].before not in charges:
        missing.append(missing[-1].before)
    for each in reversed(missing):
        charge = charges[each] = _Charge(charges[each.before] if each.before else None)
    return charge


def _charge(call: CallRow, prompt: SizedPrompt, factor: float, charge: _Charge) -> float:
    """Notes what the call paid for its prompt, and returns the sum.

    The start was read from the cache. All the rest shares one rate, whether it was written or not.
    """
    read_end, read_rate = first_pass(call.usage).cache_read_tokens, call.rates.cache_read * factor
    # The later passes of a call, as for a server tool, are not its prompt's.
    cost = call.input_cost * factor * prompt.tokens / max(call.tokens_in, 1)
    premium = (cost - prompt.tokens * read_rate) / max(prompt.tokens - read_end, 1)
    charge.sends, charge.first_call = charge.sends + 1, call
    charge.rate_from_the_start += read_rate
    while prompt.tokens > read_end:
        start = prompt.before.tokens if prompt.before else 0
        if start < read_end:
            charge.rate += premium * (prompt.tokens - read_end) / (prompt.tokens - start)
        else:
            charge.rate += premium
        if prompt.before is None or charge.before is None:
            break
        prompt, charge = prompt.before, charge.before
    return cost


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
