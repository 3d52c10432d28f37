"""The cache judge: whether a call missed the prompt cache, why, and what that cost.

It reads fingerprints, counters and times, and never text, so it can sit in another process than the program.
It plays each call through the simulator that also prices the fixes. Evidence counts in this order: the API's
own word, the clock, and the prompts.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from operator import attrgetter

from otel_claude_agent.cache.api_account import by_dropped_block, by_miss_reason
from otel_claude_agent.cache.calibration import READ_ERROR, SAME_READ, Minimums, warm_what_was_read
from otel_claude_agent.cache.conversations import Conversations, Openings
from otel_claude_agent.cache.counters import CounterJudge
from otel_claude_agent.cache.encoding import PromptDecoder, open_envelope
from otel_claude_agent.cache.findings import (
    START,
    Finding,
    JudgedCall,
    Point,
    changed_text,
    other_setup,
    rewritten_repeat,
    shared_breakpoint,
    unmarked_history,
    unmarked_repeat,
)
from otel_claude_agent.cache.generations import Memory
from otel_claude_agent.cache.prompt import MESSAGES, Block, Prefix
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, NOISE_TOKENS, is_compacted, outcome_of
from otel_claude_agent.cache.simulator import CacheSimulator, Entry, FoundEntry
from otel_claude_agent.cache.sizes import BlockSizes
from otel_claude_agent.core.records import Verdict
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.core.verdicts import Cause, Outcome, PromptDescription
from otel_claude_agent.pricing.prices import Tariff

REMEMBERED_BLOCKS = 60_000
"""The judge remembers the last one to two times this many new blocks. That is more than a describer does."""
CALL_IN_BLOCKS = 25
"""A call takes about as much memory as this many blocks."""

MINIMUM_ERROR = 1.25
"""An uncached prefix is called too short up to this factor above the minimum, since its size is a guess."""
MOST_BYTES_PER_TOKEN = 6
"""No ordinary text has more, so a count below that is not of the whole text."""
UNCOUNTED_BYTES_PER_TOKEN = 20
"""With more than this, a gateway has left the cache's counts out of the usage."""

_CAUSES_WITHOUT_A_CACHE = (Cause.NO_BREAKPOINT, Cause.TOO_SHORT, Cause.UNKNOWN)


