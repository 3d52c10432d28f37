"""Brings the simulator into line with the usage counters, which know better wherever the two differ."""

from __future__ import annotations

from collections.abc import Hashable

from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.generations import Memory
from otel_claude_agent.cache.rules import NOISE_TOKENS, cacheable_tokens
from otel_claude_agent.cache.simulator import CacheSimulator

SIZE_ERROR = 0.1
"""The sizes of blocks that the counters measured together may be off by this share."""
READ_ERROR = 1.6
"""A read is taken to end at a breakpoint whose estimated size is within this factor of it."""
SAME_READ = 0.02
"""A real read within this share of a simulated one is the same prefix, sized a little differently."""


class Minimums:
    """The shortest prefix that each cache keeps: the documented one, unless a call has cached a shorter."""

    def __init__(self, memory: Memory | None = None) -> None:
        self._shortest: dict[Hashable, float] = (memory or Memory()).new_dict()

    def note(self, call: PromptCall) -> None:
        if call.cached:
            shortest = self._shortest.get(call.cache) or call.cached
            self._shortest[call.cache] = min(shortest, call.read or call.cached)

    def of(self, cache: int, model: str) -> float:
        documented, shortest = cacheable_tokens(model), self._shortest.get(cache)
        return min(documented, shortest * (1 - SIZE_ERROR)) if shortest else documented


def read_more_than(call: PromptCall, simulated: float) -> bool:
    """Did it read from an entry that the simulator does not know, such as one of an earlier run?"""
    return call.read > simulated + _slack(call)


def read_less_than(call: PromptCall, simulated: float) -> bool:
    """Did it miss an entry that the simulator takes for readable?"""
    return call.read < simulated * (1 - SIZE_ERROR)


def ignores_breakpoints(call: PromptCall, simulated: float, minimum: float) -> bool:
    """Did it cache nothing, where the simulator cached well over the minimum? A gateway may cause that."""
    return not call.cached and simulated > minimum * (1 + SIZE_ERROR)


def warm_what_was_read(simulator: CacheSimulator, call: PromptCall) -> None:
    """Give the simulator an entry for each breakpoint within the call's read, before the call is sent."""
    prompt = call.prompt
    for breakpoint in prompt.breakpoints:
        is_written = breakpoint is prompt.breakpoints[-1] and call.cached > call.read
        tokens = prompt.tokens_to(breakpoint.section, breakpoint.prefix)
        if not is_written and tokens <= call.read + _slack(call):
            simulator.warm(prompt, call.cache, breakpoint, call.started_ns)


def _slack(call: PromptCall) -> float:
    return call.read * SAME_READ + NOISE_TOKENS
