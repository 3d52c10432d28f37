"""Where the cache breakpoints of an adapter's requests go.

A write costs more than plain input, so it pays only for text that is sent again. Nobody knows that of a new
text, but an app has habits: its documents repeat or they do not, and its conversations go on or they do not.
So each place in a prompt has a credit. A new text there uses some up, a text that comes back earns more,
and new text is written while there is credit.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from otel_claude_agent.cache.prompt import MESSAGES, SYSTEM, TOOLS, Prefix, Prompt
from otel_claude_agent.cache.reading import PromptReader
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, MAX_BREAKPOINTS, ONE_HOUR_NS, cacheable_tokens
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.usage import Usage, first_pass

Json = dict[str, Any]

_OPENING, _FOLLOW_UP, _SECOND_SENDING = "opening", "follow-up", "second sending"
_FIRST_CREDIT: dict[Hashable, int] = {_OPENING: 2, _FOLLOW_UP: 12}
_USUAL_FIRST_CREDIT = 3
_EARNED_BY_A_REPEAT = {"5m": 4, "1h": 2}
"""About how many writes one read pays for."""
_LEAST_CREDIT, _MOST_CREDIT = -4, 24
"""Bounds, so that a change of habit shows soon."""
_PLACES_IN_A_MESSAGE = 8
_REMEMBERED_PREFIXES = 50_000
_BYTES_PER_TOKEN, _FRAMING_BYTES = 4, 16


@dataclass(slots=True)
class _Sent:
    """What is remembered of a prefix. It holds no text."""

    tokens: float
    expires_ns: int = 0
    place: Hashable = None
    """The place that earns credit if this is sent again."""
    is_cached: bool = False
    ended_a_request: bool = False


class _Cut(NamedTuple):
    """The request up to and including one block that can take a breakpoint."""

    section: int
    prefix: Prefix
    size: int
    sent: _Sent
    is_repeat: bool


class MarkedRequest(NamedTuple):
    request: Json
    note_usage: Callable[[Usage], None] = lambda usage: None
    """Give it the answer's usage, which tells how long the prefixes really are."""


class Breakpoints:
    """Remembers the requests of one adapter. Use it from one thread."""

    def __init__(self) -> None:
        self._reader = PromptReader()
        self._sent: Recent[Hashable, _Sent] = Recent(_REMEMBERED_PREFIXES)
        self._credit: dict[Hashable, int] = {}

    def place(self, request: Json, ttl: str) -> MarkedRequest:
        """A copy with our breakpoints in the slots that the caller's own have left free."""
        if ttl == "off":
            return MarkedRequest(request)
        body = json.dumps(request, default=repr).encode()
        # Past the reader's limits, the tools and the system prompt can still be cached.
        whole = self._reader.read(body)
        read = whole or self._reader.read(json.dumps({**request, "messages": []}, default=repr).encode())
        if read is None:
            return MarkedRequest(request)
        prompt, model = read[0], str(request.get("model"))
        cuts = self._cuts(request, prompt, model, ttl)
        long_enough = [cut for cut in cuts if cut.sent.tokens >= cacheable_tokens(model)]
        theirs = {(breakpoint.section, breakpoint.prefix.count) for breakpoint in prompt.breakpoints}
        wanted = [cut for cut in self._worth_marking(long_enough, prompt, ttl) if _order(cut) not in theirs]
        chosen = wanted[: max(MAX_BREAKPOINTS - body.count(b'"cache_control": {'), 0)]
        _note_writes(long_enough, theirs | set(map(_order, chosen)))

        def note_usage(usage: Usage) -> None:
            counts = first_pass(usage)
            if whole and cuts and counts.input_tokens and counts.passes == 1 and not prompt.is_edited:
                for cut in cuts:
                    cut.sent.tokens = round(counts.input_tokens * cut.size / max(cuts[-1].size, 1))

        return MarkedRequest(_with_breakpoints(request, prompt, chosen, ttl), note_usage)

    def _cuts(self, request: Json, prompt: Prompt, model: str, ttl: str) -> list[_Cut]:
        """In order. A prefix that was sent before has its measured length, and a new one an estimate."""
        now, cuts = time.monotonic_ns(), []
        size, tokens = 0, 0.0
        for section, row in enumerate(prompt.sections):
            for prefix in row.after():
                size += (added := prefix.block.size_bytes - _FRAMING_BYTES)
                tokens += added / _BYTES_PER_TOKEN
                if not can_be_marked(_blocks_around(request, section, prefix)[_index(section, prefix)]):
                    continue
                key = model, prompt.settings.keys[section], prompt.text_key(section), prefix.id
                sent = self._sent.get(key) or _Sent(tokens)
                tokens, is_repeat = sent.tokens, now < sent.expires_ns
                sent.is_cached &= is_repeat
                sent.expires_ns = now + (ONE_HOUR_NS if ttl == "1h" else FIVE_MINUTES_NS)
                self._sent.put(key, sent)
                cuts.append(_Cut(section, prefix, size, sent, is_repeat))
        return cuts

    def _worth_marking(self, cuts: list[_Cut], prompt: Prompt, ttl: str) -> list[_Cut]:
        """The most valuable first."""
        for cut in cuts:
            if cut.is_repeat and cut.sent.place is not None:
                self._add_credit(cut.sent.place, _EARNED_BY_A_REPEAT[ttl])
            cut.sent.place = None
        cached = [cut for cut in cuts if cut.sent.is_cached][-1:]
        bets = _bets(cuts, prompt)
        paying = [cut for cut, place in bets if self._credit_of(place) > 0]
        for cut, place in bets:
            cut.sent.place = place
            self._add_credit(place, -1)
        if cuts:
            cuts[-1].sent.ended_a_request = True
        if not cached and not paying:
            return []
        last = max((*cached, *paying), key=_order)
        # All up to the last breakpoint is written anyway, so more breakpoints before it cost nothing.
        frame = [cut for cut in cuts if cut.section != MESSAGES]
        system = [cut for cut in frame if cut.section == SYSTEM]
        tools = [cut for cut in frame if cut.section == TOOLS]
        ranked = (last, *cached, *frame[-1:], *system[:1], *(cut for cut, _ in bets), *tools[-1:])
        return list({_order(cut): cut for cut in ranked if _order(cut) <= _order(last)}.values())

    def _credit_of(self, place: Hashable) -> int:
        return self._credit.get(place, _FIRST_CREDIT.get(place, _USUAL_FIRST_CREDIT))

    def _add_credit(self, place: Hashable, amount: int) -> None:
        self._credit[place] = min(max(self._credit_of(place) + amount, _LEAST_CREDIT), _MOST_CREDIT)


