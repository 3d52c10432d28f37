"""Calls that neither read from the cache nor wrote to it: should they have?"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from otel_claude_agent.cache.prompt import MAX_BODY_BYTES, Prompt, compact_json, load_body, read_prompt
from otel_claude_agent.cache.rules import (
    FIVE_MINUTES_NS,
    HIGHEST_MINIMUM_TOKENS,
    LONG_TOKENS,
    UNCACHED,
    cacheable_tokens,
)
from otel_claude_agent.cache.shelf import Shelf
from otel_claude_agent.cache.similarity import common_prefix
from otel_claude_agent.core.records import SentRequest, Verdict
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.pricing.prices import Tariff

_MARKER = b'"cache_control":{'
_OPENING_BYTES = 128


@dataclass(slots=True)
class _Frame:
    """The bytes around the messages of an unmarked request. A body that has them needs no parsing."""

    head: bytes
    tail: bytes
    preamble: int
    """A hash of the tools and the system prompt."""
    preamble_bytes: int
    size: int


@dataclass(slots=True)
class _Sighting:
    started_ns: int
    messages: bytes | memoryview = b""
    tokens: int = 0
    size: int = 0


class UncachedCalls:
    def __init__(self) -> None:
        self._frames: Shelf[_Frame] = Shelf(16, MAX_BODY_BYTES)
        self._sightings: Shelf[_Sighting] = Shelf(512, MAX_BODY_BYTES)

    def judge(self, request: SentRequest, usage: Usage, tariff: Tariff | None) -> Verdict:
        body = request.body
        if usage.fresh_tokens < LONG_TOKENS and _MARKER not in body:
            return UNCACHED
        for frame in self._frames.newest_first():
            if body.endswith(frame.tail) and body.startswith(frame.head):
                if verdict := self._judge_unmarked(request, frame, usage, tariff, may_be_marked=True):
                    return verdict
                break
        fields = load_body(body)
        if fields is None:
            return UNCACHED
        if _MARKER in body and (prompt := read_prompt(fields)) and prompt.marked:
            return self._judge_marked(request, prompt, usage, tariff)
        if (new_frame := _frame_of(body, fields)) is None:
            return UNCACHED
        self._frames.put((new_frame.head, new_frame.tail), new_frame)
        return self._judge_unmarked(request, new_frame, usage, tariff, may_be_marked=False) or UNCACHED

    def _judge_unmarked(
        self, request: SentRequest, frame: _Frame, usage: Usage, tariff: Tariff | None, may_be_marked: bool
    ) -> Verdict | None:
        """None if the messages may have a marker."""
        body, now, tokens = request.body, request.started_ns, usage.fresh_tokens
        start, end = len(frame.head), len(body) - len(frame.tail)
        preamble = (request.scope, request.model, frame.preamble)
        conversation = (preamble, body[start : start + _OPENING_BYTES])
        earlier = self._sightings.get(conversation)
        same = common_prefix(earlier.messages, body, start) if earlier else 0
        if may_be_marked and body.find(_MARKER, start + max(0, same - len(_MARKER)), end) >= 0:
            return None
        self._sightings.put(conversation, _Sighting(now, memoryview(body)[start:end], tokens, len(body)))
        preamble_is_fresh = self._seen_lately(preamble, now)

        if earlier is None or now - earlier.started_ns >= FIVE_MINUTES_NS:
            repeated = tokens * frame.preamble_bytes // len(body) if preamble_is_fresh else 0
        elif same == len(earlier.messages):
            repeated = min(tokens, earlier.tokens)
        else:
            repeated = tokens * (frame.preamble_bytes + same) // len(body)
        if repeated < cacheable_tokens(request.model):
            return UNCACHED
        return Verdict("uncached", "no_breakpoint", lost_usd=tariff.lost(usage, repeated) if tariff else None)

    def _judge_marked(
        self, request: SentRequest, prompt: Prompt, usage: Usage, tariff: Tariff | None
    ) -> Verdict:
        marked = usage.fresh_tokens * prompt.weights[prompt.marked] // prompt.weights[-1]
        lost = 0
        for end in sorted(prompt.breakpoints):
            prefix = (request.scope, request.model, hash(tuple(prompt.blocks[:end])))
            if self._seen_lately(prefix, request.started_ns):
                lost = usage.fresh_tokens * prompt.weights[end] // prompt.weights[-1]
        # Far above every minimum, something else ignored the marker, such as a gateway.
        cause = "too_short" if marked < 1.5 * HIGHEST_MINIMUM_TOKENS else "unknown"
        return Verdict("uncached", cause, lost_usd=tariff.lost(usage, lost) if tariff else None)

    def _seen_lately(self, prefix: tuple[object, ...], now: int) -> bool:
        """Would an entry for this prefix still have been there? Notes that it was sent now."""
        earlier = self._sightings.get(prefix)
        if earlier is None:
            self._sightings.put(prefix, _Sighting(now))
            return False
        age, earlier.started_ns = now - earlier.started_ns, max(now, earlier.started_ns)
        self._sightings.put(prefix, earlier)
        return age < FIVE_MINUTES_NS


def _frame_of(body: bytes, fields: dict[str, Any]) -> _Frame | None:
    """None for a body that is not in the SDK's compact JSON."""
    placeholder = "\0messages"
    emptied = compact_json(fields | {"messages": [placeholder]}).encode(errors="surrogatepass")
    head, _, tail = emptied.partition(compact_json(placeholder).encode())
    if not (body.startswith(head) and body.endswith(tail)):
        return None
    preamble = compact_json([fields.get("tools"), fields.get("system")]).encode(errors="surrogatepass")
    return _Frame(head, tail, hash(preamble), len(preamble), len(emptied))
