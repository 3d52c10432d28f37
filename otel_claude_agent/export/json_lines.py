"""The format of a saved run: a line for each span, which is an OTLP request in OTLP's JSON encoding.

That encoding has names in camel case, ids in hex, and 64-bit numbers as text.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from otel_claude_agent.core.steps import Step
from otel_claude_agent.spans import names

_JsonObject = dict[str, object]

_KINDS = {"INTERNAL": 1, "SERVER": 2, "CLIENT": 3, "PRODUCER": 4, "CONSUMER": 5}
_STATUS_CODES = {"OK": 1, "ERROR": 2}


def json_line(step: Step) -> bytes:
    """The line of a step that has ended."""
    scope_spans: _JsonObject = {"scope": {"name": step.scope, "version": step.scope_version or ""}}
    if step.scope == names.SCOPE:
        scope_spans["schemaUrl"] = names.SCHEMA_URL
    scope_spans["spans"] = [_span(step)]
    resource_spans = {"resource": {"attributes": _pairs(step.resource)}, "scopeSpans": [scope_spans]}
    return msgspec.json.encode({"resourceSpans": [resource_spans]}) + b"\n"


def _span(step: Step) -> _JsonObject:
    span: _JsonObject = {
        "traceId": step.trace_id,
        "spanId": step.span_id,
        "name": step.name,
        "kind": _KINDS[step.kind],
        "startTimeUnixNano": str(step.start_ns),
        "endTimeUnixNano": str(step.end_ns),
        "attributes": _pairs(step.attributes),
        "status": _status(step),
    }
    if step.parent_id:
        span["parentSpanId"] = step.parent_id
    if step.trace_state:
        span["traceState"] = step.trace_state
    if step.events:
        span["events"] = [
            {"name": event.name, "timeUnixNano": str(event.time_ns), "attributes": _pairs(event.attributes)}
            for event in step.events
        ]
    if step.links:
        span["links"] = [
            {"traceId": link.trace_id, "spanId": link.span_id, "attributes": _pairs(link.attributes)}
            for link in step.links
        ]
    return span


def _status(step: Step) -> _JsonObject:
    status: _JsonObject = {}
    if step.status in _STATUS_CODES:
        status["code"] = _STATUS_CODES[step.status]
    if step.status_message:
        status["message"] = step.status_message
    return status


def _pairs(attributes: Mapping[str, Any]) -> list[_JsonObject]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: object) -> _JsonObject:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue" if value.bit_length() < 64 else "stringValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value if math.isfinite(value) else _name_of_infinite(value)}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": _pairs(value)}}
    if isinstance(value, (list, tuple)):
        return {"arrayValue": {"values": [_value(item) for item in value]}}
    return {}


def _name_of_infinite(number: float) -> str:
    if math.isnan(number):
        return "NaN"
    return "Infinity" if number > 0 else "-Infinity"