def can_be_marked(block: Json) -> bool:
    return block.get("type") not in ("thinking", "redacted_thinking") and block.get("text") != ""


def cache_breakpoint(ttl: str) -> Json:
    return {"type": "ephemeral", "ttl": "1h"} if ttl == "1h" else {"type": "ephemeral"}


def _bets(cuts: list[_Cut], prompt: Prompt) -> list[tuple[_Cut, Hashable]]:
    """The cuts that are not cached and that a later request may share, each with its place."""
    repeats = [cut for cut in cuts if cut.is_repeat]
    goes_on = any(cut.sent.ended_a_request for cut in repeats)
    last_of_place: dict[Hashable, _Cut] = {}
    if repeats and not repeats[-1].sent.is_cached:
        last_of_place[_SECOND_SENDING] = repeats[-1]
    for cut in cuts[len(repeats) :]:
        prefix = cut.prefix
        place: Hashable
        if cut.section != MESSAGES:
            place = cut.section, prefix.count == 1 and cut.section == SYSTEM
        elif cut is cuts[-1]:
            place = (
                "tool result" if prefix.block.kind == "tool_result" else _FOLLOW_UP if goes_on else _OPENING
            )
        elif goes_on:
            continue
        elif prefix.message < prompt.messages.message:
            place = "history"
        else:
            # Such as a document before its question.
            place = MESSAGES, min(prefix.index, _PLACES_IN_A_MESSAGE)
        last_of_place[place] = cut
    return [(cut, place) for place, cut in last_of_place.items()]


def _note_writes(cuts: list[_Cut], marked: set[tuple[int, int]]) -> None:
    """The API writes at each breakpoint past the longest prefix that it reads."""
    for cut in reversed(cuts):
        if cut.sent.is_cached:
            break
        cut.sent.is_cached = _order(cut) in marked


def _with_breakpoints(request: Json, prompt: Prompt, cuts: Iterable[_Cut], ttl: str) -> Json:
    marked: Json = {
        name: list(part) if name in ("tools", "system") else part for name, part in request.items()
    }
    marked["messages"] = [{**message, "content": list(message["content"])} for message in request["messages"]]
    for cut in cuts:
        blocks, index = _blocks_around(marked, cut.section, cut.prefix), _index(cut.section, cut.prefix)
        blocks[index] = {**blocks[index], "cache_control": cache_breakpoint(_allowed_ttl(cut, prompt, ttl))}
    return marked


def _allowed_ttl(cut: _Cut, prompt: Prompt, ttl: str) -> str:
    """The API wants every one-hour breakpoint before every five-minute one."""
    theirs = [((section, prefix.count), ns == ONE_HOUR_NS) for section, prefix, ns in prompt.breakpoints]
    if any(at > _order(cut) and is_long for at, is_long in theirs):
        return "1h"
    return "5m" if any(at < _order(cut) and not is_long for at, is_long in theirs) else ttl


def _blocks_around(request: Json, section: int, prefix: Prefix) -> list[Json]:
    """The request's list that holds the prefix's last block."""
    if section == MESSAGES:
        return request["messages"][prefix.message]["content"]  # type: ignore[no-any-return]
    return request["system" if section == SYSTEM else "tools"]  # type: ignore[no-any-return]


def _index(section: int, prefix: Prefix) -> int:
    return prefix.index if section == MESSAGES else prefix.message


def _order(cut: _Cut) -> tuple[int, int]:
    return cut.section, cut.prefix.count
