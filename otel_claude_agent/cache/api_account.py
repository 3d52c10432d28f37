"""Corrects a finding by what the API's response itself says, which goes before all other evidence."""

from __future__ import annotations

from otel_claude_agent.cache.findings import Finding, JudgedCall
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.core.verdicts import ApiAccount, Cause

_CAUSES_OF_THE_API = {
    cause.value: cause
    for cause in (Cause.MODEL_CHANGED, Cause.TOOLS_CHANGED, Cause.SYSTEM_CHANGED, Cause.MESSAGES_CHANGED)
}


def by_dropped_block(call: JudgedCall, old: JudgedCall | None, finding: Finding) -> Finding:
    """Blames a miss on a block that the API newly removed, unless a change of the app's led to that."""
    dropped = [each for each in call.dropped_blocks if old is None or each not in old.dropped_blocks]
    if not (dropped and call.cached) or finding.cause in _CAUSES_OF_THE_API.values():
        return finding
    return Finding(Cause.MESSAGES_CHANGED, finding.tokens, dropped[0])


def by_miss_reason(account: ApiAccount, finding: Finding | None, first: Usage) -> Finding | None:
    """The API names the section that changed. The block and the loss are ours, if we have them."""
    cause = _CAUSES_OF_THE_API.get(account.miss_reason or "")
    written = first.cache_write_tokens
    if cause is None or not written or (finding and finding.cause is cause):
        return finding
    # The API's own count is rough, and may include text that no call had cached.
    tokens = finding.tokens if finding else min(account.missed_tokens, written)
    return Finding(cause, tokens, "model" if cause is Cause.MODEL_CHANGED else None)
