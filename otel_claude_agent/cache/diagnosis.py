"""Why a call wrote to the cache what an earlier call had already put there."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from otel_claude_agent.cache.prompt import MESSAGES, SECTION_NAMES, Prompt
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, LOOKBACK_POSITIONS, NOISE_TOKENS, cacheable_tokens
from otel_claude_agent.cache.similarity import (
    CachedCall,
    Pair,
    common_prefix,
    read_past_shared_part,
    tokens_lost_to_change,
)
from otel_claude_agent.core.records import Verdict

MAX_CANDIDATES = 64
SEARCH_SECONDS = 0.1
_WRITES_THAT_MAKE_A_HABIT = 3

Finding = tuple[Verdict, int]
"""A verdict, and the tokens that should have been read."""


def explain(call: CachedCall, recent: Iterable[CachedCall]) -> Finding | None:
    """None if nothing is wrong. `recent` has the newest call first."""
    candidates = [old for old in recent if _could_have_served(old, call)]
    if not any(old.cached > call.read for old in candidates) or (prompt := call.prompt()) is None:
        return None
    deadline = time.thread_time() + SEARCH_SECONDS
    candidates.sort(key=lambda old: old.opening != call.opening)
    pairs = _closest(call, prompt, candidates[:MAX_CANDIDATES], deadline)
    # What the call's own model had cached says more than what another had.
    pairs = [pair for pair in pairs if pair.old_call.model == call.model] or pairs
    for pair in sorted(pairs, key=lambda pair: -pair.old_call.started_ns):
        if finding := _unread_entry(pair):
            return finding
    if any(map(read_past_shared_part, pairs)):
        return None
    for pair in pairs:
        if pair.differs and (tokens := tokens_lost_to_change(pair)):
            return (_other_model(pair) or _change(pair)), tokens
        if time.thread_time() > deadline:
            break
    return _unmarked_preamble(pairs)


def _could_have_served(old: CachedCall, new: CachedCall) -> bool:
    """Calls end in any order: one that started later may have read what this one wrote."""
    if old.scope != new.scope:
        return False
    return old.started_ns <= new.started_ns or (old.started_ns < new.answered_ns and old.read <= new.read)


def _closest(call: CachedCall, prompt: Prompt, candidates: list[CachedCall], deadline: float) -> list[Pair]:
    """The candidates that share the most leading blocks with the call."""
    pairs = []
    for old_call in candidates:
        if old := old_call.prompt():
            limit = min(old.marked, prompt.marked)
            shared = next(
                (index for index in range(limit) if old.blocks[index] != prompt.blocks[index]), limit
            )
            pairs.append(Pair(old_call, old, call, prompt, shared))
        if time.thread_time() > deadline:
            break
    most = max((pair.shared for pair in pairs), default=0)
    return [pair for pair in pairs if pair.shared == most]


def _unread_entry(pair: Pair) -> Finding | None:
    """The earlier call left an entry for a prefix that the new one has too, and it was not read."""
    old, new_call = pair.old, pair.new_call
    end = max((end for end in old.breakpoints if end <= pair.shared), default=0)
    is_reworked = old.is_reworked or pair.new.is_reworked
    if end == old.marked and not is_reworked:
        tokens = pair.old_call.cached
    else:
        # The counters do not measure this prefix, so it takes a total miss, well above the minimum.
        tokens = round(pair.old_call.cached * old.weights[end] / old.weights[old.marked])
        if new_call.read or (end < old.marked and tokens < 1.25 * cacheable_tokens(new_call.model)):
            return None
    if new_call.read and _other_model(pair) and old.blocks[end - 1].section != MESSAGES:
        return None  # Models count the same text differently, so this may be the very prefix that it read.
    missed = min(tokens, new_call.cached) - new_call.read
    if missed <= NOISE_TOKENS:
        return None
    verdict = _other_model(pair) or _bad_timing(pair, end) or _other_setting(pair, end)
    if verdict is None and not is_reworked:
        verdict = Verdict("miss", "unknown" if _is_in_reach(pair.new, end) else "lookback_exceeded")
    return (verdict, missed) if verdict else None


def _other_model(pair: Pair) -> Verdict | None:
    return None if pair.old_call.model == pair.new_call.model else Verdict("miss", "model_changed", "model")


def _bad_timing(pair: Pair, end: int) -> Verdict | None:
    old, new = pair.old_call, pair.new_call
    if new.started_ns < old.answered_ns and old.read <= new.read:
        return Verdict("miss", "concurrent_write")
    if new.started_ns - old.started_ns >= pair.old.breakpoints[end]:
        return Verdict("miss", "expired")
    return None


def _other_setting(pair: Pair, end: int) -> Verdict | None:
    old, new = pair.old.settings, pair.new.settings
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    if "tool_choice" in changed and pair.old.blocks[end - 1].section != MESSAGES:
        changed.remove("tool_choice")
    if pair.old_call.betas != pair.new_call.betas:
        changed.append("betas")
    return Verdict("miss", "parameters_changed", changed[0]) if changed else None


def _is_in_reach(prompt: Prompt, end: int) -> bool:
    """Does a breakpoint look back as far as the block before `end`? A run of tool blocks counts once."""
    nearest = min(marked for marked in prompt.breakpoints if marked >= end)
    kinds = [block.kind for block in prompt.blocks[end - 1 : nearest]]
    steps = sum(one != other or one not in ("tool_use", "tool_result") for one, other in pairwise(kinds))
    return steps < LOOKBACK_POSITIONS


def _change(pair: Pair) -> Verdict:
    old, new = pair.old.blocks[pair.shared], pair.new.blocks[pair.shared]
    location = (pair.old if old.section < new.section else pair.new).location(pair.shared)
    verdict = Verdict("miss", f"{SECTION_NAMES[min(old.section, new.section)]}_changed", location)
    if old.section != new.section or old.text == new.text:
        return verdict
    before, after = (block.text.decode(errors="surrogatepass") for block in (old, new))
    # The first byte that differs may be in the middle of a character.
    offset = len(old.text[: common_prefix(old.text, new.text)].decode(errors="ignore"))
    return replace(verdict, offset=offset, before=before, after=after)


def _unmarked_preamble(pairs: list[Pair]) -> Finding | None:
    """Call after call writes the same long tools and system prompt, as the only breakpoint is after them."""
    if not pairs or any(pair.old_call.read or pair.new_call.read for pair in pairs):
        return None
    call, prompt, shared = pairs[0].new_call, pairs[0].new, pairs[0].shared
    writes = sum(
        pair.differs
        and pair.old_call.model == call.model
        and call.started_ns - pair.old_call.started_ns < FIVE_MINUTES_NS
        for pair in pairs
    )
    tokens = round(pairs[0].shared_tokens)
    if writes < _WRITES_THAT_MAKE_A_HABIT or tokens < cacheable_tokens(call.model):
        return None
    if prompt.blocks[shared].section != MESSAGES or shared in prompt.breakpoints:
        return None
    return Verdict("miss", "no_breakpoint"), tokens
