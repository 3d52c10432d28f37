"""A request as the cache sees it: three rows of blocks (tools, system, messages), some of them marked.

A row is held as its last `Prefix`, which points to the one before it. The calls of a conversation share what
they have in common, so a new call costs only as much as is new in it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from otel_claude_agent.core.verdicts import BlockChange

TOOLS, SYSTEM, MESSAGES = range(3)
SECTION_NAMES = ("tools", "system", "messages")

KINDS = (
    "unknown",
    "tool_definitions",
    "system",
    "user",
    "document",
    "image",
    "tool_result",
    "assistant",
    "tool_use",
    "thinking",
    "server_tool",
)
"""The encoding gives a kind by its index here, so only append."""
REPLY_KINDS = frozenset(("assistant", "tool_use", "thinking", "server_tool"))

SETTING_SECTIONS = {
    "betas": TOOLS,
    "inference_geo": TOOLS,
    "mcp_servers": TOOLS,
    "speed": SYSTEM,
    "citations": SYSTEM,
    "output_format": SYSTEM,
    "output_config.format": SYSTEM,
    "thinking": MESSAGES,
    "tool_choice": MESSAGES,
    "output_config.effort": MESSAGES,
    "images": MESSAGES,
}
"""Each setting that the cache depends on, and the first section that is lost when it changes."""

UNSIZED = -1.0
_ID_FACTOR, _ID_MODULUS = 1_099_511_628_211, 2**53 - 111


class Block(Struct, eq=False, gc=False):
    """A tool's definition, a block of the system prompt, or a block of a message."""

    kind: str
    name: str | None
    """The tool that it defines, calls or answers."""
    size_bytes: int
    """About its length in bytes. It splits what the counters measure of several blocks at once."""
    fingerprint: int
    """Equal for two blocks that the cache takes for the same."""
    sketch: Sequence[int] = ()
    """For a long text, hashes of its pieces. For a tool call, a hash of its arguments."""
    text: bytes = b""
    """Its text, or its JSON where it has none. Empty for a block that was read from a span."""
    call_id: str | None = None
    """The id of the tool call that it is, or that it answers."""
    tokens: float = UNSIZED
    original: Block | None = None
    """An earlier block from which it differs in a small part."""
    shared_bytes: int = 0
    """How much it has in common with its variants. 0 if it has none."""
    change: BlockChange | None = None
    """How it differs from the block whose place it took. Only the judge is told."""

    @property
    def family(self) -> int:
        """Equal for a block and its variants."""
        return (self.original or self).fingerprint


class Prefix(Struct, eq=False):
    """A section up to and including `block`."""

    block: Block
    id: int
    """Equal for two prefixes with the same blocks."""
    count: int
    size_bytes: int
    message: int
    """The index of the block's message, or of the block itself among the tools or in the system prompt."""
    index: int
    """The index of the block in its message."""
    position: int
    """How the cache counts when it looks back: a run of tool calls, or of results, is one step."""
    tokens: float
    before: Prefix
    skip: Prefix
    """An earlier prefix, chosen so that any can be reached in a logarithmic number of steps."""
    before_last_reply: Prefix | None
    """The prefix just before the model's latest reply: where the request before this one ended."""
    reply: Prefix | None
    """The prefix that ends with that reply."""

    def extend(self, block: Block, step: int = 1, count: int = 1) -> Prefix:
        """With one more block, `step` messages further on. An unknown block may stand for `count` of them."""
        kind, last_kind, skip = block.kind, self.block.kind, self.skip
        is_reply = kind in REPLY_KINDS
        return Prefix(
            block,
            next_id(self.id, block.fingerprint),
            self.count + count,
            self.size_bytes + block.size_bytes,
            self.message + step,
            0 if step else self.index + 1,
            self.position + (kind != last_kind or kind not in ("tool_use", "tool_result")),
            UNSIZED if block.tokens < 0 or self.tokens < 0 else self.tokens + block.tokens,
            self,
            skip.skip if self.count - skip.count == skip.count - skip.skip.count else self,
            self if is_reply and last_kind not in REPLY_KINDS else self.before_last_reply,
            self if last_kind in REPLY_KINDS and not is_reply else self.reply,
        )

    def extend_like(self, prefixes: Iterable[Prefix]) -> Prefix:
        """With the last block of each of these, in messages as they had them."""
        longer = self
        for prefix in prefixes:
            longer = longer.extend(prefix.block, int(not prefix.index or not longer.count))
        return longer

    def first(self, count: int) -> Prefix:
        """Its longest prefix of at most `count` blocks."""
        prefix = self
        while prefix.count > count:
            prefix = prefix.skip if prefix.skip.count >= count else prefix.before
        return prefix

    def within(self, tokens: float) -> Prefix:
        """Its shortest prefix of at least `tokens`."""
        prefix = self
        while prefix.count > 1 and prefix.before.tokens >= tokens:
            prefix = prefix.skip if prefix.skip.count and prefix.skip.tokens >= tokens else prefix.before
        return prefix

    def up_to(self, message: int, index: int) -> Prefix:
        """Its longest prefix that ends at this place or before."""
        place, prefix = (message, index), self
        while prefix.count and (prefix.message, prefix.index) > place:
            prefix = prefix.skip if (prefix.skip.message, prefix.skip.index) > place else prefix.before
        return prefix

    def shared_with(self, other: Prefix) -> Prefix:
        """Its longest prefix that the other has too."""
        mine, theirs = self, other
        while mine.id != theirs.id and mine.count and theirs.count:
            if mine.count != theirs.count:
                mine, theirs = mine.first(theirs.count), theirs.first(mine.count)
            elif mine.skip.id != theirs.skip.id and mine.skip.count == theirs.skip.count:
                mine, theirs = mine.skip, theirs.skip
            else:
                mine, theirs = mine.before, theirs.before
        return mine if mine.id == theirs.id else EMPTY

    def after(self, count: int = 0) -> list[Prefix]:
        """Its prefixes of more than `count` blocks, shortest first: one for each block."""
        prefixes, prefix = [], self
        while prefix.count > count:
            prefixes.append(prefix)
            prefix = prefix.before
        prefixes.reverse()
        return prefixes

    def __repr__(self) -> str:
        return f"<Prefix of {self.count} blocks>"


