"""The documented prompt cache, played over prompts whose blocks have sizes.

The judge, the fixes and replay all use this one model, so they cannot disagree on what a call could read.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from msgspec import Struct

from otel_claude_agent.cache.generations import Memory
from otel_claude_agent.cache.prompt import MESSAGES, Breakpoint, Prefix, Prompt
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


class Entry(Struct, gc=False):
    """A prefix that the cache holds, or held until it expired."""

    written_ns: int | None
    """When the call that wrote it started. None for an entry that is known only because a call read it."""
    ready_ns: int
    used_ns: int
    lifetime_ns: int
    user: Hashable = None
    """The conversation that uses it, or `_SEVERAL`."""
    unplayed_ns: int = 0

    def has_expired(self, now_ns: int) -> bool:
        return now_ns - self.used_ns >= self.lifetime_ns

    def renew(self, now_ns: int, user: Hashable, unplayed_ns: int) -> bool:
        """False if it cannot be read now."""
        is_own = user == self.user
        kept_alive_ns = 0 if is_own else unplayed_ns - self.unplayed_ns
        if now_ns < self.ready_ns or self.has_expired(now_ns - kept_alive_ns):
            return False
        if now_ns > self.used_ns:
            self.used_ns = now_ns
        self.user, self.unplayed_ns = user if is_own else _SEVERAL, unplayed_ns
        return True


class FoundEntry(NamedTuple):
    """An entry, and the prefix of a prompt that it holds."""

    section: int
    prefix: Prefix
    entry: Entry


_SectionKeys = tuple[int, int, int]
"""Add a prefix's id to its section's key, for the key of its entry."""


class CacheSimulator:
    """Works out what each request reads and writes. Give it requests in the order in which they were sent."""

    def __init__(self, memory: Memory | None = None) -> None:
        self._entries: dict[Hashable, Entry] = (memory or Memory()).new_dict()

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
        keys = _section_keys(prompt, cache)
        read = self._read(prompt, keys, started_ns, minimum, conversation, unplayed_ns)
        cached = for_an_hour = read
        for section, prefix, lifetime_ns in prompt.breakpoints:
            tokens = prompt.tokens_to(section, prefix)
            if tokens > cached and tokens >= minimum:
                entry = Entry(started_ns, answered_ns, started_ns, lifetime_ns, conversation, unplayed_ns)
                self._write(keys[section] + prefix.id, entry)
                cached = tokens
                if lifetime_ns == ONE_HOUR_NS:
                    for_an_hour = tokens
        if prompt.has_server_tools:
            # The server marks the results of its own tools, which the next request has in its history.
            entry = Entry(started_ns, answered_ns, started_ns, FIVE_MINUTES_NS, conversation, unplayed_ns)
            self._entries[_server_key(keys, prompt.messages)] = entry
        return CacheUse(read, for_an_hour, cached)

    def warm(self, prompt: Prompt, cache: int, breakpoint: Breakpoint, now_ns: int) -> None:
        """Make an entry readable from now, for a prefix that was written by a call which nobody saw."""
        key = _section_keys(prompt, cache)[breakpoint.section] + breakpoint.prefix.id
        entry = self._entries.get(key)
        if entry is None or entry.has_expired(now_ns):
            self._entries[key] = Entry(None, now_ns, now_ns, breakpoint.lifetime_ns)
        else:
            entry.ready_ns = min(entry.ready_ns, now_ns)

    def entry_at(self, prompt: Prompt, cache: int, section: int, prefix: Prefix) -> Entry | None:
        """The entry for this prefix of the prompt, whether or not it can still be read."""
        return self._entries.get(_section_keys(prompt, cache)[section] + prefix.id)

    def entries_in_reach(self, prompt: Prompt, cache: int) -> list[FoundEntry]:
        """All that the prompt's breakpoints would find, whether or not they can be read. Longest first."""
        keys = _section_keys(prompt, cache)
        found: dict[Prefix, FoundEntry] = {}
        for breakpoint in reversed(prompt.breakpoints):
            for section, prefix, entry in self._look_back(prompt, keys, breakpoint, LOOKBACK_POSITIONS):
                found.setdefault(prefix, FoundEntry(section, prefix, entry))
        return list(found.values())

    def _read(
        self,
        prompt: Prompt,
        keys: _SectionKeys,
        now_ns: int,
        minimum: float,
        user: Hashable,
        unplayed_ns: int,
    ) -> float:
        """Renews the entries that the prompt uses, and returns the tokens of the longest."""
        read = 0.0
        for breakpoint in reversed(prompt.breakpoints):
            # Behind the longest entry, a breakpoint only renews the entry that is its own.
            reach = 1 if read else LOOKBACK_POSITIONS
            for section, prefix, entry in self._look_back(prompt, keys, breakpoint, reach):
                tokens = prompt.tokens_to(section, prefix)
                if tokens >= minimum and entry.renew(now_ns, user, unplayed_ns):
                    self._entries[keys[section] + prefix.id] = entry
                    read = max(read, tokens)
                    break
        return read

    def _look_back(
        self, prompt: Prompt, keys: _SectionKeys, breakpoint: Breakpoint, reach: int
    ) -> Iterator[tuple[int, Prefix, Entry]]:
        """The entries within `reach` positions of a breakpoint, nearest first."""
        section, prefix, _ = breakpoint
        while reach > 0 and (prefix.count or section):
            if not prefix.count:
                section -= 1
                prefix = prompt.sections[section]
                continue
            entry = self._entries.get(keys[section] + prefix.id)
            if entry is None and prefix.block.kind == "server_tool" and prefix.before_last_reply:
                entry = self._entries.get(_server_key(keys, prefix.before_last_reply))
            if entry is not None:
                yield section, prefix, entry
            reach -= prefix.position - prefix.before.position
            prefix = prefix.before

    def _write(self, key: int, entry: Entry) -> None:
        """Of two calls that write one prefix at once, the first to be answered makes it readable."""
        other = self._entries.get(key)
        if other is not None:
            if entry.used_ns < other.ready_ns < entry.ready_ns:
                entry.ready_ns = other.ready_ns
            entry.used_ns = max(entry.used_ns, other.used_ns)
        self._entries[key] = entry


def _section_keys(prompt: Prompt, cache: int) -> _SectionKeys:
    settings, tools = prompt.settings.keys, prompt.tools.id
    return (
        hash((cache, settings[0])),
        hash((cache, settings[1], tools)),
        hash((cache, settings[2], tools, prompt.system.id)),
    )


def _server_key(keys: _SectionKeys, messages: Prefix) -> Hashable:
    """The key of what the server writes while it answers these messages."""
    return "server", keys[MESSAGES] + messages.id
