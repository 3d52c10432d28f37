"""Steps as the events of a trace: plain dicts, ready for JSON. What is not known has no key."""

import functools
import time
from collections.abc import Container, Mapping
from typing import Any, NamedTuple, cast

from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.steps import LocalDetails, Step, StepEvent
from otel_claude_agent.runs.event_types import Event, EventType
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import (
    CONTENT,
    amount_of,
    count_of,
    duration_ms,
    has_usage,
    label_of,
    labels_of,
    model_of,
    stop_reason_of,
    tool_of,
)
from otel_claude_agent.spans.content import structured
from otel_claude_agent.wire.messages import since_the_model_spoke

_Fields = dict[str, object]
"""Some keys of an `Event`, with None for what is not known."""

_TOLD = (
    *(names.OPERATION, names.AGENT_NAME, names.TOOL_NAME, names.TOOL_CALL_ID, names.TOOL_INFERRED),
    *(names.REQUEST_MODEL, names.RESPONSE_MODEL, names.MESSAGE_COUNT, names.TOOL_COUNT, names.ROUTE),
    *(names.INPUT_TOKENS, names.OUTPUT_TOKENS, names.CACHE_READ_TOKENS, names.CACHE_WRITE_TOKENS),
    *(names.REASONING_TOKENS, names.USAGE_SOURCE, names.USAGE_PARTIAL, names.TIME_TO_FIRST_CHUNK),
    *(names.COST, names.TOTAL_COST, names.UNPRICED_CALLS, names.PARTIAL_CALLS),
    *(names.STOP_REASON, names.FINISH_REASONS, names.ERROR_TYPE, names.STATUS_CODE, names.API_MISS_REASON),
    *(names.CACHE_OUTCOME, names.CACHE_CAUSE, names.CACHE_LOCATION, names.CACHE_OFFSET, names.CACHE_LOST),
)


class _EventAttributes(Container[str]):
    """The names of all the attributes that events are made from."""

    _named = CONTENT.union(_TOLD)

    def __contains__(self, name: object) -> bool:
        return name in self._named or str(name).startswith(names.LABEL_PREFIX)


EVENT_ATTRIBUTES = _EventAttributes()

_NOTE_PREFIX = "claude_agent."
_NO_DETAILS = LocalDetails()


class Shown(NamedTuple):
    """The content that events carry: tool arguments, tool results, and prompts and replies."""

    args: bool = True
    results: bool = False
    content: bool = False


def start_event(step: Step, shown: Shown) -> Event | None:
    """None for a step whose start is not worth an event."""
    attributes = step.attributes
    operation = attributes.get(names.OPERATION)
    fields: _Fields
    if operation == names.EXECUTE_TOOL:
        arguments = (step.local or _NO_DETAILS).arguments
        arguments = attributes.get(names.TOOL_ARGUMENTS) if arguments is None else arguments
        fields = {**_tool(step), "args": _plain(arguments) if shown.args else None}
        return _event("tool_call", step, step.start_ns, fields)
    prompt = (
        _text(since_the_model_spoke(structured(attributes.get(names.INPUT_MESSAGES))), "text")
        if shown.content
        else None
    )
    # Usage that was learned after the fact had no request to see.
    if operation == names.CHAT and names.USAGE_SOURCE not in attributes:
        fields = {
            "model": label_of(attributes, names.REQUEST_MODEL) or model_of(attributes),
            "messages": count_of(attributes, names.MESSAGE_COUNT),
            "tools": count_of(attributes, names.TOOL_COUNT)
            or (0 if names.MESSAGE_COUNT in attributes else None),
            "prompt": prompt,
        }
        return _event("llm_request", step, step.start_ns, fields)
    if operation == names.INVOKE_AGENT and (step.depth or prompt):
        fields = {"agent": label_of(attributes, names.AGENT_NAME), "prompt": prompt}
        return _event("subagent_start" if step.depth else "agent_start", step, step.start_ns, fields)
    return None


def end_event(step: Step, shown: Shown) -> Event | None:
    """None for another tracer's span, and for a main agent that succeeded."""
    attributes = step.attributes
    operation = attributes.get(names.OPERATION)
    local = step.local or _NO_DETAILS
    kind: EventType
    if operation == names.CHAT:
        kind, fields = "llm_response", _response(step, shown)
    elif operation == names.EXECUTE_TOOL:
        result = attributes.get(names.TOOL_RESULT) if local.result is None else local.result
        kind, fields = "tool_result", {**_tool(step), "result": _plain(result) if shown.results else None}
    elif operation == names.INVOKE_AGENT and (step.depth or step.failed):
        kind = "subagent_end" if step.depth else "agent_error"
        fields = {
            "agent": label_of(attributes, names.AGENT_NAME),
            "totalCostUsd": amount_of(attributes, names.TOTAL_COST),
            "unpricedCalls": count_of(attributes, names.UNPRICED_CALLS),
            "partialCalls": count_of(attributes, names.PARTIAL_CALLS),
        }
    else:
        return None
    fields["durationMs"] = round(duration_ms(step), 3)
    fields["success"] = not step.failed
    if step.failed:
        fields["errorType"] = label_of(attributes, names.ERROR_TYPE)
        fields["statusCode"] = count_of(attributes, names.STATUS_CODE)
        fields["error"] = local.error or step.status_message or fields["errorType"] or "error"
    return _event(kind, step, step.end_ns or step.start_ns, fields)


