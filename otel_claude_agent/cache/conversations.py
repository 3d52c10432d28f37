"""How a call relates to earlier ones: which it continues, even after an edit, and which began as it does."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, NamedTuple, Self, TypeVar

from msgspec import Struct

from otel_claude_agent.cache.generations import Memory
from otel_claude_agent.cache.likeness import MOSTLY, share_in_common
from otel_claude_agent.cache.prompt import MESSAGES, REPLY_KINDS, SYSTEM, TOOLS, Prefix, Prompt
from otel_claude_agent.core.usage import Usage, first_pass

TURNS_LOOKED_BACK = 16
"""A conversation is followed across this many turns that were not seen. The limit bounds a call's work."""
OPENING_BLOCKS = 4
"""First messages are compared in this many blocks, which is enough for a few documents and a question."""


class PromptCall(Struct, eq=False):
    """One call's prompt, with what the counters say of it as it was sent."""

    prompt: Prompt
    cache: int
    """Equal for calls that share a cache: one account and one model."""
    started_ns: int
    answered_ns: int
    """When the response began, and what it wrote could be read."""
    total: int
    read: int
    cached: int
    """The tokens up to the last breakpoint: read or written."""
    output: int = 0
    is_measured: bool = True
    """False where the counters include what the server added or leave out what it cleared."""
    by_agent: bool = False
    is_continued: bool = False
    has_sibling: bool = False
    """Another call asked something else after the same reply."""

    @classmethod
    def of(
        cls,
        prompt: Prompt,
        cache: int,
        started_ns: int,
        answered_ns: int,
        usage: Usage,
        *,
        by_agent: bool = False,
        first: Usage | None = None,
    ) -> Self | None:
        """None if the prompt or its count is empty. `first` is the first pass, where `usage` lacks it."""
        first = first or first_pass(usage)
        total, read = first.input_tokens, first.cache_read_tokens
        if not (total and prompt.size_bytes):
            return None
        may_sum_passes = prompt.has_server_tools and first is usage
        is_measured = not (prompt.is_edited or may_sum_passes)
        cached, output = read + first.cache_write_tokens, usage.output_tokens or 0
        return cls(prompt, cache, started_ns, answered_ns, total, read, cached, output, is_measured, by_agent)

    @property
    def scale(self) -> float:
        """What makes the sizes of its blocks add up to its count. What the server added is left out."""
        scale = self.total / self.prompt.tokens
        return scale if self.is_measured or not self.prompt.has_server_tools else min(scale, 1.0)


Call = TypeVar("Call", bound=PromptCall)


class Conversations(Generic[Call]):
    """Finds the call that a new one continues. Give it calls in the order in which they were made."""

    def __init__(self, memory: Memory | None = None) -> None:
        memory = memory or Memory()
        self._by_messages: dict[Hashable, Call] = memory.new_dict()
        """The latest call with these messages, and the latest with them under each setup."""
        self._by_last_block: dict[Hashable, Call] = memory.new_dict()
        self._by_last_reply: dict[Hashable, Call] = memory.new_dict()
        """Under each setup, the latest call that followed this reply."""

    def add(self, call: Call) -> Call | None:
        """Returns the call that it continues."""
        prompt = call.prompt
        messages = prompt.messages
        # This tells apart runs of the same messages under several prompts or models, as in an evaluation.
        setup = hash((call.cache, prompt.tools.id, prompt.system.id))
        previous = self._previous(messages.before_last_reply, setup) if messages.before_last_reply else None
        if previous is not None:
            previous.is_continued = True
        self._by_messages[messages.id] = self._by_messages[setup + messages.id] = call
        self._by_last_block[messages.block.fingerprint] = call
        if messages.index:
            # The last block may be a note, such as the time, which the next turn leaves out.
            self._by_last_block[messages.before.block.fingerprint] = call
        reply_key = _reply_key(messages, setup)
        call.has_sibling = self._by_last_reply.get(reply_key) is not None
        self._by_last_reply[reply_key] = call
        return previous

    def _previous(self, history: Prefix, setup: int) -> Call | None:
        """`history` is the messages before the model's latest reply."""
        unchanged = self._latest_within(history, setup)
        if history.block.kind == "unknown":
            return unchanged
        if unchanged and (unchanged.prompt.messages.id == history.id or not unchanged.is_continued):
            return unchanged
        # No request ended where the latest reply begins. Look for one with the same last block or reply.
        same_block = self._by_last_block.get(history.block.fingerprint)
        same_reply = self._by_last_reply.get(_reply_key(history, setup))
        for old in (same_block, same_reply):
            if old is not None and is_edit_of(old, history):
                return old
        return unchanged

    def _latest_within(self, history: Prefix, setup: int) -> Call | None:
        """The call that sent these messages, or else the longest earlier turn of them."""
        for _ in range(TURNS_LOOKED_BACK):
            call = self._by_messages.get(setup + history.id) or self._by_messages.get(history.id)
            if call is not None or history.before_last_reply is None:
                return call
            history = history.before_last_reply
        return None


