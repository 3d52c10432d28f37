"""What the cache did for a call, and what to do about it."""

from dataclasses import dataclass, field

from otel_claude_agent.billing.usage import Usage


@dataclass(frozen=True, slots=True)
class Verdict:
    outcome: str
    """`hit`, `write`, `miss` or `uncached`."""
    cause: str | None = None
    """A key of `FIXES`, only when something is wrong."""
    location: str | None = None
    """The first block or parameter that differs, such as `messages[4].content[1]`. Never prompt text."""
    offset: int | None = None
    """The index of the first character that differs, in `before` and `after`."""
    lost_usd: float | None = None
    before: str | None = field(default=None, repr=False)
    """The whole earlier text of the block that differs, secrets and all."""
    after: str | None = field(default=None, repr=False)


HIT = Verdict("hit")
WRITE = Verdict("write")
UNCACHED = Verdict("uncached")

FIXES: dict[str, str] = {
    "model_changed": "Keep a conversation on one model: each model has its own cache.",
    "tools_changed": "Send the same tools in the same order on every call.",
    "system_changed": "Keep the system prompt fixed, and move what varies to after the last breakpoint.",
    "messages_changed": "Only append to the history, and move what varies to after the last breakpoint.",
    "parameters_changed": "Keep tool_choice, thinking, effort, speed and betas the same from call to call.",
    "expired": 'Call again before the entry expires, or mark it with "ttl": "1h".',
    "lookback_exceeded": "Add a breakpoint within 20 blocks of the previous call's last one.",
    "concurrent_write": "Wait for the first response to begin before sending calls that share its prefix.",
    "too_short": "Mark a longer prefix: this one is below the model's minimum.",
    "no_breakpoint": "Put cache_control on the last block that stays the same from call to call.",
    "unknown": "Nothing visible explains it: the entry may have been evicted, or the prompt changed unseen.",
}


def outcome_of(usage: Usage) -> Verdict:
    """The verdict when nothing is known to be wrong."""
    return HIT if usage.cache_read_tokens else WRITE if usage.cache_write_tokens else UNCACHED