class CacheJudge:
    """Gives each call its verdict. Give it every call, about in the order in which they end.

    Its memory is bounded. It holds no lock, so any thread, finalizer or fork may use it.
    """

    def __init__(self) -> None:
        self._memory = memory = Memory(REMEMBERED_BLOCKS)
        self._counters = CounterJudge()
        self._decoder = PromptDecoder(memory)
        self._conversations = Conversations[JudgedCall](memory)
        self._openings = Openings[JudgedCall](memory)
        self._simulator = CacheSimulator(memory)
        self._minimums = Minimums(memory)
        self._sizes: dict[Hashable, BlockSizes] = memory.new_dict()
        self._counted: dict[Hashable, int] = memory.new_dict()
        """The exact size of each prefix that was some call's last breakpoint."""
        self._by_marked_text: dict[Hashable, JudgedCall] = memory.new_dict()
        """The latest call that marked a prefix, in whichever cache and with whichever settings."""
        self._by_likeness: dict[Hashable, JudgedCall] = memory.new_dict()

    def judge(self, description: PromptDescription, usage: Usage, tariff: Tariff | None) -> Verdict:
        """`tariff` prices the loss. It is None for a model with no known price."""
        first = first_pass(usage)
        call = self._call_of(description, usage) if description.fingerprints else None
        if call is None:
            finding = self._counters.add(description, usage)
        else:
            finding = self._add(call, description)
            if call.read != first.cache_read_tokens:
                first = replace(first, cache_read_tokens=call.read)
        if description.api:
            finding = by_miss_reason(description.api, finding, first)
        is_compaction = bool(usage.iterations) and usage.iterations[0].kind == "compaction"
        outcome = outcome_of(first).outcome
        if finding is None or is_compaction:
            return Verdict(outcome, prompt=description.fingerprints)
        if outcome != Outcome.UNCACHED or finding.cause not in _CAUSES_WITHOUT_A_CACHE:
            outcome = Outcome.MISS
        lost = tariff.lost(first, round(finding.tokens)) if tariff else None
        return Verdict(
            outcome, finding.cause, finding.location, finding.offset, lost, description.fingerprints
        )

    def _call_of(self, description: PromptDescription, usage: Usage) -> JudgedCall | None:
        envelope = open_envelope(description.fingerprints or "")
        if envelope is None:
            return None
        self._memory.spend(CALL_IN_BLOCKS + envelope.new_blocks)
        call = self._decoder.call_of(envelope, description.started_ns, usage, JudgedCall)
        if call is not None:
            call.model = description.model
            if call.prompt.breakpoints:
                section, prefix, _ = call.prompt.breakpoints[-1]
                call.marked_to = Point(section, prefix.count)
            if description.api:
                call.dropped_blocks = description.api.dropped_blocks
            if description.change:
                self._decoder.note_change(call, description.change)
        return call

    def _add(self, call: JudgedCall, description: PromptDescription) -> Finding | None:
        previous, alike = self._conversations.add(call), self._openings.add(call)
        if call.prompt.has_server_tools and not call.is_measured:
            self._leave_out_later_passes(call)
        sizes = self._sizes[call.cache] = self._sizes.get(call.cache) or BlockSizes()
        sizes.set_sizes(call, previous)
        self._minimums.note(call)
        call.minimum = self._minimums.of(call.cache, call.model)
        finding = None
        if not (previous and _read_all_of(call, previous)):
            finding = self._find(call, previous, alike, description)
        if finding and call.dropped_blocks:
            finding = by_dropped_block(call, previous or alike, finding)
        self._play(call)
        # The server may rework what it holds of a thread, so a short read alone proves nothing.
        is_unproven = description.continues_thread and finding and finding.cause is Cause.UNKNOWN
        return None if is_unproven else finding

    def _play(self, call: JudgedCall) -> None:
        """Let the simulator's cache follow the real one."""
        prompt = call.prompt
        if not prompt.breakpoints:
            return
        for section, prefix, _ in prompt.breakpoints:
            text_key = prompt.text_key(section) + prefix.id
            self._by_marked_text[text_key] = call
        if not call.cached:
            return
        if call.is_measured:
            self._counted[call.cache + text_key] = call.cached  # It ends at the last breakpoint.
        if call.read and call.is_first_turn:
            warm_what_was_read(self._simulator, call)
        self._simulator.send(prompt, call.cache, call.started_ns, call.answered_ns, call.minimum / call.scale)

    def _leave_out_later_passes(self, call: JudgedCall) -> None:
        """With server tools the counts are sums over passes, and each reads what the last one wrote."""
        prompt, written = call.prompt, call.cached - call.read
        if not (call.read and written and prompt.breakpoints):
            return
        marked_bytes = prompt.bytes_to(prompt.breakpoints[-1].section, prompt.breakpoints[-1].prefix)
        wrote_it_all = written * MOST_BYTES_PER_TOKEN >= marked_bytes
        if wrote_it_all and not self._simulator.entries_in_reach(prompt, call.cache):
            call.read, call.cached = 0, written
            call.total = min(call.total, written + prompt.size_bytes - marked_bytes)

    def _find(
        self,
        call: JudgedCall,
        previous: JudgedCall | None,
        alike: JudgedCall | None,
        description: PromptDescription,
    ) -> Finding | None:
        """What the clock proves, or else the fault that lost most."""
        like = [] if previous else self._latest_like(call)
        if previous is None and self._is_only_a_new_question(call, alike):
            return None
        related = [previous] if previous else [old for old in dict.fromkeys((alike, *like)) if old]
        findings = [unmarked_repeat(call, old) for old in dict.fromkeys((*related, alike)) if old]
        if previous and not any(findings):
            findings.append(unmarked_history(call, previous))
        if call.prompt.breakpoints and not call.cached:
            return self._ignored_breakpoint(call, _greatest(findings))
        if call.prompt.breakpoints and call.cached > call.read:
            entries = self._simulator.entries_in_reach(call.prompt, call.cache)
            call.read_to = self._end_of_read(call, entries)
            unread = self._unread_entry(call, entries, previous)
            if unread and unread.cause in (Cause.EXPIRED, Cause.CONCURRENT_WRITE):
                return unread
            # With an entry there to read, a likeness to some other conversation explains nothing.
            findings += self._lost_against(call, related, previous, with_changes=bool(previous or not unread))
            findings += unread, None if previous else _moved_between_keys(call, description)
        return _greatest(findings)

    def _is_only_a_new_question(self, call: JudgedCall, alike: JudgedCall | None) -> bool:
        """The usual healthy first turn: it read what precedes its one message, and that is like no other."""
        prompt, messages = call.prompt, call.prompt.messages
        if alike is None or messages.count != 1 or messages.block.original or not call.is_measured:
            return False
        if alike.prompt.messages.first(1).id == messages.id or (prompt.breakpoints and not call.cached):
            return False
        preamble = prompt.tools.tokens + prompt.system.tokens
        has_read_the_rest = preamble <= call.read * (1 + SAME_READ) + NOISE_TOKENS or preamble < call.minimum
        return has_read_the_rest and self._by_marked_text.get(prompt.text_key(MESSAGES) + messages.id) is None

    def _latest_like(self, call: JudgedCall) -> list[JudgedCall | None]:
        """The latest calls with a variant of a long opening block or with the same tools."""
        prompt = call.prompt
        keys: list[Hashable] = []
        for row in (prompt.system, prompt.messages.first(2)):
            if row.count:
                keys.append((call.cache, _longest_block(row).family))
        if prompt.tools.count and call.cached > call.read == 0:
            keys.append((call.cache, frozenset(prefix.block.name for prefix in prompt.tools.after())))
        found = list(map(self._by_likeness.get, keys))
        self._by_likeness.update(dict.fromkeys(keys, call))
        return found

    def _end_of_read(self, call: JudgedCall, entries: list[FoundEntry]) -> Point:
        """The counters give a read in tokens. It ended at the entry or the breakpoint of about that size."""
        if not call.read:
            return START
        prompt = call.prompt
        ends = [(section, prefix) for section, prefix, _ in (*entries, *prompt.breakpoints[:-1])]
        if history := prompt.messages.before_last_reply:
            ends.append((MESSAGES, history))  # A call that the judge never saw may have cached this.
        errors: dict[Point, float] = {}
        for section, prefix in ends:
            counted = self._counted.get(call.cache + prompt.text_key(section) + prefix.id)
            if counted is None or not call.is_measured:
                tokens = max(prompt.tokens_to(section, prefix), 1)
                errors[Point(section, prefix.count)] = max(tokens / call.read, call.read / tokens)
            elif abs(counted - call.read) <= NOISE_TOKENS:
                return Point(section, prefix.count)
        nearest = min(errors, key=errors.__getitem__, default=None)
        if nearest is not None and errors[nearest] <= READ_ERROR:
            return nearest
        section, prefix = prompt.prefix_of(call.read)
        is_read_whole = prompt.tokens_to(section, prefix) <= call.read * READ_ERROR
        return Point(section, prefix.count if is_read_whole else prefix.before.count)

    def _unread_entry(
        self, call: JudgedCall, entries: list[FoundEntry], previous: JudgedCall | None
    ) -> Finding | None:
        """The simulator has an entry for a longer prefix than the call read."""
        for section, prefix, entry in entries:
            if not _was_written_in_time(entry, call):
                continue
            counted = self._counted.get(call.cache + call.prompt.text_key(section) + prefix.id)
            tokens = call.unread_to(Point(section, prefix.count))
            if counted and call.is_measured:
                tokens = min(counted, call.cached) - call.read
            elif call.read + tokens < call.minimum * MINIMUM_ERROR:
                return None  # It may have been too short to be written.
            cause = _why_unread(call, entry, previous) if tokens > NOISE_TOKENS else None
            location = "context_management" if cause is Cause.CONTEXT_EDITED else None
            return Finding(cause, tokens, location) if cause else None
        return None

    def _lost_against(
        self, call: JudgedCall, related: list[JudgedCall], previous: JudgedCall | None, *, with_changes: bool
    ) -> Iterator[Finding | None]:
        """What the call wrote although the turn before it, or a call like it, had sent the same."""
        prompt = call.prompt
        marked_alike = (
            self._by_marked_text.get(prompt.text_key(section) + prefix.id)
            for section, prefix, _ in reversed(prompt.breakpoints)
        )
        for old in dict.fromkeys((*related, *marked_alike)):
            if old is not None and old.started_ns < call.answered_ns:
                yield self._out_of_reach(call, old, is_next_turn=old is previous)
        for old in related:
            if with_changes and old.started_ns <= call.started_ns:
                change = changed_text(call, old, is_next_turn=old is previous)
                if change and self._has_expired(old, call.started_ns):
                    change = Finding(Cause.EXPIRED, change.tokens)
                yield change
        if related:
            yield rewritten_repeat(call, related[0], is_next_turn=previous is not None)

    def _out_of_reach(self, call: JudgedCall, old: JudgedCall, *, is_next_turn: bool) -> Finding | None:
        """The old call cached the same text, but in another cache, with other settings or too far back."""
        breakpoint = shared_breakpoint(call, old)
        if breakpoint is None:
            return None
        section, prefix, _ = breakpoint
        tokens = call.unread_to(Point(section, prefix.count))
        entry = self._simulator.entry_at(old.prompt, old.cache, section, prefix)
        if entry is None or tokens <= NOISE_TOKENS or call.started_ns < entry.ready_ns:
            return None
        finding = other_setup(call, old, section, tokens)
        if finding is None:
            in_reach = self._simulator.entries_in_reach(call.prompt, call.cache)
            is_in_reach = any(each.entry is entry for each in in_reach)
            finding = None if is_in_reach else Finding(Cause.LOOKBACK_EXCEEDED, tokens)
        elif not is_next_turn and _is_meant_to_differ(call, finding.cause):
            return None
        if finding and entry.has_expired(call.started_ns):
            return Finding(Cause.EXPIRED, tokens) if is_next_turn else None
        return finding

    def _has_expired(self, old: JudgedCall, now_ns: int) -> bool:
        """Is all that the old call cached gone by now?"""
        entries = (
            self._simulator.entry_at(old.prompt, old.cache, section, prefix)
            for section, prefix, _ in old.prompt.breakpoints
        )
        return all(entry.has_expired(now_ns) for entry in entries if entry) and (
            now_ns - old.started_ns >= FIVE_MINUTES_NS
        )

    def _ignored_breakpoint(self, call: JudgedCall, unmarked: Finding | None) -> Finding | None:
        """The call has a breakpoint, and neither read nor wrote."""
        prompt = call.prompt
        if call.total * UNCOUNTED_BYTES_PER_TOKEN < prompt.size_bytes:
            return None
        if call.tokens_to(call.marked_to) < call.minimum * MINIMUM_ERROR:
            return unmarked or Finding(Cause.TOO_SHORT)
        # Well above the minimum, something else ignored the breakpoint, such as a gateway.
        for section, prefix, lifetime_ns in reversed(prompt.breakpoints):
            old = self._by_marked_text.get(prompt.text_key(section) + prefix.id)
            tokens = prompt.tokens_to(section, prefix)
            is_recent = old and old.cache == call.cache and call.started_ns - old.started_ns < lifetime_ns
            if is_recent and tokens >= call.minimum:
                return Finding(Cause.UNKNOWN, max(tokens, unmarked.tokens if unmarked else 0))
        return Finding(Cause.UNKNOWN, unmarked.tokens if unmarked else 0)