def _reply_key(messages: Prefix, setup: int) -> int:
    return setup + (messages.reply.id if messages.reply else 0)


def _fingerprints(prefixes: list[Prefix]) -> list[int]:
    return [prefix.block.fingerprint for prefix in prefixes]


def is_edit_of(old: PromptCall, messages: Prefix) -> bool:
    """Are these the messages of the old call, with a change?"""
    before = old.prompt.messages
    shared = before.shared_with(messages)
    gone, sent = before.after(shared.count), messages.after(shared.count)
    if not gone:
        return False
    is_in_last_message = gone[0].message == before.message
    if not sent:
        # Only the end is missing, such as a note that is added to the last message and not kept.
        return is_in_last_message and bool(shared.count) and shared.message == before.message
    if len(sent) < len(gone) and _fingerprints(gone[-len(sent) :]) == _fingerprints(sent):
        return True  # The oldest messages were dropped.
    sent_again = set(_fingerprints(sent))
    kept = [each.block.fingerprint in sent_again for each in gone]
    # Fingerprints do not show how alike short blocks are, so a history that no other call shares counts too.
    is_own_history = shared.reply is not None and not old.has_sibling
    kept[0] = kept[0] or is_own_history or share_in_common(gone[0].block, sent[0].block) >= MOSTLY
    return any(kept) and (is_in_last_message or _both_sides_match(gone, kept))


def _both_sides_match(gone: list[Prefix], kept: list[bool]) -> bool:
    """Questions can be templates and replies canned, so half of each must match, the change aside."""
    is_reply = [each.block.kind in REPLY_KINDS for each in gone]
    for side in (False, True):
        matches = [match for match, own_side in zip(kept, is_reply, strict=True) if own_side == side]
        if sum(matches) * 2 < len(matches) - (is_reply[0] == side):
            return False
    return True


class Repeat(NamedTuple):
    """The start of a prompt, which an earlier call sent too."""

    section: int
    prefix: Prefix


def repeat_of(prompt: Prompt, earlier: PromptCall) -> Repeat:
    section, prefix = prompt.first_difference(earlier.prompt) or (MESSAGES, prompt.messages)
    while section and not prefix.count:
        section -= 1
        prefix = prompt.sections[section]
    return Repeat(section, prefix)


class Openings(Generic[Call]):
    """Finds the latest call to the same cache that began most like a new one. Give it calls in order."""

    def __init__(self, memory: Memory | None = None) -> None:
        self._latest: dict[Hashable, Call] = (memory or Memory()).new_dict()

    def add(self, call: Call) -> Call | None:
        tools, system, messages = call.prompt.sections
        preamble = hash((call.cache, MESSAGES, tools.id, system.id))
        longest_first = []
        prefix = messages.first(OPENING_BLOCKS)
        while prefix.count:
            longest_first.append(preamble + prefix.id)
            prefix = prefix.before
        longest_first += (
            preamble,
            hash((call.cache, SYSTEM, tools.id, system.first(1).id)),
            hash((call.cache, TOOLS, tools.id)),
        )
        found = next(filter(None, map(self._latest.get, longest_first)), None)
        self._latest.update(dict.fromkeys(longest_first, call))
        return found
