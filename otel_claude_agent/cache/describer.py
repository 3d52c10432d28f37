"""Describes a call for the cache judge. Of all that leads to a verdict, only this sees the prompt's text."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import NamedTuple

from otel_claude_agent.cache.changes import RecentRows, Replacement
from otel_claude_agent.cache.encoding import FingerprintKey, PromptEncoder
from otel_claude_agent.cache.fingerprint_secret import FingerprintSecrets
from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.prompt import Prefix, Prompt, location
from otel_claude_agent.cache.reading import MAX_BODY_BYTES, PromptReader
from otel_claude_agent.cache.threads import with_reply
from otel_claude_agent.core.clock import MILLISECOND_NS
from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.records import CallRecord, ModelResponse, SentRequest, previous_turn_of
from otel_claude_agent.core.usage import first_pass
from otel_claude_agent.core.verdicts import ApiAccount, BlockChange, PromptDescription

SHORTEST_PROMPT_TOKENS = 256
"""A shorter prompt with no breakpoint is not read: it is half of what any model needs for its cache."""

_CALL_MEMORY_BYTES = 2000
_KEYS_KEPT = 1024
_CONVERSATIONS_KEPT = 4096
_BLOCK_PATH = re.compile(r"messages\.(\d{1,6})\.content\.(\d{1,6})", re.ASCII)


class Described(NamedTuple):
    """What the describer made of a call."""

    description: PromptDescription | None = None
    """None for a call with no usage, or whose prompt is too short to judge."""
    texts: tuple[bytes, bytes] | None = None
    """The block of `description.change`, before and after, secrets and all. They must stay in the process."""
    request_fingerprint: int | None = None
    """A keyed hash of the whole request, equal for duplicates. None for the requests of the Claude CLI."""


_NOTHING = Described()


class PromptDescriber:
    """Turns requests into fingerprints. It holds no lock, so any thread, finalizer or fork may use it."""

    def __init__(self) -> None:
        self._secrets = FingerprintSecrets()
        self._keys: Generations[FingerprintKey] = Generations(_KEYS_KEPT // 32)
        self._caches: Generations[tuple[FingerprintKey, int]] = Generations(_KEYS_KEPT)
        self._reader = PromptReader()
        self._encoder = PromptEncoder()
        self._rows = RecentRows(MAX_BODY_BYTES // 2)
        self._threads: Generations[Prompt] = Generations(MAX_BODY_BYTES // 2)
        self._last_cached: Generations[tuple[int, int]] = Generations(_CONVERSATIONS_KEPT)
        """By the id of a call's messages: the id of its key, and the tokens that it cached."""

    def describe(
        self, sent: SentRequest, response: ModelResponse, messages: list[bytes] | None = None
    ) -> Described:
        """Call this once for each request, when its usage is known.

        `messages` is the JSON of each message, for a body that leaves them out.
        """
        usage = response.usage
        if usage is None or not usage.input_tokens:
            return _NOTHING  # It never reached the model, as with an answer from a gateway's own cache.
        first = first_pass(usage)
        read, written = first.cache_read_tokens, first.cache_write_tokens
        is_thread = type(sent.params.get("thread")) is dict
        is_short = first.fresh_tokens < SHORTEST_PROMPT_TOKENS and not (read or written)
        if is_short and not is_thread and b'"cache_control"' not in sent.body:
            return Described(request_fingerprint=self._request_fingerprint(sent, sent.body))
        description = PromptDescription(sent.model, sent.started_ns, api=api_account_of(response))
        if is_thread:
            description.continues_thread = previous_turn_of(sent.params) is not None
            result = self._read_turn_of_thread(sent, response, messages)
        else:
            result = self._reader.read(sent.body, sent.betas, None, messages)
        if result is None or not result[0].size_bytes:
            return Described(description)

        prompt, new_bytes = result
        key, cache = self._key_and_cache(sent)
        description.fingerprints, known = self._encoder.encode(
            prompt,
            key,
            cache,
            answered_ms=(sent.answered_ns - sent.started_ns) // MILLISECOND_NS,
            by_agent=sent.by_agent,
            first_pass=None if first is usage else (first.fresh_tokens, read, written),
            clock_offset_ms=sent.clock_offset_ns // MILLISECOND_NS,
        )
        # These hashes stand for the whole body, which is too long to go through again.
        hashes = prompt.tools.id, prompt.system.id, prompt.messages.id, prompt.other_parameters
        request = self._request_fingerprint(sent, b"%d %d %d %d" % hashes)
        if not written:
            return Described(description, None, request)  # A change costs something only where it is written.
        description.cached_elsewhere = self._cached_under_another_key(prompt.messages, key, read + written)
        self._rows.spend(new_bytes + _CALL_MEMORY_BYTES)
        return Described(description, self._note_first_change(description, prompt, known, key), request)

    def _request_fingerprint(self, sent: SentRequest, body: bytes) -> int | None:
        if sent.by_agent:
            return None
        key, cache = self._key_and_cache(sent)
        return key.of_bytes(b"%d %a %b" % (cache, sent.betas, body))

    def _read_turn_of_thread(
        self, sent: SentRequest, response: ModelResponse, messages: list[bytes] | None
    ) -> tuple[Prompt, int] | None:
        """The request joined to what the server holds. None if this process did not make the turn before."""
        previous_id = previous_turn_of(sent.params)
        held = self._threads.get(previous_id)
        if previous_id and held is None:
            return None
        result = self._reader.read(sent.body, sent.betas, held, messages)
        if result is not None and response.id:
            prompt, new_bytes = result
            answered = with_reply(prompt, response)
            self._threads.spend(new_bytes + answered.size_bytes - prompt.size_bytes + _CALL_MEMORY_BYTES)
            self._threads[response.id] = answered
        return result

    def _key_and_cache(self, sent: SentRequest) -> tuple[FingerprintKey, int]:
        account: Hashable = (sent.credential, sent.scope, sent.model)
        found = self._caches.get(account)
        if found is None:
            secret = self._secrets.choose(sent.credential)
            key = self._keys.get(secret) or FingerprintKey(secret.encode(errors="replace"))
            found = key, key.of_bytes(ascii((sent.scope, sent.model)).encode())
            self._keys.spend(1)
            self._caches.spend(1)
            self._keys[secret], self._caches[account] = key, found
        return found

    def _cached_under_another_key(self, messages: Prefix, key: FingerprintKey, cached: int) -> int:
        """The judge cannot compare fingerprints under two keys, so it is told when a conversation moves."""
        history = messages.before_last_reply
        earlier = self._last_cached.get(history.id) if history else None
        self._last_cached.spend(1)
        self._last_cached[messages.id] = key.id, cached
        return earlier[1] if earlier and earlier[0] != key.id else 0

    def _note_first_change(
        self, description: PromptDescription, prompt: Prompt, known: list[Prefix], key: FingerprintKey
    ) -> tuple[bytes, bytes] | None:
        """Returns the texts of the change. `known` is the part of each section that was described before."""
        texts = None
        for section, row in enumerate(prompt.sections):
            if known[section] is row:
                continue
            found = self._rows.add(section, row, known[section])
            if found and not texts:
                description.change = _as_change(found, section, row.first(known[section].count + 1), key)
                texts = found.earlier.text, found.block.text
        return texts