def _longest_block(row: Prefix) -> Block:
    """The first of them, if several are as long."""
    longest = row.block
    while row.count:
        if row.block.size_bytes >= longest.size_bytes:
            longest = row.block
        row = row.before
    return longest


def _greatest(findings: list[Finding | None]) -> Finding | None:
    """The one that lost most. Where a change explains why an entry was not read, that is not `unknown`."""
    found = [finding for finding in findings if finding]
    if any(finding.cause not in _CAUSES_WITHOUT_A_CACHE for finding in found):
        found = [finding for finding in found if finding.cause is not Cause.UNKNOWN]
    return max(found, key=attrgetter("tokens"), default=None)


def _moved_between_keys(call: JudgedCall, description: PromptDescription) -> Finding | None:
    """The describer saw the turn before under another credential, whose fingerprints we cannot compare."""
    tokens = min(description.cached_elsewhere, call.cached) - call.read
    return Finding(Cause.ACCOUNT_CHANGED, tokens) if tokens > NOISE_TOKENS else None


def _read_all_of(call: JudgedCall, previous: JudgedCall) -> bool:
    """The usual healthy turn, told from the counters."""
    is_measured = call.is_measured and previous.is_measured and call.cache == previous.cache
    return is_measured and 0 < previous.cached == call.read >= previous.total - NOISE_TOKENS


