"""How many tokens each block has. The counters measure; lengths only split what was measured together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from otel_claude_agent.cache.calibration import READ_ERROR
from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import REPLY_KINDS, TOOLS, Block, Prefix

_USUAL_TOKENS_PER_BYTE = 0.25
_PRIOR_BYTES = 200
"""The usual rate counts as this many measured bytes, so that one short block does not set the rate."""
_HIDDEN_TOOL_PROMPT_TOKENS = 600
"""Up to this much of a count goes to the instructions that the API adds to a request with tools."""
_SERVER_TOOL_PROMPT_TOKENS = 2000
"""The same for each server tool, whose real definition the request does not hold."""
_PLAUSIBLE = 3
"""A count more than this many times from its estimate is taken to measure something else."""
_LEAST_SHARE = 0.05
"""A block gets at least this share of its estimate, so that none is without a size."""
_PLAIN_KINDS = ("user", "tool_result")


class BlockSizes:
    """Sets `tokens` on the blocks and prefixes of one model's calls. Give it calls in the order of time."""

    def __init__(self) -> None:
        self._read_prefixes: dict[int, int] = {}
        self._tokens: float = _PRIOR_BYTES * _USUAL_TOKENS_PER_BYTE
        self._bytes = _PRIOR_BYTES

    @property
    def tokens_per_byte(self) -> float:
        """Over all that has been measured, for the size of a block that no counter has seen."""
        return self._tokens / self._bytes

    def note_reads(self, calls: Iterable[PromptCall]) -> None:
        """A read on a conversation's first call is the exact size of a marked prefix."""
        self._read_prefixes = {}
        for call in calls:
            prompt = call.prompt
            is_first_turn = prompt.messages.before_last_reply is None
            if not (call.read and call.is_measured and prompt.breakpoints and is_first_turn):
                continue
            estimate = call.read / call.total * prompt.size_bytes
            section, prefix, _ = min(
                prompt.breakpoints,
                key=lambda each: abs(prompt.bytes_to(each.section, each.prefix) - estimate),
            )
            if 1 / READ_ERROR < prompt.bytes_to(section, prefix) / estimate < READ_ERROR:
                self._read_prefixes[prompt.text_key(section) + prefix.id] = call.read

    def measure(self, call: PromptCall, previous: PromptCall | None) -> list[Prefix]:
        """As `set_sizes`, and returns the prefixes whose last block no earlier call has sent."""
        new = _unsized_in(call.prompt.sections)
        first_uses = {prefix.block: prefix for prefix in reversed(new) if prefix.block.tokens < 0}
        self.set_sizes(call, previous)
        return list(first_uses.values())[::-1]

    def set_sizes(self, call: PromptCall, previous: PromptCall | None) -> None:
        """`previous` is the call that it continues."""
        sections = call.prompt.sections
        new = _unsized_in(sections)
        if not new:
            return
        self._size_known(call, previous, new)
        for section, end, tokens in self._measured_ends(call):
            self._size_stretch(call, (*sections[:section], end), tokens)
        self._size_stretch(call, sections, call.total)

    def _size_known(self, call: PromptCall, previous: PromptCall | None, new: list[Prefix]) -> None:
        """A variant of a known block is as dense as that one, and a reply is as long as its output."""
        history, reply = call.prompt.messages.before_last_reply, []
        for prefix in new:
            block, original = prefix.block, prefix.block.original
            if block.tokens >= 0:
                continue
            if original is not None and original.tokens >= 0:
                block.tokens = original.tokens * block.size_bytes / original.size_bytes
            elif prefix.before_last_reply is history and block.kind in REPLY_KINDS:
                reply.append(block)
        if reply and previous and previous.cache == call.cache:
            self._size_reply(reply, previous.output)

    def _size_reply(self, reply: list[Block], output: int) -> None:
        """The output is no measure if some of it was not sent again, as thinking may not be."""
        size_bytes = _bytes_of(reply)
        is_plausible = 1 / _PLAUSIBLE < output / (size_bytes * self.tokens_per_byte) < _PLAUSIBLE
        if is_plausible and not any(map(_is_vague, reply)):
            for block in reply:
                block.tokens = output * block.size_bytes / size_bytes

    def _measured_ends(self, call: PromptCall) -> list[tuple[int, Prefix, int]]:
        """The breakpoints whose sizes the counters give, earliest first."""
        prompt, ends = call.prompt, []
        if call.is_measured and prompt.breakpoints:
            for section, prefix, _ in prompt.breakpoints[:-1]:
                if prefix.tokens < 0 and (
                    read := self._read_prefixes.get(prompt.text_key(section) + prefix.id)
                ):
                    ends.append((section, prefix, read))
            section, prefix, _ = prompt.breakpoints[-1]
            if call.cached and prefix is not prompt.messages:
                ends.append((section, prefix, call.cached))
        return ends

    def _size_stretch(self, call: PromptCall, ends: Sequence[Prefix], tokens: float) -> None:
        """Share out `tokens`, the size of the sections up to these ends, among the blocks that have none."""
        new, blocks = [], []
        for last in ends:
            while last.tokens < 0:
                new.append(last)
                if last.block.tokens < 0:
                    blocks.append(last.block)
                else:
                    tokens -= last.block.tokens
                last = last.before
            tokens -= last.tokens
        if blocks:
            self._share_out(blocks, _unsized_tools(ends[TOOLS]), tokens, call.is_measured)
        for prefix in reversed(new):
            prefix.tokens = prefix.before.tokens + prefix.block.tokens

    def _share_out(self, blocks: list[Block], tools: list[Block], tokens: float, is_measured: bool) -> None:
        """What an estimate misses most is the prompts that the API adds for tools, and the size of media."""
        if is_measured and len(blocks) == 1 and not tools and blocks[0].kind in _PLAIN_KINDS:
            blocks[0].tokens = max(tokens, 1)  # The usual turn, measured exactly.
            self._tokens += blocks[0].tokens
            self._bytes += blocks[0].size_bytes
            return
        estimate = _bytes_of(blocks) * self.tokens_per_byte
        server_tools = [tool for tool in tools if tool.kind == "server_tool"]
        hidden: float = _SERVER_TOOL_PROMPT_TOKENS * len(server_tools)
        hidden += _HIDDEN_TOOL_PROMPT_TOKENS * bool(tools)
        # A sum over the server's passes is at least twice the prompt, so the upper bound is tighter.
        if not is_measured and not estimate / _PLAUSIBLE < tokens < estimate * _PLAUSIBLE / 2 + hidden:
            tokens = estimate + hidden
        tokens = max(tokens, estimate * _LEAST_SHARE)
        hidden = min(hidden, max(tokens - estimate, 0))
        vague = [block for block in blocks if _is_vague(block) and block not in server_tools]
        self._share_by_length(blocks, vague, tokens - hidden, is_measured)
        hiding = server_tools or tools
        for block in hiding:
            block.tokens += hidden / len(hiding)

    def _share_by_length(
        self, blocks: list[Block], vague: list[Block], tokens: float, is_measured: bool
    ) -> None:
        """Text gets its usual rate and the `vague` blocks the rest. Without those, all get one rate."""
        size_bytes, vague_bytes = _bytes_of(blocks), _bytes_of(vague)
        rate = vague_rate = tokens / size_bytes
        rest = tokens - (size_bytes - vague_bytes) * self.tokens_per_byte
        if vague and rest > 0:
            rate, vague_rate = self.tokens_per_byte, rest / vague_bytes
        elif is_measured and not vague:
            self._tokens += tokens
            self._bytes += size_bytes
        for block in blocks:
            block.tokens = block.size_bytes * rate
        for block in vague:
            block.tokens = block.size_bytes * vague_rate


def _bytes_of(blocks: list[Block]) -> int:
    size_bytes = 0
    for block in blocks:
        size_bytes += block.size_bytes
    return size_bytes


def _unsized_in(rows: Sequence[Prefix]) -> list[Prefix]:
    """The prefixes of these rows that have no size yet, in the order of the prompt."""
    unsized = []
    for prefix in reversed(rows):
        while prefix.tokens < 0:
            unsized.append(prefix)
            prefix = prefix.before
    unsized.reverse()
    return unsized


def _unsized_tools(tools: Prefix) -> list[Block]:
    if tools.tokens >= 0:
        return []
    return [prefix.block for prefix in _unsized_in((tools,)) if prefix.block.tokens < 0]


def _is_vague(block: Block) -> bool:
    """Its length says little about its tokens, as for an image, a PDF or an encrypted search result."""
    return block.kind in ("image", "server_tool") or (block.kind == "document" and not block.sketch)
