"""Recent requests, kept to explain a miss. A healthy call is told from the counters, with no parsing."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from otel_claude_agent.cache.counters import ThreadTurns
from otel_claude_agent.cache.diagnosis import explain
from otel_claude_agent.cache.prompt import MAX_BODY_BYTES
from otel_claude_agent.cache.rules import HIT, LONG_TOKENS, outcome_of
from otel_claude_agent.cache.shelf import Shelf
from otel_claude_agent.cache.similarity import CachedCall
from otel_claude_agent.cache.uncached import UncachedCalls
from otel_claude_agent.core.fields import fields_of, list_of
from otel_claude_agent.core.records import SentRequest, Verdict, previous_turn_of
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.pricing.prices import Tariff


class RequestHistory:
    """Safe to use from any thread, from a finalizer and after a fork: it holds no lock."""

    def __init__(self) -> None:
        self._cached: Shelf[CachedCall] = Shelf(512, 2 * MAX_BODY_BYTES)
        self._uncached = UncachedCalls()
        self._threads = ThreadTurns()

    def judge(self, request: SentRequest, usage: Usage, tariff: Tariff | None) -> Verdict:
        """Call this once for each request, when its usage is known."""
        body, params = request.body, request.params
        if type(params.get("thread")) is dict:
            previous_id = previous_turn_of(params)
            verdict = self._threads.judge(request, previous_id, usage, tariff)
            if previous_id is not None:
                return verdict
        if usage.iterations:
            if usage.iterations[0].kind == "compaction":
                return outcome_of(usage)
            usage = first_pass(usage)
        if len(body) > MAX_BODY_BYTES:
            return outcome_of(usage)
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        if not (read or written):
            return self._uncached.judge(request, usage, tariff)

        call = CachedCall(
            body,
            len(body),
            request.model,
            request.scope,
            request.betas,
            request.started_ns,
            request.answered_ns,
            read,
            read + written,
        )
        if not written:
            self._cached.put((call.scope, call.model, read), call)
            return HIT
        messages = list_of(params.get("messages"))
        call.opening = _opening(messages)
        if read and (self._take_previous_turn(call) or (len(messages) == 1 and self._is_new_question(call))):
            self._keep_write(call)
            return HIT
        finding = explain(call, self._cached.newest_first())
        self._keep_write(call)
        self._cached.trim()  # Parsing has changed the sizes.
        if finding is None:
            return outcome_of(usage)
        verdict, tokens = finding
        return replace(verdict, lost_usd=tariff.lost(usage, tokens) if tariff else None)

    def _is_new_question(self, call: CachedCall) -> bool:
        is_repeat = self._cached.get(_key(call, call.cached)) is not None
        return call.cached - call.read < LONG_TOKENS and not is_repeat

    def _keep_write(self, call: CachedCall) -> None:
        """File it where its next turn will look: under the count that the turn should read."""
        key = _key(call, call.cached)
        if (twin := self._cached.get(key)) is None:
            self._cached.put(key, call)
        else:
            twin.has_twin = True
            self._cached.put(call, call)

    def _take_previous_turn(self, call: CachedCall) -> bool:
        """Did the call read exactly what its conversation last cached? It then replaces that turn."""
        key = _key(call, call.read)
        previous = self._cached.get(key)
        return previous is not None and not previous.has_twin and self._cached.take(key) is previous


def _key(call: CachedCall, tokens: int) -> Hashable:
    return call.scope, call.model, tokens, call.opening


def _opening(messages: Sequence[Any]) -> int:
    """A hash of a sample of the first message, which stays the same as a conversation grows."""
    text = fields_of(messages[0]).get("content") if messages else None
    if not isinstance(text, str):
        blocks = list_of(text)
        text = fields_of(blocks[-1]).get("text") if blocks else None
    return hash((text[:64], text[-64:], len(text))) if isinstance(text, str) else 0
