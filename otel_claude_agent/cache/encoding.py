"""A prompt as the text that a span carries, and back. docs/prompt-encoding.md describes the format.

It holds no text, and every hash in it is keyed. A span describes only the blocks that are new, and refers to
the rest by the id of their prefix.
"""

from __future__ import annotations

from collections import defaultdict
from hashlib import blake2s, shake_128
from itertools import repeat
from operator import and_
from sys import intern
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.likeness import Variants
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

VERSION = 1
BY_AGENT, SERVER_TOOLS, EDITED = 1, 2, 4

_KIND_CODES = {kind: code for code, kind in enumerate(KINDS)}
_PREFIXES_KEPT = 50_000
_CALLS_KEPT = 1000
"""What so many calls have not used is described again, since a reader of a long run forgets it too."""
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


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Envelope).decode


class FingerprintKey:
    """Hashes under one secret."""

    def __init__(self, secret: bytes) -> None:
        key = blake2s(secret, person=b"oca-key").digest()
        self._hash = blake2s(key=key, digest_size=6)
        # A random function of 16 bits: as good as a keyed hash for a piece of a sketch, and far quicker.
        self._table = shake_128(key).digest(2**16)

    def of_bytes(self, value: bytes) -> int:
        keyed = self._hash.copy()
        keyed.update(value)
        return int.from_bytes(keyed.digest())

    def of_block(self, block: Block, step: int) -> list[Any]:
        """The fields of a `_Block`, less those at the end that have their default."""
        fields: list[Any] = [_KIND_CODES[block.kind], step, block.size_bytes]
        fields.append(self.of_bytes(block.fingerprint.to_bytes(8)))
        if block.name or block.sketch:
            fields.append(block.name and block.name[:_LONGEST_NAME])
        if block.kind == "tool_use":
            fields.append(self.of_bytes(block.sketch[0].to_bytes(8)).to_bytes(6))
        elif block.sketch:
            fields.append(bytes(map(self._table.__getitem__, map(and_, block.sketch, repeat(0xFFFF)))))
        return fields


class _Described:
    """A prefix that a span has described."""

    __slots__ = ("id", "references")

    def __init__(self, keyed_id: int) -> None:
        self.id = keyed_id
        self.references = 0


class PromptEncoder:
    """Safe to use from any thread."""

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
    ) -> str:
        """`cache` is a hash, under the key, of the account and the model."""
        self._described.spend(_PREFIXES_KEPT // _CALLS_KEPT)
        fields = [
            VERSION,
            cache,
            BY_AGENT * by_agent + SERVER_TOOLS * prompt.has_server_tools + EDITED * prompt.is_edited,
            max(answered_ms, 0),
            [(section, prefix.count, ns // _MINUTE_NS) for section, prefix, ns in prompt.breakpoints],
            self._section(prompt.tools, key, cache, is_preamble=True),
            self._section(prompt.system, key, cache, is_preamble=True),
            self._section(prompt.messages, key, cache, is_preamble=False),
            [(name, key.of_bytes(value.to_bytes(8)) >> 24) for name, value in prompt.settings.values.items()],
        ]
        if first_pass or clock_offset_ms:
            fields += first_pass, clock_offset_ms
        return _encode(fields).decode()

    def _section(self, prefix: Prefix, key: FingerprintKey, cache: int, is_preamble: bool) -> list[Any]:
        """The fields of a `_Section`."""
        if not prefix.count:
            return []
        described, base, known = self._described, prefix, None
        while base.count and (known := described.get(cache + base.id)) is None:
            base = base.before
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
    """Rebuilds prompts. Those of one cache that have blocks in common share them.

    It forgets what none of the last `memory` to twice as many prompts has used.
    """

    def __init__(self, memory: int) -> None:
        self._prefixes: Generations[Prefix] = Generations(memory)
        self._stand_ins: Generations[Prefix] = Generations(memory)
        self._blocks: Generations[Block] = Generations(memory)
        self._variants: dict[int, Variants] = defaultdict(lambda: Variants(memory))
        self._settings: dict[tuple[tuple[str, int], ...], CacheParameters] = {}

    def knows_all_of(self, envelope: Envelope) -> bool:
        """Whether the spans so far have described all the blocks that it refers to."""
        for section in (envelope.messages, envelope.system, envelope.tools):
            if section.base and self._prefixes.get(envelope.cache + section.base) is None:
                return False
        return True

    def decode(self, envelope: Envelope) -> Prompt:
        """Blocks that no span has described become one block that stands in for them."""
        cache = envelope.cache
        for kept in (self._prefixes, self._stand_ins, self._blocks):
            kept.spend(1)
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
                self._variants[cache].add(block)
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
