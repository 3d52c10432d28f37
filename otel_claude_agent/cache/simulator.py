"""The documented prompt cache, played over prompts whose blocks have sizes."""

from __future__ import annotations

from typing import NamedTuple

from otel_claude_agent.cache.prompt import MESSAGES, Prompt
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, LOOKBACK_POSITIONS, ONE_HOUR_NS


class CacheUse(NamedTuple):
    """Counts from the start of the prompt, which is billed in this order. The rest of it is fresh input."""

    read: float = 0.0
    for_an_hour: float = 0.0
    """Up to here it is read, or written for an hour."""
    cached: float = 0.0
    """Up to here it is read or written."""


NO_USE = CacheUse()


class CacheSimulator:
    """Give it requests in the order in which they were sent."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[int, int, int]] = {}
        """When each can first be read, when it was last used, and its lifetime."""

    def send(self, prompt: Prompt, cache: int, started_ns: int, answered_ns: int, minimum: float) -> CacheUse:
        """Requests with the same `cache` share entries. No prefix of under `minimum` tokens is kept."""
        if not prompt.markers:
            return NO_USE
        entries, sections, settings = self._entries, prompt.sections, prompt.settings.keys
        tools, system, _ = sections
        offsets = (0.0, tools.tokens, tools.tokens + system.tokens)
        bases = (
            hash((cache, settings[0])),
            hash((cache, settings[1], tools.id)),
            hash((cache, settings[2], tools.id, system.id)),
        )
        read = 0.0
        for section, prefix, _ in reversed(prompt.markers):
            # Behind the longest entry, a marker only renews the entry that is its own.
            reach = 1 if read else LOOKBACK_POSITIONS
            while reach > 0 and offsets[section] + prefix.tokens >= minimum:
                if not prefix.count:
                    if not section:
                        break
                    section -= 1
                    prefix = sections[section]
                    continue
                entry = entries.get(key := bases[section] + prefix.id)
                if entry is None and prefix.block.kind == "server_tool" and prefix.asked:
                    entry = entries.get(~(bases[section] + prefix.asked.id))
                if entry is not None and entry[0] <= started_ns < entry[1] + entry[2]:
                    entries[key] = entry[0], started_ns, entry[2]
                    read = max(read, offsets[section] + prefix.tokens)
                    break
                reach -= prefix.position - prefix.before.position
                prefix = prefix.before
        cached = for_an_hour = read
        for section, prefix, lifetime_ns in prompt.markers:
            tokens = offsets[section] + prefix.tokens
            if tokens > cached and tokens >= minimum:
                entry = entries.get(key := bases[section] + prefix.id)
                is_pending = entry is not None and started_ns < entry[0] < answered_ns
                entries[key] = entry[0] if entry and is_pending else answered_ns, started_ns, lifetime_ns
                cached = tokens
                if lifetime_ns == ONE_HOUR_NS:
                    for_an_hour = tokens
        if prompt.has_server_tools:
            # The server marks the results of its own tools, which the next request has in its history.
            entries[~(bases[MESSAGES] + prompt.messages.id)] = answered_ns, started_ns, FIVE_MINUTES_NS
        return CacheUse(read, for_an_hour, cached)