def _as_change(found: Replacement, section: int, place: Prefix, key: FingerprintKey) -> BlockChange:
    earlier = key.of_number(found.earlier.fingerprint)
    return BlockChange(
        section, place.count, location(section, place), earlier, found.offset, found.share_kept
    )


def describe_unseen(call: CallRecord, history_id: str | None) -> Described:
    """Describes a call whose request cannot be seen, to be judged by its counters.

    `history_id` is equal for calls of which each continues the one before.
    """
    model = call.response.model or call.request.model or ""
    return Described(PromptDescription(model, call.start_ns, None, history_id, api_account_of(call.response)))


def api_account_of(response: ModelResponse) -> ApiAccount | None:
    """What a response says about the cache beyond its counters. Most say nothing."""
    transformations = response.message.get("input_transformations")
    if response.diagnostics is None and not transformations:
        return None
    reason = fields_of(fields_of(response.diagnostics).get("cache_miss_reason"))
    missed = reason.get("cache_missed_input_tokens")
    dropped = []
    for each in map(fields_of, list_of(transformations)):
        path = _BLOCK_PATH.fullmatch(text_of(each.get("path")) or "")
        if path and each.get("type") == "thinking_dropped":
            dropped.append(f"messages[{path[1]}].content[{path[2]}]")
    is_count = type(missed) is int and 0 <= missed < 2**53
    return ApiAccount(text_of(reason.get("type")), missed if is_count and missed else 0, tuple(dropped))
