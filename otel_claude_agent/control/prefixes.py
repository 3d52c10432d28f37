"""What the breakpoint planner remembers of the prefixes that were sent: sizes and times, and never text."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from otel_claude_agent.cache.prompt import Prefix, Prompt
from otel_claude_agent.control.habits import Trial
from otel_claude_agent.core.recent import Recent

REMEMBERED_PREFIXES = 50_000
"""About 15 MB, and as many blocks as some hundred long conversations have."""
_FIRST_TOKENS_PER_BYTE = 0.25
_FRAMING_BYTES = 16
"""A block's size includes this much that is not text."""


@dataclass(slots=True)
class History:
    """What has happened to one prefix."""

    tokens: float
    sendings: int = 0
    """How many times in a row it was sent, each within the cache's lifetime of the one before."""
    sent_ns: int = 0
    has_ended_a_request: bool = False
    trials: tuple[Trial, ...] = ()
    being_written_until_ns: int = 0
    cached_until_ns: int = 0
    cached_by_program_until_ns: int = 0
    """The same, had the program's own breakpoints been the only ones."""


class Cut(NamedTuple):
    """A request up to and including one block, which is where a breakpoint may go."""

    number: int
    """The block's place in the whole request."""
    section: int
    prefix: Prefix
    size_bytes: int
    lookback_position: int
    history: History
    program_lifetime_ns: int
    """That of the program's own breakpoint on this block, or 0 if it has none."""

    @property
    def tokens(self) -> float:
        return self.history.tokens


class PrefixMemory:
    """The history of the most recently sent prefixes."""

    def __init__(self, lifetime_ns: int) -> None:
        self._lifetime_ns = lifetime_ns
        self._histories: Recent[int, History] = Recent(REMEMBERED_PREFIXES)
        self._tokens_per_byte = _FIRST_TOKENS_PER_BYTE

    def note_sending(self, prompt: Prompt, cache: Hashable, now_ns: int) -> list[Cut]:
        """A cut for each block. A prefix that is known has its measured length, and a new one an estimate."""
        programs = {(each.section, each.prefix.count): each.lifetime_ns for each in prompt.breakpoints}
        cuts: list[Cut] = []
        size_bytes, tokens, positions_before = 0, 0.0, 0
        for section, whole in enumerate(prompt.sections):
            section_key = cache, prompt.settings.keys[section], prompt.text_key(section)
            for prefix in whole.after():
                block_bytes = max(prefix.block.size_bytes - _FRAMING_BYTES, 1)
                size_bytes += block_bytes
                estimate = tokens + block_bytes * self._tokens_per_byte
                history = self._history_of(hash((section_key, prefix.id)), estimate, now_ns)
                tokens = history.tokens = max(history.tokens, tokens)
                position = positions_before + prefix.position
                lifetime_ns = programs.get((section, prefix.count), 0)
                cuts.append(Cut(len(cuts), section, prefix, size_bytes, position, history, lifetime_ns))
            positions_before += whole.position
        return cuts

    def measure(self, cuts: Sequence[Cut], total_tokens: int, last_marked: Cut | None, cached: int) -> None:
        """Correct the lengths by the counters, which measure the request and its last breakpoint."""
        split = last_marked.number + 1 if last_marked and cached else 0
        if split:
            _share_out(cuts[:split], 0, 0, cached)
            _share_out(cuts[split:], cuts[split - 1].size_bytes, cached, total_tokens)
        else:
            _share_out(cuts, 0, 0, total_tokens)
        self._tokens_per_byte = total_tokens / cuts[-1].size_bytes

    def _history_of(self, key: int, estimated_tokens: float, now_ns: int) -> History:
        history = self._histories.get(key) or History(estimated_tokens)
        self._histories.put(key, history)
        if now_ns - history.sent_ns >= self._lifetime_ns:
            history.sendings, history.has_ended_a_request, history.trials = 0, False, ()
        if history.trials:
            for trial in history.trials:
                if trial.readable_ns <= now_ns:
                    trial.note_return()
            history.trials = tuple(trial for trial in history.trials if trial.readable_ns > now_ns)
        history.sendings += 1
        history.sent_ns = now_ns
        return history


def _share_out(cuts: Sequence[Cut], start_bytes: int, start_tokens: int, end_tokens: int) -> None:
    """Spread the tokens between two measured places over the blocks between them, by size."""
    for cut in cuts:
        share = (cut.size_bytes - start_bytes) / (cuts[-1].size_bytes - start_bytes)
        cut.history.tokens = start_tokens + (end_tokens - start_tokens) * share
