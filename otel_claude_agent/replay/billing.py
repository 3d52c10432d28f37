"""What a changed request would be billed: by the simulator, on the tape's clock, at the recorded sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
from msgspec.structs import replace as replace_fields

from otel_claude_agent.cache.calibration import (
    SIZE_ERROR,
    Minimums,
    read_less_than,
    read_more_than,
    warm_what_was_read,
)
from otel_claude_agent.cache.conversations import Conversations, PromptCall
from otel_claude_agent.cache.prompt import EMPTY, Block, Prefix, Prompt
from otel_claude_agent.cache.reading import PromptReader
from otel_claude_agent.cache.simulator import CacheSimulator
from otel_claude_agent.cache.sizes import BlockSizes
from otel_claude_agent.core.clock import MILLISECOND_NS
from otel_claude_agent.core.records import previous_turn_of
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.replay.matching import TapedCall
from otel_claude_agent.replay.outline import Outline
from otel_claude_agent.replay.recording import Json, usage_as_json
from otel_claude_agent.wire.messages import read_usage

_LEAST_TOKENS_PER_BYTE = 0.25
"""New text counts as no thinner than English prose. A tape of files and short texts measures too little."""


class _Counts(NamedTuple):
    """The input tokens of one call, by how they are billed."""

    fresh_tokens: float
    cache_read_tokens: float
    cache_write_tokens: float
    cache_write_1h_tokens: float


class _Baseline(NamedTuple):
    """A recorded call, and what the simulator makes of it."""

    call: PromptCall
    simulated: _Counts
    was_warm: bool
    """It read what no call on the tape wrote: the cache was warm from an earlier run."""
    is_uncached: bool
    """It should have used the cache and did not, as behind a gateway that drops breakpoints."""
    most_read: float
    """What it read, if it missed an entry that the simulator has. A change to it would miss that too."""


class _Prompts:
    """Reads requests so that equal blocks and prefixes are one object, which is sized once."""

    def __init__(self) -> None:
        self._reader = PromptReader()
        self._blocks: dict[int, Block] = {}
        self._prefixes: dict[int, Prefix] = {EMPTY.id: EMPTY}

    def read(self, request: Json, messages: list[bytes], thread: Prompt | None) -> Prompt | None:
        """The prompt, unless it is too large. `messages` is the JSON of each, which `request` leaves out."""
        result = self._reader.read(msgspec.json.encode(request), request.get("betas"), thread, messages)
        if result is None:
            return None
        prompt = result[0]
        tools, system, history = map(self._shared, prompt.sections)
        breakpoints = [
            breakpoint._replace(prefix=self._shared(breakpoint.prefix)) for breakpoint in prompt.breakpoints
        ]
        return replace_fields(prompt, tools=tools, system=system, messages=history, breakpoints=breakpoints)

    def _shared(self, prefix: Prefix) -> Prefix:
        new = []
        while prefix.id not in self._prefixes:
            new.append(prefix)
            prefix = prefix.before
        shared = self._prefixes[prefix.id]
        for each in reversed(new):
            block = self._blocks.setdefault(each.block.fingerprint, each.block)
            shared = self._prefixes[each.id] = shared.extend(block, each.message - each.before.message)
        return shared


class Biller:
    """Estimates the usage of requests that differ from the tape. Pass every call: each affects the cache."""

    def __init__(self, taped_calls: Sequence[TapedCall]) -> None:
        self._prompts = _Prompts()
        self._sizes = BlockSizes()
        self._minimums = Minimums()
        self._simulator = CacheSimulator()
        self._threads: dict[str, Prompt] = {}
        calls = {taped: call for taped in taped_calls if (call := self._recorded_call(taped))}
        self._sizes.note_reads(calls.values())
        conversations = Conversations[PromptCall]()
        for call in calls.values():
            self._minimums.note(call)
            self._sizes.measure(call, conversations.add(call))
        self._threads.clear()
        simulator = CacheSimulator()
        self._baselines = {taped: self._baseline(simulator, taped, call) for taped, call in calls.items()}

    def bill(self, taped: TapedCall, request: Outline, *, is_changed: bool) -> Json | None:
        """The usage, or None where the recorded one holds, or nothing can be worked out."""
        baseline = self._baselines.get(taped)
        prompt = self._read(taped, request) if baseline else None
        if baseline is None or prompt is None:
            return None
        self._size_new_blocks(prompt, baseline.call.prompt)
        call = replace_fields(baseline.call, cache=_cache_of(taped, request))
        if baseline.was_warm:
            warm_what_was_read(self._simulator, call)
        counts = self._send(self._simulator, call, prompt, request)
        if not is_changed and counts == baseline.simulated:
            return None
        usage = read_usage(taped.recording.usage)
        counts = _calibrated(counts, baseline, first_pass(usage))
        return usage_as_json(_revised(usage, counts, taped.outline.settings, request.settings))

    def _recorded_call(self, taped: TapedCall) -> PromptCall | None:
        recording, prompt = taped.recording, self._read(taped, taped.outline)
        if prompt is None:
            return None
        started_ns, answered_ns = (
            recording.started_ms * MILLISECOND_NS,
            recording.answered_ms * MILLISECOND_NS,
        )
        cache, usage = _cache_of(taped, taped.outline), read_usage(recording.usage)
        return PromptCall.of(prompt, cache, started_ns, answered_ns, usage)

    def _read(self, taped: TapedCall, request: Outline) -> Prompt | None:
        held = self._threads.get(previous_turn_of(request.settings) or "")
        prompt = self._prompts.read(*request.as_request(), held)
        answer = taped.recording.answer
        if prompt and answer and request.settings.get("thread"):
            turn = msgspec.json.encode({"role": "assistant", "content": answer["content"]})
            if after := self._prompts.read({"messages": []}, [turn], prompt):
                self._threads[str(answer.get("id"))] = after
        return prompt

    def _baseline(self, simulator: CacheSimulator, taped: TapedCall, call: PromptCall) -> _Baseline:
        counts = self._send(simulator, call, call.prompt, taped.outline)
        was_warm = read_more_than(call, counts.cache_read_tokens)
        if was_warm:
            warm_what_was_read(simulator, call)
            counts = self._send(simulator, call, call.prompt, taped.outline)
        cached = counts.cache_read_tokens + counts.cache_write_tokens
        is_uncached = not call.cached and cached > self._minimum(call, taped.outline) * (1 + SIZE_ERROR)
        most_read = call.read if read_less_than(call, counts.cache_read_tokens) else math.inf
        return _Baseline(call, counts, was_warm, is_uncached, most_read)

    def _send(self, simulator: CacheSimulator, call: PromptCall, prompt: Prompt, request: Outline) -> _Counts:
        """Play a prompt in place of the recorded call's."""
        minimum = self._minimum(call, request)
        use = simulator.send(prompt, call.cache, call.started_ns, call.answered_ns, minimum)
        return _Counts(
            prompt.tokens - use.cached, use.read, use.cached - use.read, use.for_an_hour - use.read
        )

    def _minimum(self, call: PromptCall, request: Outline) -> float:
        return self._minimums.of(call.cache, str(request.settings.get("model")))

    def _size_new_blocks(self, prompt: Prompt, recorded: Prompt) -> None:
        """Size each at the tokens per byte of the recorded block in its place, or else of the whole tape."""
        usual = max(self._sizes.tokens_per_byte, _LEAST_TOKENS_PER_BYTE)
        for prefix, original in zip(prompt.sections, recorded.sections, strict=True):
            new = []
            while prefix.tokens < 0:
                new.append(prefix)
                prefix = prefix.before
            for each in reversed(new):
                block, old = each.block, original.up_to(each.message, each.index).block
                if block.tokens < 0:
                    block.tokens = _tokens_of(block, old, usual)
                each.tokens = each.before.tokens + block.tokens


