"""A prompt as the text that a span carries, and back. docs/spans-and-metrics.md has the format.

It holds no text, and every hash in it is keyed. A span describes only the blocks that are new, and refers to
the rest by the id of their prefix.
"""

from __future__ import annotations

from collections.abc import Hashable
from hashlib import blake2s, shake_128
from itertools import repeat
from operator import and_
from sys import intern
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from otel_claude_agent.cache.conversations import Call, PromptCall
from otel_claude_agent.cache.generations import Generations, Memory
from otel_claude_agent.cache.likeness import MOSTLY, Variants
from otel_claude_agent.cache.prompt import (
    EMPTY,
    KINDS,
    Block,
    Breakpoint,
    CacheParameters,
    Prefix,
    Prompt,
    next_id,
)
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, ONE_HOUR_NS
from otel_claude_agent.core.clock import MILLISECOND_NS
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.core.verdicts import BlockChange

VERSION = 1
BY_AGENT, SERVER_TOOLS, EDITED = 1, 2, 4

_KIND_CODES = {kind: code for code, kind in enumerate(KINDS)}
_PREFIXES_KEPT = 50_000
_CALLS_KEPT = 1000
"""What so many calls have not used is described again, since the judge forgets it too."""
_REFERENCES_BETWEEN_COPIES = 8
_LONGEST_NAME = 128
_MINUTE_NS = 60 * 10**9

_Count = Annotated[int, Meta(ge=0, lt=2**53)]


class _Block(Struct, array_like=True, gc=False):
    kind: Annotated[int, Meta(ge=0, lt=len(KINDS))]
    step: _Count
    size_bytes: Annotated[int, Meta(gt=0, lt=2**53)]
    fingerprint: _Count
    name: str | None = None
    sketch: bytes = b""


class _Section(Struct, array_like=True, gc=False):
    blocks: tuple[_Block, ...] = ()
    base: _Count = 0
    """The id of the prefix that they follow. The rest describes it, for a reader that has not seen it."""
    count: _Count = 0
    size_bytes: _Count = 0
    message: _Count = 0
    earlier: _Count = 0
    """The id of a shorter prefix of it, which bridges one missing span."""


class Envelope(Struct, array_like=True, gc=False):
    """The value of the attribute `claude_agent.prompt`, parsed."""

    version: Annotated[int, Meta(ge=VERSION, le=VERSION)]
    cache: _Count
    """Equal for calls that share a cache: one account and one model."""
    flags: _Count
    answered_ms: _Count
    """From the start of the call to the start of its response."""
    breakpoints: Annotated[
        tuple[tuple[Annotated[int, Meta(ge=0, le=2)], _Count, _Count], ...], Meta(max_length=25)
    ]
    tools: _Section
    system: _Section
    messages: _Section
    settings: tuple[tuple[str, _Count], ...] = ()
    first_pass: tuple[_Count, _Count, _Count] | None = None
    """The fresh, read and written tokens of the prompt as sent, where the span's counts cover more passes."""
    clock_offset_ms: int = 0

    @property
    def new_blocks(self) -> int:
        return len(self.tools.blocks) + len(self.system.blocks) + len(self.messages.blocks)


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Envelope).decode


class FingerprintKey:
    """Hashes under one secret."""

    def __init__(self, secret: bytes) -> None:
        key = blake2s(secret, person=b"oca-key").digest()
        self._hash = blake2s(key=key, digest_size=6)
        # A random function of 16 bits: as good as a keyed hash for a piece of a sketch, and far quicker.
        self._table = shake_128(key).digest(2**16)
        self.id = self.of_bytes(b"")

    def of_bytes(self, value: bytes) -> int:
        keyed = self._hash.copy()
        keyed.update(value)
        return int.from_bytes(keyed.digest())

    def of_number(self, digest: int) -> int:
        return self.of_bytes(digest.to_bytes(8))

    def of_block(self, block: Block, step: int) -> list[Any]:
        """The fields of a `_Block`, less those at the end that have their default."""
        fields: list[Any] = [_KIND_CODES[block.kind], step, block.size_bytes]
        fields.append(self.of_number(block.fingerprint))
        if block.name or block.sketch:
            fields.append(block.name and block.name[:_LONGEST_NAME])
        if block.kind == "tool_use":
            fields.append(self.of_number(block.sketch[0]).to_bytes(6))
        elif block.sketch:
            fields.append(bytes(map(self._table.__getitem__, map(and_, block.sketch, repeat(0xFFFF)))))
        return fields


