"""The prompt cache's documented figures, its verdicts, and the fix for each."""

from __future__ import annotations

from functools import lru_cache

from otel_claude_agent.core.records import Verdict
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.core.verdicts import Cause, Outcome
from otel_claude_agent.pricing.releases import release_of

FIVE_MINUTES_NS = 300 * 10**9
ONE_HOUR_NS = 3600 * 10**9
LOOKBACK_POSITIONS = 20
MAX_BREAKPOINTS = 4

LONG_TOKENS = 1024
"""A prefix worth a breakpoint of its own."""
HIGHEST_MINIMUM_TOKENS = 4096
NOISE_TOKENS = 16
"""A read that falls short by no more than this is the framing of a turn, not a miss."""
WORTH_A_FIX = 0.03
"""The least share of some calls' cost that their fixes have to save. Less is within the error of sizes."""
WRITES_THAT_MAKE_A_HABIT = 4
"""Fewer writes that nothing reads may be conversations that have only begun."""
PAUSES_THAT_MAKE_A_HABIT = 3
"""The 1-hour lifetime makes every write dearer, so fewer pauses than this are no reason to ask for it."""
COMPACTED_SHARE = 0.5
"""A turn whose prompt has shrunk below this share of the one before was compacted, which is no fault."""

_MINIMUMS = {
    ("opus", (4, 5)): 4096,
    ("opus", (4, 6)): 4096,
    ("opus", (4, 7)): 2048,
    ("opus", (5, 0)): 512,
    ("opus", (5, 5)): 512,
    ("sonnet", (5, 5)): 512,
    ("haiku", (3, 0)): 2048,
    ("haiku", (3, 5)): 2048,
    ("haiku", (4, 5)): 4096,
    ("haiku", (5, 5)): 512,
    **{(family, (5, minor)): 512 for family in ("fable", "mythos") for minor in range(3)},
}


@lru_cache(256)
def cacheable_tokens(model: str) -> int:
    """The shortest prefix that this model caches. For an unknown model, a length that any of them does."""
    release = release_of(model)
    return _MINIMUMS.get(release, LONG_TOKENS) if release else HIGHEST_MINIMUM_TOKENS


HIT = Verdict(Outcome.HIT)
WRITE = Verdict(Outcome.WRITE)
UNCACHED = Verdict(Outcome.UNCACHED)

FIXES: dict[str, str] = {
    Cause.MODEL_CHANGED: "Keep a conversation on one model: each model has its own cache.",
    Cause.TOOLS_CHANGED: "Send the same tools in the same order on every call.",
    Cause.SYSTEM_CHANGED: "Keep the system prompt fixed, and move what varies to after the last breakpoint.",
    Cause.MESSAGES_CHANGED: "Only append to the history, and move what varies to after the last breakpoint.",
    Cause.PARAMETERS_CHANGED: (
        "Keep tool_choice, thinking, effort, speed and betas the same from call to call."
    ),
    Cause.EXPIRED: (
        "Call again before the entry expires. "
        "The 1-hour lifetime pays only if pauses of 5 to 60 minutes are common."
    ),
    Cause.LOOKBACK_EXCEEDED: "Add a breakpoint within 20 blocks of the previous call's last one.",
    Cause.CONCURRENT_WRITE: (
        "Wait for the first response to begin before sending calls that share its prefix."
    ),
    Cause.TOO_SHORT: "Put the breakpoint after a longer prefix: this one is below the model's minimum.",
    Cause.NO_BREAKPOINT: "Turn on prompt caching, or put a breakpoint on the last block that stays the same.",
    Cause.ACCOUNT_CHANGED: "Keep a conversation on one account and workspace: each has its own cache.",
    Cause.CONTEXT_EDITED: (
        "Set clear_at_least, so that the server clears old context seldom and in large steps."
    ),
    Cause.NEVER_READ: "Remove the breakpoint: what it writes is not read again.",
    Cause.LIFETIME_TOO_LONG: 'Drop "ttl": "1h": the calls come often enough for the 5-minute lifetime.',
    Cause.UNKNOWN: (
        "Nothing visible explains it: the entry may have been evicted, or the prompt changed unseen."
    ),
}


def is_compacted(size: float, earlier_size: float) -> bool:
    return size < earlier_size * COMPACTED_SHARE


def outcome_of(usage: Usage) -> Verdict:
    """The verdict when nothing is known to be wrong."""
    return HIT if usage.cache_read_tokens else WRITE if usage.cache_write_tokens else UNCACHED