def _cache_of(taped: TapedCall, request: Outline) -> int:
    return hash((taped.recording.account, str(request.settings.get("model"))))


def _calibrated(counts: _Counts, baseline: _Baseline, usage: Usage) -> _Counts:
    """Simulated counts, corrected for what the simulator got wrong of the recorded call with this usage."""
    call = baseline.call
    recorded = _Counts(*(getattr(usage, name) for name in _Counts._fields))
    if counts == baseline.simulated:
        return recorded
    if not call.is_measured:
        # The server added to the prompt or cleared some of it, so only the change is known.
        columns = zip(recorded, counts, baseline.simulated, strict=True)
        return _Counts(*(max(real + now - before, 0) for real, now, before in columns))
    fresh, read, written, for_an_hour = (count * call.scale for count in counts)
    if baseline.is_uncached:
        return _Counts(fresh + read + written, 0, 0, 0)
    missed = max(read - baseline.most_read, 0)
    is_for_an_hour = for_an_hour or recorded.cache_write_1h_tokens
    return _Counts(fresh, read - missed, written + missed, for_an_hour + (missed if is_for_an_hour else 0))


def _tokens_of(block: Block, old: Block, usual_rate: float) -> float:
    if (old.kind, old.name) != (block.kind, block.name) or not old.size_bytes:
        return block.size_bytes * usual_rate
    # What it has gained is taken at the usual rate, since the size of a short block is mostly rounding.
    kept = min(block.size_bytes, old.size_bytes)
    return old.tokens * kept / old.size_bytes + (block.size_bytes - kept) * usual_rate


def _revised(usage: Usage, counts: _Counts, recorded: Json, sent: Json) -> Usage:
    """The usage with these counts for its first pass, and on the terms that the request now asks for."""
    whole: Json = {name: round(count) for name, count in counts._asdict().items()}
    terms: Json = {
        name: sent.get(name) for name in ("speed", "inference_geo") if sent.get(name) != recorded.get(name)
    }
    if not usage.iterations:
        return replace(usage, **whole, **terms)
    first, *later = usage.iterations
    first = replace(first, usage=replace(first.usage, **whole))
    return replace(usage, iterations=(first, *later), **terms)
