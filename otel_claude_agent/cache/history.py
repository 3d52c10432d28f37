"""Judges each call as it ends, against the recent calls of this process."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from otel_claude_agent.cache.diagnosis import Diagnosis, JudgedCall
from otel_claude_agent.cache.encoding import FingerprintKey, PromptEncoder
from otel_claude_agent.cache.fingerprint_secret import FingerprintSecrets
from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.prompt import Block, Prompt
from otel_claude_agent.cache.reading import MAX_BODY_BYTES, PromptReader
from otel_claude_agent.cache.rules import UNCACHED, outcome_of
from otel_claude_agent.core.records import SentRequest, Verdict, previous_turn_of
from otel_claude_agent.core.usage import Usage, first_pass
from otel_claude_agent.pricing.prices import Tariff

SHORTEST_PROMPT_TOKENS = 256
"""A shorter prompt with no breakpoint is not read."""

_CALL_MEMORY_BYTES = 4000
_BYTES_PER_TOKEN = 4
_MILLISECOND = 1_000_000


class RequestHistory:
    """Safe to use from any thread, from a finalizer and after a fork: it holds no lock."""

    def __init__(self) -> None:
        self._secrets = FingerprintSecrets()
        self._keys: Generations[FingerprintKey] = Generations(32)
        self._caches: Generations[int] = Generations(1024)
        self._reader = PromptReader()
        self._encoder = PromptEncoder()
        self._diagnosis = Diagnosis(MAX_BODY_BYTES)
        self._threads: Generations[Prompt] = Generations(MAX_BODY_BYTES // 2)

    def judge(
        self, request: SentRequest, usage: Usage, tariff: Tariff | None, messages: list[bytes] | None = None
    ) -> Verdict:
        """Call this once for each request, when its usage is known.

        `messages` is the JSON of each message, for a body that leaves them out.
        """
        first = first_pass(usage)
        total, read = first.input_tokens, first.cache_read_tokens
        cached = read + first.cache_write_tokens
        is_thread = type(request.params.get("thread")) is dict
        if total < SHORTEST_PROMPT_TOKENS and not (cached or is_thread or b'"cache_control"' in request.body):
            return UNCACHED
        held = None
        if is_thread and (previous_id := previous_turn_of(request.params)):
            held = self._threads.get(previous_id)
            if held is None:
                return outcome_of(first)
        result = self._reader.read(request.body, request.betas, held, messages)
        if result is None or not result[0].size_bytes:
            return outcome_of(first)
        prompt, new_bytes = result
        if is_thread and request.response_id:
            self._threads.spend(new_bytes + _CALL_MEMORY_BYTES)
            self._threads[request.response_id] = _with_reply(prompt, request.response_id, usage)

        has_passes = first is not usage
        may_have_passes = prompt.has_server_tools and not has_passes
        key, cache = self._key_and_cache(request.credential, request.scope, request.model)
        offset_ns = request.clock_offset_ns
        call = JudgedCall(
            prompt,
            hash((request.scope, request.model)),
            request.started_ns + offset_ns,
            request.answered_ns + offset_ns,
            total,
            read,
            cached,
            is_measured=not (prompt.is_edited or may_have_passes),
            by_agent=request.by_agent,
            model=request.model,
        )
        is_compaction = bool(usage.iterations) and usage.iterations[0].kind == "compaction"
        finding = self._diagnosis.add(call, new_bytes + _CALL_MEMORY_BYTES)
        encoded = self._encoder.encode(
            prompt,
            key,
            cache,
            answered_ms=(request.answered_ns - request.started_ns) // _MILLISECOND,
            by_agent=request.by_agent,
            first_pass=(first.fresh_tokens, read, cached - read) if has_passes else None,
            clock_offset_ms=offset_ns // _MILLISECOND,
        )
        outcome = "hit" if call.read else "write" if call.cached else "uncached"
        # The server may rework what it holds of a thread, so a short read alone proves nothing.
        if finding is None or is_compaction or (held and finding.cause == "unknown"):
            return Verdict(outcome, prompt=encoded)
        if call.read != read:
            first = replace(first, cache_read_tokens=call.read)
        cause, place, offset, texts, tokens = finding
        lost = tariff.lost(first, tokens) if tariff else None
        if call.cached or cause not in ("no_breakpoint", "too_short", "unknown"):
            outcome = "miss"
        return Verdict(outcome, cause, place, offset, lost, encoded, texts)

    def _key_and_cache(self, credential: str, scope: Hashable, model: str) -> tuple[FingerprintKey, int]:
        secret = self._secrets.choose(credential)
        if (key := self._keys.get(secret)) is None:
            self._keys.spend(1)
            self._keys[secret] = key = FingerprintKey(secret.encode(errors="replace"))
        if (cache := self._caches.get((secret, scope, model))) is None:
            self._caches.spend(1)
            self._caches[secret, scope, model] = cache = key.of_bytes(ascii((scope, model)).encode())
        return key, cache


def _with_reply(prompt: Prompt, response_id: str, usage: Usage) -> Prompt:
    """What the server holds of a thread after this turn. Only the length of the reply is known."""
    size_bytes = max(usage.output_tokens or 0, 1) * _BYTES_PER_TOKEN
    reply = Block("assistant", None, size_bytes, hash(response_id) % 2**64)
    return Prompt(
        prompt.tools,
        prompt.system,
        prompt.messages.extend(reply),
        prompt.breakpoints,
        prompt.settings,
        prompt.has_server_tools,
    )
