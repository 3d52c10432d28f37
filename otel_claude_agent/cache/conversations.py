"""How a call relates to earlier ones: which it continues, even after an edit, and which began as it does."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from msgspec import Struct

from otel_claude_agent.cache.likeness import MOSTLY, share_kept
from otel_claude_agent.cache.prompt import MESSAGES, REPLY_KINDS, SYSTEM, TOOLS, Prefix, Prompt

_TURNS_LOOKED_BACK = 16
_OPENING_BLOCKS = 4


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


class Index(Protocol):
    def get(self, key: Hashable, /) -> PromptCall | None: ...

    def __setitem__(self, key: Hashable, value: PromptCall, /) -> None: ...


class Conversations:
    """Give it calls in the order in which they were made."""

    def __init__(self, ends: Index, recent: Index) -> None:
        """`ends` finds a call by its messages. `recent` is for edits, and may forget sooner."""
        self._ends = ends
        self._index = recent

    def add(self, call: PromptCall) -> PromptCall | None:
        """Returns the call that it continues."""
        prompt, index = call.prompt, self._index
        messages = prompt.messages
        # This tells apart runs of the same messages under several prompts or models, as in an evaluation.
        setup = hash((call.cache, prompt.tools.id, prompt.system.id))
        previous = self._previous(messages, setup) if messages.before_last_reply is not None else None
        if previous is not None:
            previous.is_continued = True
        self._ends[messages.id] = index[setup + messages.id] = index[~messages.block.fingerprint] = call
        reply_key = setup - (messages.reply.id if messages.reply else 0) - 1
        call.has_sibling = index.get(reply_key) is not None
        index[reply_key] = call
        return previous

    def _previous(self, messages: Prefix, setup: int) -> PromptCall | None:
        index, before_last_reply, exact = self._index, messages.before_last_reply, None
        for _ in range(_TURNS_LOOKED_BACK):
            if before_last_reply is None or (
                exact := index.get(setup + before_last_reply.id) or self._ends.get(before_last_reply.id)
            ):
                break
            before_last_reply = before_last_reply.before_last_reply
        latest = messages.before_last_reply
        if latest is None or latest.block.kind == "unknown":
            return exact
        if exact is not None and (before_last_reply is latest or not exact.is_continued):
            return exact
        # No request ended where the latest reply begins. Look for one with the same last block or reply.
        reply_key = setup - (latest.reply.id if latest.reply else 0) - 1
        for old in (index.get(~latest.block.fingerprint), index.get(reply_key)):
            if old is not None and is_edit_of(old, latest):
                return old
        return exact


def _fingerprints(prefixes: list[Prefix]) -> list[int]:
    return [prefix.block.fingerprint for prefix in prefixes]


def is_edit_of(old: PromptCall, before_last_reply: Prefix) -> bool:
    """Are these the messages of the old call, with a change?"""
    before = old.prompt.messages
    shared = before.shared_with(before_last_reply)
    gone, sent = before.after(shared.count), before_last_reply.after(shared.count)
    if not gone:
        return False
    if sent and len(sent) < len(gone) and _fingerprints(gone[-len(sent) :]) == _fingerprints(sent):
        return True  # The oldest messages were dropped.
    sent_again = set(_fingerprints(sent))
    kept = [each.block.fingerprint in sent_again for each in gone]
    if sent and not kept[0]:
        first, changed = gone[0].block, sent[0].block
        if first.text:
            kept[0] = max(share_kept(first, changed), share_kept(changed, first)) >= MOSTLY
        else:
            # With no text to compare, a history that no other call shares has to do.
            kept[0] = shared.reply is not None and not old.has_sibling
    if gone[0].message == before.message:
        return any(kept) or (not sent and bool(shared.count) and shared.message == before.message)
    # Questions can be templates and replies canned, so both sides must match, but for the block that changed.
    for is_reply in (False, True):
        side = [
            ok for each, ok in zip(gone, kept, strict=True) if (each.block.kind in REPLY_KINDS) == is_reply
        ]
        changed_here = (gone[0].block.kind in REPLY_KINDS) == is_reply
        if sum(side) * 2 < len(side) - changed_here:
            return False
    return any(kept)


class Repeat(NamedTuple):
    """The start of a prompt, which an earlier call to the same cache sent too."""

    earlier: PromptCall
    section: int
    prefix: Prefix


def repeat_of(prompt: Prompt, earlier: PromptCall) -> Repeat:
    section, prefix = prompt.first_difference(earlier.prompt) or (MESSAGES, prompt.messages)
    while section and not prefix.count:
        section -= 1
        prefix = prompt.sections[section]
    return Repeat(earlier, section, prefix)


class Openings:
    """Finds the latest call that began most like a new one. Give it calls in the order of time."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def add(self, call: PromptCall) -> PromptCall | None:
        prompt, index, found = call.prompt, self._index, None
        tools, system, messages = prompt.sections
        base = hash((call.cache, MESSAGES, tools.id, system.id))
        keys, prefix = [], messages.first(_OPENING_BLOCKS)
        while prefix.count:
            keys.append(base + prefix.id)
            prefix = prefix.before
        keys += (
            base,
            hash((call.cache, SYSTEM, tools.id, system.first(1).id)),
            hash((call.cache, TOOLS, tools.id)),
        )
        for key in keys:
            found = found or index.get(key)
            index[key] = call
        return found
