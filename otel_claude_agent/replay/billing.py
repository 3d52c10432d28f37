"""What a changed request would be billed: by the simulator, on the tape's clock, at the recorded sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
from msgspec.structs import replace as replace_fields

from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import EMPTY, Block, Prefix, Prompt
from otel_claude_agent.cache.reading import PromptReader
from otel_claude_agent.cache.rules import NOISE_TOKENS, cacheable_tokens
from otel_claude_agent.cache.simulator import CacheSimulator
from otel_claude_agent.cache.sizes import BlockSizes
from otel_claude_agent.core.records import previous_turn_of
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.replay.matching import TapedCall
from otel_claude_agent.replay.outline import Outline
from otel_claude_agent.replay.recording import Json, usage_as_json
from otel_claude_agent.wire.messages import read_usage

_MILLISECOND = 1_000_000
_SAME_READ = 0.02
"""A recorded read within this share of the simulated one is the same prefix, sized a little differently."""


class _Counts(NamedTuple):
    fresh_tokens: float
    cache_read_tokens: float
    cache_write_tokens: float
    cache_write_1h_tokens: float


class _Baseline(NamedTuple):
    """A recorded call, and what the simulator makes of it."""

    call: PromptCall
    simulated: _Counts
    warmth: Prompt | None
    """What it read that no call on the tape wrote: the cache was warm from an earlier run."""


class _Prompts:
    """Reads requests so that equal blocks and prefixes are one object, which is sized once."""

    def __init__(self) -> None:
        self._reader = PromptReader()
        self._blocks: dict[int, Block] = {}
        self._prefixes: dict[int, Prefix] = {EMPTY.id: EMPTY}

    def read(self, request: Json, messages: list[bytes], thread: Prompt | None) -> Prompt | None:
        """`messages` is the JSON of each message, which `request` leaves out."""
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
    """Give it every call of the replay, changed or not, since each leaves something in the cache."""

    def __init__(self, taped_calls: Sequence[TapedCall]) -> None:
        self._prompts = _Prompts()
        self._sizes = BlockSizes()
        self._simulator = CacheSimulator()
        self._threads: dict[str, Prompt] = {}
        self._shortest_cached: dict[str, float] = defaultdict(lambda: float("inf"))
        calls = {taped: call for taped in taped_calls if (call := self._recorded_call(taped))}
        self._sizes.note_reads(calls.values())
        by_ending: dict[int, PromptCall] = {}
        for call in calls.values():
            before_last_reply = call.prompt.messages.before_last_reply
            self._sizes.measure(call, by_ending.get(before_last_reply.id) if before_last_reply else None)
            by_ending[call.prompt.messages.id] = call
        self._threads.clear()
        simulator = CacheSimulator()
        self._baselines = {taped: self._baseline(simulator, taped, call) for taped, call in calls.items()}

    def bill(self, taped: TapedCall, request: Outline, *, is_changed: bool) -> Json | None:
        """The usage, or None where the recorded one holds, or nothing can be worked out."""
        baseline = self._baselines.get(taped)
        if baseline is None or (prompt := self._read(taped, request)) is None:
            return None
        call, model = baseline.call, str(request.settings.get("model"))
        self._size_new_blocks(prompt, call.prompt)
        if baseline.warmth:
            self._send(self._simulator, taped, baseline.warmth, model, is_earlier=True)
        counts = self._send(self._simulator, taped, prompt, model)
        if not is_changed and counts == baseline.simulated:
            return None
        usage = read_usage(taped.recording.usage)
        first = first_pass(usage)
        recorded = _Counts(*(getattr(first, name) for name in _Counts._fields))
        if counts == baseline.simulated:
            counts = recorded
        elif call.is_measured:
            counts = _Counts(*(count * call.total / call.prompt.tokens for count in counts))
        else:
            # The server added to the prompt or cleared some of it, so only the change is known.
            counts = _Counts(
                *(max(a + b - c, 0) for a, b, c in zip(recorded, counts, baseline.simulated, strict=True))
            )
        return usage_as_json(_revised(usage, counts, taped.outline.settings, request.settings))

    def _recorded_call(self, taped: TapedCall) -> PromptCall | None:
        recording = taped.recording
        usage = first_pass(read_usage(recording.usage))
        if (
            not usage.input_tokens
            or (prompt := self._read(taped, taped.outline)) is None
            or not prompt.size_bytes
        ):
            return None
        model = str(taped.outline.settings.get("model"))
        if cached := usage.cache_read_tokens + usage.cache_write_tokens:
            self._shortest_cached[model] = min(self._shortest_cached[model], cached)
        return PromptCall(
            prompt,
            hash((recording.account, model)),
            recording.started_ms * _MILLISECOND,
            recording.answered_ms * _MILLISECOND,
            usage.input_tokens,
            usage.cache_read_tokens,
            cached,
            usage.output_tokens or 0,
            is_measured=not (prompt.is_edited or prompt.has_server_tools),
        )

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
        prompt, model = call.prompt, str(taped.outline.settings.get("model"))
        counts = self._send(simulator, taped, prompt, model)
        slack = call.read * _SAME_READ + NOISE_TOKENS
        if call.read <= counts.cache_read_tokens + slack:
            return _Baseline(call, counts, None)
        read = [
            each
            for each in prompt.breakpoints
            if prompt.tokens_to(each.section, each.prefix) <= call.read + slack
        ]
        warmth = replace_fields(prompt, breakpoints=read)
        self._send(simulator, taped, warmth, model, is_earlier=True)
        return _Baseline(call, self._send(simulator, taped, prompt, model), warmth)

    def _send(
        self,
        simulator: CacheSimulator,
        taped: TapedCall,
        prompt: Prompt,
        model: str,
        *,
        is_earlier: bool = False,
    ) -> _Counts:
        recording = taped.recording
        started_ns = recording.started_ms * _MILLISECOND
        times = (started_ns - 1,) * 2 if is_earlier else (started_ns, recording.answered_ms * _MILLISECOND)
        minimum = min(cacheable_tokens(model), self._shortest_cached[model] * (1 - _SAME_READ))
        use = simulator.send(prompt, hash((recording.account, model)), times[0], times[1], minimum)
        return _Counts(
            prompt.tokens - use.cached, use.read, use.cached - use.read, use.for_an_hour - use.read
        )

    def _size_new_blocks(self, prompt: Prompt, recorded: Prompt) -> None:
        """A block is as dense as the one that the recording had in its place, and else as the whole tape."""
        usual = self._sizes.tokens_per_byte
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


def _tokens_of(block: Block, old: Block, usual_rate: float) -> float:
    if (old.kind, old.name) != (block.kind, block.name) or not old.size_bytes:
        return block.size_bytes * usual_rate
    # What it has gained is taken at the usual rate, since the size of a short block is mostly rounding.
    kept = min(block.size_bytes, old.size_bytes)
    return old.tokens * kept / old.size_bytes + (block.size_bytes - kept) * usual_rate


def _revised(usage: Usage, counts: _Counts, recorded: Json, sent: Json) -> Usage:
    """With the counts for its first pass, and on the terms that the request now asks for."""
    whole: Json = {name: round(count) for name, count in counts._asdict().items()}
    terms: Json = {
        name: sent.get(name) for name in ("speed", "inference_geo") if sent.get(name) != recorded.get(name)
    }
    if not usage.iterations:
        return replace(usage, **whole, **terms)
    first, *later = usage.iterations
    first = replace(first, usage=replace(first.usage, **whole))
    return replace(usage, iterations=(first, *later), **terms)
