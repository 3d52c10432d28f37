"""What each prompt of a transcript held, where the request itself is not known.

A prompt is the one before it plus the messages since. The counters say how many tokens were added, and the
lengths of the messages split those. What precedes the first message is the system prompt and the tools.
"""

from __future__ import annotations

from collections import defaultdict

import msgspec
from msgspec import Raw, Struct, field

from otel_claude_agent.core.usage import Usage
from otel_claude_agent.importers.transcripts.rows import ContentBlock

SYSTEM_AND_TOOLS = "system_and_tools"
"""The kind of what precedes the first message, where the transcript does not tell the two apart."""

_TOKENS_PER_BYTE = 0.3
"""Of code and prose as JSON. It only matters where no counter measures a message by itself."""
_FRAMING_TOKENS = 15
"""What the API puts around a block."""
_MEDIA_TOKENS = 1600
"""About what the largest image takes. The length of base64 says nothing of its tokens."""
_PLAUSIBLE_FACTOR, _PLAUSIBLE_EXTRA_TOKENS = 3, 500
"""A prompt that grew by more than so many times its new messages, and a reminder, has text with no row."""
_MEDIA = ("image", "document")
_START_OF_A_LIST = ord("[")


class SizedBlock(Struct, gc=False):
    """Something in a prompt, of which only the kind and the size are known."""

    kind: str
    name: str | None
    """The tool that it defines or answers."""
    tokens: float
    arguments: int | None = None
    """For a tool's result, a hash of what the tool was given."""
    is_new: bool = True
    """False for what an earlier prompt held in another place."""


class Sender(Struct, eq=False):
    """The agent that sent a series of prompts."""

    called_tools: set[str] = field(default_factory=set)
    is_timed: bool = True
    """False if its calls have no times, as in the logs of old versions."""


class SizedPrompt(Struct, eq=False, gc=False):
    """A prompt, or its start: a shorter one and some more blocks."""

    before: SizedPrompt | None
    added: list[SizedBlock]
    tokens: float
    """Of the whole, with `before`."""
    sender: Sender


class _Tool(Struct):
    name: str = ""
    defer_loading: bool | None = None
    """Such a tool is not in the prompt until the model looks it up."""


class _Shape(Struct):
    system: Raw = Raw()
    tools: list[Raw] = []


_decode_blocks = msgspec.json.Decoder(list[ContentBlock]).decode
_decode_shape, _decode_tool = msgspec.json.Decoder(_Shape).decode, msgspec.json.Decoder(_Tool).decode


def setup_of(shape: Raw) -> list[SizedBlock]:
    """The tools and the system prompt in an `api-request-shape` row."""
    parts, blocks = _decode_shape(shape), []
    for definition in parts.tools:
        tool = _decode_tool(definition)
        if not tool.defer_loading:
            blocks.append(SizedBlock("tool_definitions", tool.name, _guess(len(definition))))
    return [*blocks, SizedBlock("system", None, _guess(len(parts.system)))]


class GrowingPrompt:
    """Follows one agent's prompt. Tell it of each message, and `send` and `measure` it for each call."""

    def __init__(self, *, has_its_start: bool) -> None:
        """Without `has_its_start`, the agent goes on from a history that is not in the file."""
        self.sender = Sender()
        self.setup: list[SizedBlock] = []
        """The tools and the system prompt, if the transcript has them."""
        self._has_its_start = has_its_start
        self._opening: SizedPrompt | None = None
        self._latest: SizedPrompt | None = None
        self._unmeasured: list[SizedBlock] = []

    def add_text(self, length: int) -> None:
        self._unmeasured.append(SizedBlock("user", None, _guess(length)))

    def add_block(self, block: ContentBlock) -> None:
        """A block of the user's that is no tool result."""
        if block.type in _MEDIA:
            self._unmeasured.append(SizedBlock(block.type, None, _MEDIA_TOKENS))
        else:
            self.add_text(len(block.text))

    def add_result(self, content: Raw, tool: str | None, arguments: int | None) -> None:
        tokens = _guess(len(content))
        if tokens > _MEDIA_TOKENS and memoryview(content)[0] == _START_OF_A_LIST:
            blocks = _decode_blocks(content)
            tokens = sum(_MEDIA_TOKENS if each.type in _MEDIA else _guess(len(each.text)) for each in blocks)
        self._unmeasured.append(SizedBlock("tool_result", tool, tokens, arguments))

    def send(self) -> tuple[list[SizedBlock], SizedBlock]:
        """A call begins. Returns its new messages for `measure`, and its reply for `size_reply`."""
        reply = SizedBlock("assistant", None, _FRAMING_TOKENS)
        sent, self._unmeasured = self._unmeasured, [reply]
        return sent, reply

    def compact(self) -> None:
        """The history was replaced by a summary, which follows."""
        self._latest = self._opening
        self._unmeasured = []

    def measure(self, blocks: list[SizedBlock], usage: Usage) -> SizedPrompt:
        """The prompt of the call that sent these new messages, and had these counts."""
        tokens, before = usage.input_tokens, self._latest
        if before is None or self._opening is None or tokens < self._opening.tokens:
            before = self._opening = self._open(tokens, blocks)
        elif tokens < before.tokens:
            before, kept = _cut_back(before, usage.cache_read_tokens)
            blocks = kept + blocks
        self._latest = SizedPrompt(before, _fitted(blocks, tokens - before.tokens), tokens, self.sender)
        return self._latest

    def _open(self, tokens: int, messages: list[SizedBlock]) -> SizedPrompt:
        """All that precedes the first message."""
        guessed = sum(block.tokens for block in messages)
        if self.setup and self._has_its_start:
            blocks = [SizedBlock(block.kind, block.name, block.tokens) for block in self.setup]
            size = sum(block.tokens for block in blocks)
            size *= tokens / (size + guessed)
            return SizedPrompt(None, _fitted(blocks, size), size, self.sender)
        size = max(tokens - guessed, 0)
        kind = SYSTEM_AND_TOOLS if self._has_its_start else "unknown"
        return SizedPrompt(None, [SizedBlock(kind, None, size)], size, self.sender)


def size_reply(reply: SizedBlock, length: int, output_tokens: int) -> None:
    """Either figure may fall short: old versions lack the count, and new ones the text of the thinking."""
    reply.tokens = max(_guess(length), output_tokens)


def _guess(length: int) -> float:
    return length * _TOKENS_PER_BYTE + _FRAMING_TOKENS


def _fitted(blocks: list[SizedBlock], tokens: float) -> list[SizedBlock]:
    """Scales the guesses so that they add up to what was measured. What they cannot explain is unknown."""
    guessed = 0.0
    for block in blocks:
        guessed += block.tokens
    if not guessed or tokens > guessed * _PLAUSIBLE_FACTOR + _PLAUSIBLE_EXTRA_TOKENS:
        return [*blocks, SizedBlock("unknown", None, tokens - guessed)]
    scale = tokens / guessed
    for block in blocks:
        block.tokens *= scale
    return blocks


def _cut_back(prompt: SizedPrompt, read_tokens: int) -> tuple[SizedPrompt, list[SizedBlock]]:
    """For a prompt that has shrunk: its start that the cache still had, and the kinds of what followed.

    The CLI drops old thinking and old results, and no row says which.
    """
    tokens: dict[tuple[str, str | None], float] = defaultdict(float)
    while prompt.before and prompt.tokens > read_tokens:
        for block in prompt.added:
            tokens[block.kind, block.name] += block.tokens
        prompt = prompt.before
    return prompt, [SizedBlock(kind, name, size, is_new=False) for (kind, name), size in tokens.items()]
