"""Span events for what happens between calls. Only numbers and short codes are copied from a frame."""

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.genai import names
from otel_claude_agent.integrations.agent_sdk.failures import label_of

_RETRY = {
    "attempt": names.RETRY_ATTEMPT,
    "retry_delay_ms": names.RETRY_DELAY_MS,
    "error_status": names.STATUS_CODE,
    "error": names.ERROR_TYPE,
    "error_category": names.ERROR_TYPE,
}
_RATE_LIMIT = {
    "status": names.RATE_LIMIT_STATUS,
    "rateLimitType": names.RATE_LIMIT_TYPE,
    "utilization": names.RATE_LIMIT_UTILIZATION,
    "resetsAt": names.RATE_LIMIT_RESETS_AT,
}
_COMPACTION = {
    "trigger": names.COMPACTION_TRIGGER,
    "pre_tokens": names.COMPACTION_TOKENS_BEFORE,
    "preTokens": names.COMPACTION_TOKENS_BEFORE,
    "post_tokens": names.COMPACTION_TOKENS_AFTER,
    "postTokens": names.COMPACTION_TOKENS_AFTER,
}


def of_retry(notice: Any) -> dict[str, Any]:
    return _copy(notice, _RETRY)


def of_rate_limit(frame: Mapping[str, Any]) -> dict[str, Any]:
    return _copy(frame.get("rate_limit_info"), _RATE_LIMIT)


def of_compaction(entry: Mapping[str, Any]) -> dict[str, Any]:
    return _copy(entry.get("compact_metadata") or entry.get("compactMetadata"), _COMPACTION)


def _copy(source: Any, attributes: Mapping[str, str]) -> dict[str, Any]:
    found = ((name, fields_of(source).get(key)) for key, name in attributes.items())
    return {name: value for name, value in found if type(value) in (int, float) or label_of(value)}