def note_event(step: Step, event: StepEvent) -> Event | None:
    # The response tells of a miss already.
    if not event.name.startswith(_NOTE_PREFIX) or event.name == names.CACHE_MISS_EVENT:
        return None
    details = {
        name.removeprefix(f"{event.name}.").removeprefix(_NOTE_PREFIX): _plain(value)
        for name, value in event.attributes.items()
    }
    fields: _Fields = {"name": event.name.removeprefix(_NOTE_PREFIX), "details": details}
    return _event("note", step, event.time_ns, fields)


def timestamp(time_ns: int) -> str:
    """As in `2027-01-02T12:34:56.001Z`."""
    seconds, milliseconds = divmod(time_ns // 1_000_000, 1000)
    return f"{_utc_second(seconds)}.{milliseconds:03}Z"


@functools.lru_cache(maxsize=8)
def _utc_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _event(kind: EventType, step: Step, time_ns: int, fields: _Fields) -> Event:
    place = {
        "traceId": step.trace_id,
        "spanId": step.span_id,
        "parentId": step.parent_id,
        "depth": step.depth,
        "route": label_of(step.attributes, names.ROUTE),
        "labels": labels_of(step.attributes) or None,
    }
    return cast(Event, _known({"type": kind, "timestamp": timestamp(time_ns), **fields, **place}))


def _known(fields: _Fields) -> _Fields:
    return {key: value for key, value in fields.items() if value is not None}


def _tool(step: Step) -> _Fields:
    return {
        "tool": tool_of(step.attributes),
        "callId": label_of(step.attributes, names.TOOL_CALL_ID),
        "inferred": step.attributes.get(names.TOOL_INFERRED) is True or None,
    }


def _response(step: Step, shown: Shown) -> _Fields:
    attributes = step.attributes
    cost = amount_of(attributes, names.COST)
    first_chunk = amount_of(attributes, names.TIME_TO_FIRST_CHUNK)
    reply = list_of(structured(attributes.get(names.OUTPUT_MESSAGES))) if shown.content else ()
    return {
        "model": model_of(attributes),
        "tokensIn": count_of(attributes, names.INPUT_TOKENS),
        "tokensOut": count_of(attributes, names.OUTPUT_TOKENS),
        "cacheReadTokens": count_of(attributes, names.CACHE_READ_TOKENS),
        "cacheWriteTokens": count_of(attributes, names.CACHE_WRITE_TOKENS),
        "thinkingTokens": count_of(attributes, names.REASONING_TOKENS),
        "costUsd": cost,
        "unpriced": (cost is None and has_usage(attributes)) or None,
        "usagePartial": attributes.get(names.USAGE_PARTIAL) is True or None,
        "usageSource": label_of(attributes, names.USAGE_SOURCE),
        "stopReason": stop_reason_of(attributes),
        "firstChunkMs": None if first_chunk is None else round(first_chunk * 1000, 3),
        "cache": _cache(step, shown) or None,
        "thinking": _text(reply, "reasoning"),
        "reply": _text(reply, "text"),
    }


def _cache(step: Step, shown: Shown) -> _Fields:
    attributes = step.attributes
    cause = label_of(attributes, names.CACHE_CAUSE)
    verdict: _Fields = {
        "outcome": label_of(attributes, names.CACHE_OUTCOME),
        "apiReason": label_of(attributes, names.API_MISS_REASON),
    }
    if cause:
        changed = (step.local or _NO_DETAILS).changed_text if shown.content else None
        verdict |= {
            "cause": cause,
            "location": label_of(attributes, names.CACHE_LOCATION),
            "offset": count_of(attributes, names.CACHE_OFFSET),
            "lostUsd": amount_of(attributes, names.CACHE_LOST),
            "fix": FIXES.get(cause),
            "before": changed[0] if changed else None,
            "after": changed[1] if changed else None,
        }
    return _known(verdict)


def _text(messages: Any, kind: str) -> str | None:
    parts = (fields_of(part) for message in messages for part in list_of(fields_of(message).get("parts")))
    texts = (text_of(part.get("content")) for part in parts if part.get("type") == kind)
    return "\n".join(filter(None, texts)) or None


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return str(value)