def _was_written_in_time(entry: Entry, call: JudgedCall) -> bool:
    """Calls end in any order, so the simulator may have an entry from after the call."""
    if entry.ready_ns <= call.started_ns:
        return True
    return entry.written_ns is not None and entry.written_ns < call.answered_ns


def _why_unread(call: JudgedCall, entry: Entry, previous: JudgedCall | None) -> Cause | None:
    if call.started_ns < entry.ready_ns:
        # An agent decides by itself when its subagents start.
        return None if call.by_agent else Cause.CONCURRENT_WRITE
    if entry.has_expired(call.started_ns):
        return Cause.EXPIRED
    if call.prompt.is_edited:
        # The first call after a compaction has a new, short prompt, which is the purpose of it.
        return None if previous and is_compacted(call.total, previous.total) else Cause.CONTEXT_EDITED
    # A transcript leaves out what the CLI adds for each session, so two sessions may differ unseen.
    is_new_session = call.by_agent and call.is_first_turn
    return None if is_new_session or (call.prompt.has_server_tools and call.read) else Cause.UNKNOWN


def _is_meant_to_differ(call: JudgedCall, cause: Cause) -> bool:
    """Two conversations may well be on two accounts, and a subagent on a model of its own."""
    is_subagent = call.by_agent and call.is_first_turn
    return cause is Cause.ACCOUNT_CHANGED or (cause is Cause.MODEL_CHANGED and is_subagent)
