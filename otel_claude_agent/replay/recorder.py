"""The consumer that hears each call in the traced process, and hands it to whoever makes the tape."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from otel_claude_agent.core.clock import MILLISECOND_NS
from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.records import INTERRUPTED, CallRecord, Consumer, Failure, Record
from otel_claude_agent.integrations.redirecting import DISCONNECTED
from otel_claude_agent.replay.recording import (
    CANCELLED,
    TIMED_OUT,
    Json,
    RecordedError,
    Recording,
    usage_as_json,
)
from otel_claude_agent.spans import names
from otel_claude_agent.spans.masking import MASK

_SHORTEST_CREDENTIAL = 8
_FURTHER_FIELDS = ("stop_sequence", "stop_details", "container", "context_management")


class Recorder(Consumer):
    """Gives `send` each call that ends, as the JSON of a `Recording`: unmasked, on this machine's clock."""

    wants_reply = True

    def __init__(self, send: Callable[[bytes], object]) -> None:
        self._send = send

    def ended(self, record: Record) -> None:
        if not isinstance(record, CallRecord) or record.request.source:
            return
        fields = msgspec.structs.asdict(_recording_of(record))
        # Half of a surrogate pair cannot be stored, and the API refuses it too.
        text = json.dumps(fields, ensure_ascii=False, default=_plain).encode(errors="replace")
        if record.sent and len(credential := record.sent.credential) >= _SHORTEST_CREDENTIAL:
            text = text.replace(json.dumps(credential)[1:-1].encode(), MASK.encode())
        self._send(text)


def _recording_of(call: CallRecord) -> Recording:
    sent, response, usage = call.sent, call.response, call.response.usage
    offset_ns = sent.clock_offset_ns if sent else 0
    ended_ns = call.end_ns or call.start_ns
    answer = _answer_of(call)
    retries = (event.attributes for event in call.step.events if event.name == names.RETRY_EVENT)
    return Recording(
        started_ms=((sent.started_ns if sent else call.start_ns) + offset_ns) // MILLISECOND_NS,
        answered_ms=((sent.answered_ns if sent else ended_ns) + offset_ns) // MILLISECOND_NS,
        ended_ms=(ended_ns + offset_ns) // MILLISECOND_NS,
        account=hashlib.sha256(ascii(sent.scope).encode()).hexdigest() if sent else "",
        by_agent=sent.by_agent if sent else call.request.by_agent,
        retries=[attributes.get(names.STATUS_CODE) for attributes in retries],
        error=_error_of(call.failure, has_answer=answer is not None) if call.failure else None,
        usage=usage_as_json(usage) if usage else None,
        usage_at_start=usage_as_json(usage.at_start) if usage and usage.at_start else None,
        reported_cost_usd=response.reported_cost_usd,
        answer=answer,
        request=_request_of(call),
    )


def _request_of(call: CallRecord) -> Json:
    if call.sent:
        body: Json = json.loads(call.sent.body.decode(errors="replace"))
        return body | {"model": call.sent.model, "betas": call.sent.betas}
    # Of a request that an agent's transcript lacks, only the newest messages are known.
    return {} if call.request.by_agent else {**call.request.params, "model": call.request.model}


def _answer_of(call: CallRecord) -> Json | None:
    response = call.response
    if call.failure and not (response.usage or response.content):
        return None
    return {
        "id": response.id,
        "model": response.model,
        "content": list(response.content),
        "stop_reason": None if response.stop_reason == INTERRUPTED else response.stop_reason,
        **{name: response.message[name] for name in _FURTHER_FIELDS if response.message.get(name)},
    }


def _error_of(failure: Failure, *, has_answer: bool) -> RecordedError:
    # An SDK wraps the API's message in words of its own, and will do so again.
    reported = fields_of(fields_of(getattr(failure.exception, "body", None)).get("error"))
    on_bedrock = fields_of(fields_of(getattr(failure.exception, "response", None)).get("Error"))
    message = str(reported.get("message") or on_bedrock.get("Message") or failure.message or "")
    if failure.status_code or has_answer:
        return RecordedError(failure.type, message, failure.status_code)
    if failure.type in (CANCELLED, INTERRUPTED):
        return RecordedError(CANCELLED)
    return RecordedError(TIMED_OUT if "timeout" in failure.type.lower() else DISCONNECTED)


def _plain(value: Any) -> Any:
    """JSON for one of an SDK's models, or for whatever else the program put into a request."""
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        # The SDK's helpers add what they parsed, which the API did not send.
        dumped = value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
        return {name: each for name, each in dumped.items() if name != "parsed_output" and each is not None}
    return f"<{type(value).__name__}>"
