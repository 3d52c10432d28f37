"""The CLI's notices and its many ways of saying that something failed, as span events and error types."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import code_of, fields_of, list_of, text_of
from otel_claude_agent.core.records import Failure
from otel_claude_agent.spans import names
from otel_claude_agent.tracing.operations import reported_failure
from otel_claude_agent.wire.errors import ERROR_TYPES

INTERRUPTED = "interrupted"
UNKNOWN_TOOL = "unknown_tool"
PERMISSION_DENIED = "permission_denied"
STREAM_FAILED = "stream_failed"
AGENT_ERROR = "agent_error"
CLI_EXITED = "cli_exited"
PROCESS_EXIT = "process_exit"
API_ERROR = "api_error"

_STATUS_IN_TEXT = re.compile(r"API Error: ([45]\d\d)\b")
_INTERRUPTIONS = ("interrupted", "cancelled", "stopped_during_run", "stopped_before_run")
# Older CLIs, and transcripts, say these only in words.
_INTERRUPTION_TEXTS = ("[Request interrupted by user", "The user doesn't want to proceed with this tool use")
_UNKNOWN_TOOL_TEXT = "<tool_use_error>Error: No such tool available"


def of_tool(block: Mapping[str, Any], entry: Mapping[str, Any]) -> Failure | None:
    if not block.get("is_error"):
        return None
    failure = reported_failure(block.get("content"))
    notes = map(fields_of, list_of(entry.get("tool_result_meta")))
    note = next((note for note in notes if note.get("id") == block.get("tool_use_id")), fields_of(None))
    refusal = note.get("non_execution_kind") or entry.get("toolDenialKind")
    ending, text = note.get("call_ended"), failure.message or ""
    if ending in _INTERRUPTIONS or refusal in _INTERRUPTIONS or text.startswith(_INTERRUPTION_TEXTS):
        failure.type = INTERRUPTED
    elif ending == "target_unavailable" or text.startswith(_UNKNOWN_TOOL_TEXT):
        failure.type = UNKNOWN_TOOL
    elif refusal:
        failure.type = PERMISSION_DENIED
    return failure


def of_notice(entry: Mapping[str, Any]) -> Failure | None:
    """The failure that a message made up by the CLI stands for. It makes up harmless ones too."""
    if not (entry.get("error") or entry.get("is_api_error_message") or entry.get("isApiErrorMessage")):
        return None
    message = fields_of(entry.get("message"))
    failure = _of_api(entry, reported_failure(message.get("content")).message)
    if message.get("stop_reason") == "refusal":
        failure.type = "refusal"
    elif failure.type == API_ERROR and entry.get("error") != "unknown":
        failure.type = code_of(entry.get("error")) or API_ERROR
    return failure


def of_result(result: Mapping[str, Any], noticed: Failure | None) -> Failure | None:
    subtype = code_of(result.get("subtype")) or "success"
    if subtype == "success" and not result.get("is_error"):
        return None
    errors = "\n".join(filter(None, map(text_of, list_of(result.get("errors")))))
    text = errors or text_of(result.get("result"))
    if (text_of(result.get("terminal_reason")) or "").startswith("aborted"):
        return Failure(INTERRUPTED)
    if subtype == "success":
        rejection = _of_api(result, text)
        return rejection if rejection.status_code or not noticed else noticed
    return Failure(
        AGENT_ERROR if subtype == "error_during_execution" else subtype.removeprefix("error_"), text
    )


def of_task(status: Any) -> Failure | None:
    return None if status == "completed" else Failure(AGENT_ERROR if status == "failed" else INTERRUPTED)


def of_reader(frame: Mapping[str, Any]) -> Failure:
    """Why the SDK stopped reading: as a rule, because the CLI has died."""
    error = frame.get("exception")
    if isinstance(error, BaseException) and not hasattr(error, "exit_code"):
        return Failure.of(error)
    return Failure(
        CLI_EXITED, text_of(frame.get("error")), exception=error if isinstance(error, Exception) else None
    )


def _of_api(entry: Mapping[str, Any], text: str | None) -> Failure:
    status = entry.get("api_error_status") or entry.get("apiErrorStatus")
    if type(status) is not int or not 400 <= status < 600:
        status = int(found[1]) if (found := _STATUS_IN_TEXT.search(text or "")) else None
    return Failure(
        code_of(entry.get("api_error_type")) or ERROR_TYPES.get(status or 0, API_ERROR), text, status
    )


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
    """The error has the API's name for it, as on every other route, where the status tells that."""
    attributes = _copy(notice, _RETRY)
    if error_type := ERROR_TYPES.get(attributes.get(names.STATUS_CODE, 0)):
        attributes[names.ERROR_TYPE] = error_type
    return attributes


def of_rate_limit(frame: Mapping[str, Any]) -> dict[str, Any]:
    return _copy(frame.get("rate_limit_info"), _RATE_LIMIT)


def of_compaction(entry: Mapping[str, Any]) -> dict[str, Any]:
    return _copy(entry.get("compact_metadata") or entry.get("compactMetadata"), _COMPACTION)


def _copy(source: Any, attributes: Mapping[str, str]) -> dict[str, Any]:
    found = ((name, fields_of(source).get(key)) for key, name in attributes.items())
    return {name: value for name, value in found if type(value) in (int, float) or code_of(value)}