def next_id(prefix_id: int, fingerprint: int) -> int:
    return (prefix_id * _ID_FACTOR + fingerprint + 1) % _ID_MODULUS


def _empty_prefix() -> Prefix:
    empty = Prefix(Block("unknown", None, 0, 0), 0, 0, 0, -1, 0, 0, 0.0, None, None, None, None)  # type: ignore[arg-type]
    empty.before = empty.skip = empty
    return empty


EMPTY = _empty_prefix()


class Breakpoint(NamedTuple):
    """A `cache_control` breakpoint on the last block of `prefix`."""

    section: int
    prefix: Prefix
    lifetime_ns: int


class CacheParameters:
    """A hash of each setting in `SETTING_SECTIONS` that a request has."""

    __slots__ = ("keys", "values")

    def __init__(self, values: Mapping[str, int]) -> None:
        self.values = values
        self.keys = tuple(
            sum(hash(item) for item in values.items() if SETTING_SECTIONS.get(item[0], MESSAGES) <= section)
            for section in (TOOLS, SYSTEM, MESSAGES)
        )
        """For each section, a hash of the settings that it depends on."""

    def first_change(self, other: CacheParameters, section: int = MESSAGES) -> str | None:
        """A setting that differs, among those that the section depends on."""
        for name, first_lost in SETTING_SECTIONS.items():
            if first_lost <= section and self.values.get(name) != other.values.get(name):
                return name
        return None


class Prompt(Struct, eq=False):
    """All of a request that the cache depends on, but for the model and the account."""

    tools: Prefix
    system: Prefix
    messages: Prefix
    breakpoints: Sequence[Breakpoint]
    """In the order of their blocks."""
    settings: CacheParameters
    has_server_tools: bool = False
    """The server adds to it, so the counters may measure more than was sent."""
    is_edited: bool = False
    """The server may clear parts of it, so the counters may measure less than was sent."""
    other_parameters: int = 0
    """A hash of all the request besides its blocks. The cache ignores it, and no span's prompt has it."""

    @property
    def sections(self) -> tuple[Prefix, Prefix, Prefix]:
        return self.tools, self.system, self.messages

    @property
    def size_bytes(self) -> int:
        return self.tools.size_bytes + self.system.size_bytes + self.messages.size_bytes

    @property
    def tokens(self) -> float:
        return self.tools.tokens + self.system.tokens + self.messages.tokens

    def bytes_to(self, section: int, prefix: Prefix) -> int:
        """The size of the whole prompt up to the end of a prefix of one section."""
        if section == MESSAGES:
            return self.tools.size_bytes + self.system.size_bytes + prefix.size_bytes
        return prefix.size_bytes + (self.tools.size_bytes if section else 0)

    def tokens_to(self, section: int, prefix: Prefix) -> float:
        if section == MESSAGES:
            return self.tools.tokens + self.system.tokens + prefix.tokens
        return prefix.tokens + (self.tools.tokens if section else 0)

    def prefix_of(self, tokens: float) -> tuple[int, Prefix]:
        """The section, and the shortest prefix of it, with which the prompt has at least this many tokens."""
        for section in (TOOLS, SYSTEM):
            row = self.sections[section]
            if tokens <= row.tokens:
                return section, row.within(tokens)
            tokens -= row.tokens
        return MESSAGES, self.messages.within(tokens)

    def text_key(self, section: int) -> int:
        """Add a prefix's id to this, for a key that is equal where all the blocks up to there are."""
        if section == MESSAGES:
            return hash((self.tools.id, self.system.id))
        return hash((self.tools.id,)) if section else -1

    def first_difference(self, other: Prompt) -> tuple[int, Prefix] | None:
        """The first section that differs and the part of it that is shared. None for the same blocks."""
        if self.tools.id != other.tools.id:
            return TOOLS, self.tools.shared_with(other.tools)
        if self.system.id != other.system.id:
            return SYSTEM, self.system.shared_with(other.system)
        if self.messages.id != other.messages.id:
            return MESSAGES, self.messages.shared_with(other.messages)
        return None


def location(section: int, prefix: Prefix) -> str:
    """Where the prefix's last block is in the request, such as `messages[4].content[1]`."""
    place = f"{SECTION_NAMES[section]}[{prefix.message}]"
    return f"{place}.content[{prefix.index}]" if section == MESSAGES else place