class _Described(Struct, gc=False):
    """A prefix that a span has described."""

    id: int
    """Its id under the key."""
    references: int = 0


class PromptEncoder:
    """Writes prompts, each with only the blocks that are new. Safe to use from any thread."""

    def __init__(self) -> None:
        self._described: Generations[_Described] = Generations(_PREFIXES_KEPT)

    def encode(
        self,
        prompt: Prompt,
        key: FingerprintKey,
        cache: int,
        *,
        answered_ms: int = 0,
        by_agent: bool = False,
        first_pass: tuple[int, int, int] | None = None,
        clock_offset_ms: int = 0,
    ) -> tuple[str, list[Prefix]]:
        """The text for the span, and the part of each section that an earlier call had sent.

        `cache` is a hash, under the key, of the account and the model.
        """
        sent_before: list[Prefix] = []
        self._described.spend(_PREFIXES_KEPT // _CALLS_KEPT)
        fields = [
            VERSION,
            cache,
            BY_AGENT * by_agent + SERVER_TOOLS * prompt.has_server_tools + EDITED * prompt.is_edited,
            max(answered_ms, 0),
            [(section, prefix.count, ns // _MINUTE_NS) for section, prefix, ns in prompt.breakpoints],
            self._section(prompt.tools, key, cache, sent_before, is_preamble=True),
            self._section(prompt.system, key, cache, sent_before, is_preamble=True),
            self._section(prompt.messages, key, cache, sent_before, is_preamble=False),
            [(name, key.of_number(value) >> 24) for name, value in prompt.settings.values.items()],
        ]
        if first_pass or clock_offset_ms:
            fields += first_pass, clock_offset_ms
        return _encode(fields).decode(), sent_before

    def _section(
        self, prefix: Prefix, key: FingerprintKey, cache: int, sent_before: list[Prefix], is_preamble: bool
    ) -> list[Any]:
        """The fields of a `_Section`. It appends the part that is not new to `sent_before`."""
        if not prefix.count:
            sent_before.append(prefix)
            return []
        described, base, known = self._described, prefix, None
        while base.count and (known := described.get(cache + base.id)) is None:
            base = base.before
        sent_before.append(base)
        if known is not None and is_preamble:
            # Every call depends on these, so they are described again now and then, in case a span is lost.
            known.references += 1
            if known.references > base.count + _REFERENCES_BETWEEN_COPIES:
                base, known = EMPTY, None
        blocks: list[list[Any]] = []
        fields: list[Any] = [blocks]
        keyed_id = 0
        if known is not None:
            keyed_id = known.id
            described[cache + base.id] = known
            fields += keyed_id, base.count, base.size_bytes, base.message
            if base.before_last_reply and (earlier := described.get(cache + base.before_last_reply.id)):
                fields.append(earlier.id)
        described.spend(prefix.count - base.count)
        for each in prefix.after(base.count):
            blocks.append(block := key.of_block(each.block, each.message - each.before.message))
            keyed_id = next_id(keyed_id, block[3])
            described[cache + each.id] = _Described(keyed_id)
        return fields


def open_envelope(text: str) -> Envelope | None:
    """None for text that is damaged, cut short or of another version."""
    try:
        return _decode(text)
    except (ValueError, UnicodeError):
        return None


class PromptDecoder:
    """Rebuilds prompts from their envelopes. Those of one cache that have blocks in common share them."""

    def __init__(self, memory: Memory | None = None) -> None:
        memory = memory or Memory()
        self._prefixes: dict[Hashable, Prefix] = memory.new_dict()
        self._stand_ins: dict[Hashable, Prefix] = memory.new_dict()
        self._blocks: dict[Hashable, Block] = memory.new_dict()
        self._settings: dict[Hashable, CacheParameters] = memory.new_dict()
        self._variants = Variants(memory)

    def call_of(self, envelope: Envelope, start_ns: int, usage: Usage, kind: type[Call]) -> Call | None:
        """The call that a span with this envelope stands for. None if its prompt or its count is empty."""
        started_ns = start_ns + envelope.clock_offset_ms * MILLISECOND_NS
        answered_ns = started_ns + envelope.answered_ms * MILLISECOND_NS
        first = None
        if envelope.first_pass:
            fresh, read, written = envelope.first_pass
            first = Usage(fresh, None, read, written)
        prompt, by_agent = self.decode(envelope), bool(envelope.flags & BY_AGENT)
        return kind.of(prompt, envelope.cache, started_ns, answered_ns, usage, by_agent=by_agent, first=first)

    def note_change(self, call: PromptCall, change: BlockChange) -> None:
        """Tell a block what its describer found by comparing its text with that of an earlier block."""
        block = call.prompt.sections[change.section].first(change.count).block
        block.change = change
        earlier = self._blocks.get(call.cache + change.earlier)
        if earlier and change.share_kept >= MOSTLY and not block.original and earlier.family != block.family:
            block.original = earlier.original or earlier

    def knows_all_of(self, envelope: Envelope) -> bool:
        """Whether the spans so far have described all the blocks that it refers to."""
        for section in (envelope.messages, envelope.system, envelope.tools):
            if section.base and self._prefixes.get(envelope.cache + section.base) is None:
                return False
        return True

    def decode(self, envelope: Envelope) -> Prompt:
        """Blocks that no span has described become one block that stands in for them."""
        cache = envelope.cache
        sections = (
            self._section(envelope.tools, cache, "tool_definitions"),
            self._section(envelope.system, cache, "system"),
            self._section(envelope.messages, cache, "unknown"),
        )
        breakpoints: tuple[Breakpoint, ...] = ()
        for section, count, minutes in envelope.breakpoints:
            prefix = sections[section]
            if prefix.count != count:
                prefix = prefix.first(count)
            if prefix.count == count != 0:
                breakpoints += (
                    Breakpoint(section, prefix, ONE_HOUR_NS if minutes == 60 else FIVE_MINUTES_NS),
                )
        if (settings := self._settings.get(envelope.settings)) is None:
            settings = self._settings[envelope.settings] = CacheParameters(dict(envelope.settings))
        return Prompt(
            *sections,
            breakpoints,
            settings,
            bool(envelope.flags & SERVER_TOOLS),
            bool(envelope.flags & EDITED),
        )

    def _section(self, section: _Section, cache: int, kind: str) -> Prefix:
        prefixes = self._prefixes
        if not section.base:
            prefix = EMPTY
        elif (known := prefixes.get(key := cache + section.base)) is not None:
            prefix = prefixes[key] = known
        else:
            prefix = self._stand_in(section, cache, kind)
        for saved in section.blocks:
            known = prefixes.get(key := cache + next_id(prefix.id, saved.fingerprint))
            if known is None or known.before is not prefix:
                known = prefix.extend(self._block(saved, cache), saved.step)
            prefix = prefixes[key] = known
        return prefix

    def _block(self, saved: _Block, cache: int) -> Block:
        if (block := self._blocks.get(key := cache + saved.fingerprint)) is None:
            name = saved.name and intern(saved.name)
            block = Block(KINDS[saved.kind], name, saved.size_bytes, saved.fingerprint, saved.sketch)
            if saved.sketch:
                self._variants.add(block, cache)
        self._blocks[key] = block
        return block

    def _stand_in(self, section: _Section, cache: int, kind: str) -> Prefix:
        if (prefix := self._stand_ins.get(cache + section.base)) is None:
            earlier = cache + section.earlier
            before = self._prefixes.get(earlier) or self._stand_ins.get(earlier) or EMPTY
            block = Block(kind, None, max(section.size_bytes - before.size_bytes, 1), section.base)
            prefix = before.extend(
                block, section.message - before.message, max(section.count - before.count, 1)
            )
            prefix.id, prefix.before_last_reply, prefix.reply = section.base, None, None
        self._stand_ins[cache + section.base] = prefix
        return prefix
