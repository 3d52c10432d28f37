"""The documented prompt cache, played over prompts whose blocks have sizes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from msgspec import Struct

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
_SEVERAL = object()


class _Entry(Struct, gc=False):
    ready_ns: int
    used_ns: int
    lifetime_ns: int
    user: Hashable
    """The conversation that uses it, or `_SEVERAL`."""
    unplayed_ns: int

    def renew(self, now_ns: int, user: Hashable, unplayed_ns: int) -> bool:
        """False if it cannot be read now."""
        is_own = user == self.user
        idle_ns = now_ns - self.used_ns - (0 if is_own else unplayed_ns - self.unplayed_ns)
        if now_ns < self.ready_ns or idle_ns >= self.lifetime_ns:
            return False
        self.used_ns, self.user, self.unplayed_ns = now_ns, user if is_own else _SEVERAL, unplayed_ns
        return True


class CacheSimulator:
    """Give it requests in the order in which they were sent."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}

    def send(
        self,
        prompt: Prompt,
        cache: int,
        started_ns: int,
        answered_ns: int,
        minimum: float,
        conversation: Hashable = None,
        unplayed_ns: int = 0,
    ) -> CacheUse:
        """Requests with the same `cache` share entries. No prefix of under `minimum` tokens is kept.

        For a sample of a run, `unplayed_ns` is the time so far that was filled by calls which are left out.
        What several conversations share does not age in that time, since those calls kept it alive.
        """
        if not prompt.breakpoints:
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
        for section, prefix, _ in reversed(prompt.breakpoints):
            # Behind the longest entry, a breakpoint only renews the entry that is its own.
            reach = 1 if read else LOOKBACK_POSITIONS
            while reach > 0 and offsets[section] + prefix.tokens >= minimum:
                if not prefix.count:
                    if not section:
                        break
                    section -= 1
                    prefix = sections[section]
                    continue
                entry = entries.get(key := bases[section] + prefix.id)
                if entry is None and prefix.block.kind == "server_tool" and prefix.before_last_reply:
                    entry = entries.get(~(bases[section] + prefix.before_last_reply.id))
                if entry is not None and entry.renew(started_ns, conversation, unplayed_ns):
                    entries[key] = entry
                    read = max(read, offsets[section] + prefix.tokens)
                    break
                reach -= prefix.position - prefix.before.position
                prefix = prefix.before
        cached = for_an_hour = read
        for section, prefix, lifetime_ns in prompt.breakpoints:
            tokens = offsets[section] + prefix.tokens
            if tokens > cached and tokens >= minimum:
                entry = entries.get(key := bases[section] + prefix.id)
                is_pending = entry is not None and started_ns < entry.ready_ns < answered_ns
                ready_ns = entry.ready_ns if entry and is_pending else answered_ns
                entries[key] = _Entry(ready_ns, started_ns, lifetime_ns, conversation, unplayed_ns)
                cached = tokens
                if lifetime_ns == ONE_HOUR_NS:
                    for_an_hour = tokens
        if prompt.has_server_tools:
            # The server marks the results of its own tools, which the next request has in its history.
            entry = _Entry(answered_ns, started_ns, FIVE_MINUTES_NS, conversation, unplayed_ns)
            entries[~(bases[MESSAGES] + prompt.messages.id)] = entry
        return CacheUse(read, for_an_hour, cached)
