"""How many tokens each block has. The counters measure; weights only split what was measured together."""

from __future__ import annotations

from collections.abc import Iterable

from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import REPLY_KINDS, TOOLS, Block, Prefix

_USUAL_TOKENS_PER_BYTE = 0.25
_PRIOR_BYTES = 200
_HIDDEN_TOOL_PROMPT_TOKENS = 600
_SERVER_TOOL_PROMPT_TOKENS = 2000
_PLAUSIBLE = 3
"""A count more than this many times from its estimate is taken to measure something else."""
_LEAST_SHARE = 0.05
_PLAIN_KINDS = ("user", "tool_result")


class BlockSizes:
    """Sets `tokens` on the blocks and prefixes of one model's calls. Give it calls in the order of time."""

    def __init__(self) -> None:
        self._read_prefixes: dict[int, int] = {}
        self._tokens: float = _PRIOR_BYTES * _USUAL_TOKENS_PER_BYTE
        self._weight = _PRIOR_BYTES

    @property
    def tokens_per_byte(self) -> float:
        """Over all that has been measured, for the size of a block that no counter has seen."""
        return self._tokens / self._weight

    def note_reads(self, calls: Iterable[PromptCall]) -> None:
        """A read on a conversation's first call is the exact size of a marked prefix."""
        self._read_prefixes = {}
        for call in calls:
            prompt = call.prompt
            if (
                call.read
                and call.is_measured
                and prompt.breakpoints
                and prompt.messages.before_last_reply is None
            ):
                estimate = call.read / call.total * prompt.size_bytes
                section, prefix, _ = min(
                    prompt.breakpoints,
                    key=lambda each: abs(prompt.bytes_to(each.section, each.prefix) - estimate),
                )
                if 0.5 < prompt.bytes_to(section, prefix) / estimate < 1.5:
                    self._read_prefixes[prompt.text_key(section) + prefix.id] = call.read

    def measure(self, call: PromptCall, previous: PromptCall | None) -> list[Prefix]:
        """Returns the prefixes whose last block no earlier call has sent."""
        prompt = call.prompt
        new: list[tuple[int, Prefix]] = []
        for section, prefix in enumerate(prompt.sections):
            start = len(new)
            while prefix.tokens < 0:
                new.append((section, prefix))
                prefix = prefix.before
            if len(new) > start + 1:
                new[start:] = new[start:][::-1]
        if not new:
            return []
        unsized = list(
            {prefix.block: prefix for _, prefix in reversed(new) if prefix.block.tokens < 0}.values()
        )
        self._size_known(call, previous, new)
        done = 0
        for section, end, tokens in self._measured_ends(call):
            upto = done
            while upto < len(new) and (new[upto][0], new[upto][1].count) <= (section, end.count):
                upto += 1
            if upto > done:
                self._size_stretch(call, new[done:upto], section, end, tokens)
                done = upto
        return unsized[::-1]

    def _size_known(
        self, call: PromptCall, previous: PromptCall | None, new: list[tuple[int, Prefix]]
    ) -> None:
        """A variant of a known block is as dense as that one, and a reply is as long as its output."""
        before_last_reply, reply = call.prompt.messages.before_last_reply, []
        for section, prefix in new:
            block = prefix.block
            if block.tokens >= 0:
                continue
            if (original := block.original) is not None and original.tokens >= 0:
                block.tokens = original.tokens * block.size_bytes / original.size_bytes
            elif (
                prefix.before_last_reply is before_last_reply
                and before_last_reply
                and section != TOOLS
                and block.kind in REPLY_KINDS
            ):
                reply.append(block)
        if reply and previous and previous.cache == call.cache and not any(map(_is_vague, reply)):
            size_bytes = sum(block.size_bytes for block in reply)
            if 1 / _PLAUSIBLE < previous.output / (size_bytes * self.tokens_per_byte) < _PLAUSIBLE:
                for block in reply:
                    block.tokens = previous.output * block.size_bytes / size_bytes

    def _measured_ends(self, call: PromptCall) -> list[tuple[int, Prefix, int]]:
        """Prefixes of the prompt whose sizes the counters give, shortest first."""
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
        return [*ends, (2, prompt.messages, call.total)]

    def _size_stretch(
        self, call: PromptCall, new: list[tuple[int, Prefix]], section: int, end: Prefix, tokens: float
    ) -> None:
        """Share out what the counters leave for the blocks that have no size yet."""
        for last in (*call.prompt.sections[:section], end):
            while last.tokens < 0:
                tokens -= max(last.block.tokens, 0)
                last = last.before
            tokens -= last.tokens
        if blocks := [prefix.block for _, prefix in new if prefix.block.tokens < 0]:
            tools = [prefix.block for section, prefix in new if section == TOOLS and prefix.block.tokens < 0]
            self._share_out(blocks, tools, tokens, call.is_measured)
        for _, prefix in new:
            prefix.tokens = prefix.before.tokens + prefix.block.tokens

    def _share_out(self, blocks: list[Block], tools: list[Block], tokens: float, is_measured: bool) -> None:
        """What an estimate misses most is the prompts that the API adds for tools, and the size of media."""
        if is_measured and len(blocks) == 1 and not tools and blocks[0].kind in _PLAIN_KINDS:
            blocks[0].tokens = max(tokens, 1)  # The usual turn, measured exactly.
            self._tokens += blocks[0].tokens
            self._weight += blocks[0].size_bytes
            return
        size_bytes = sum([block.size_bytes for block in blocks])
        usual_rate = self._tokens / self._weight
        estimate = size_bytes * usual_rate
        server_tools = [tool for tool in tools if tool.kind == "server_tool"]
        hidden: float = _SERVER_TOOL_PROMPT_TOKENS * len(server_tools)
        hidden += _HIDDEN_TOOL_PROMPT_TOKENS * bool(tools)
        if not is_measured and not estimate / _PLAUSIBLE < tokens < estimate * _PLAUSIBLE / 2 + hidden:
            tokens = estimate + hidden
        tokens = max(tokens, estimate * _LEAST_SHARE)
        hidden = min(hidden, max(tokens - estimate, 0))
        rate = (tokens - hidden) / size_bytes
        vague = [block for block in blocks if _is_vague(block) and block not in server_tools]
        vague_weight = sum([block.size_bytes for block in vague])
        if vague and (rest := tokens - hidden - (size_bytes - vague_weight) * usual_rate) > 0:
            rate, vague_rate = usual_rate, rest / vague_weight
        else:
            vague_rate = rate
            if is_measured and not vague:
                self._tokens += tokens - hidden
                self._weight += size_bytes
        for block in blocks:
            block.tokens = block.size_bytes * rate
        for block in vague:
            block.tokens = block.size_bytes * vague_rate
        for block in (hiding := server_tools or tools):
            block.tokens += hidden / len(hiding)


def _is_vague(block: Block) -> bool:
    """Its weight says little about its tokens, as for an image, a PDF or an encrypted search result."""
    return block.kind in ("image", "server_tool") or (block.kind == "document" and not block.sketch)
