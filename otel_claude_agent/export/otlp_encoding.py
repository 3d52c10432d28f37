"""Steps, log events and metrics in OTLP's shape. The same dicts become protobuf, or a line of JSON."""

from __future__ import annotations

import base64
import functools
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from otel_claude_agent.core.steps import Step
from otel_claude_agent.spans import names

if TYPE_CHECKING:
    from otel_claude_agent.spans.signals import LogEvent

Fields = dict[str, Any]

_KINDS = {"INTERNAL": 1, "SERVER": 2, "CLIENT": 3, "PRODUCER": 4, "CONSUMER": 5}
_OK, _ERROR = 1, 2
_IDS = frozenset(("trace_id", "span_id", "parent_span_id"))


def trace_request(steps: Iterable[Step]) -> Fields:
    groups: list[tuple[Fields, dict[tuple[str, str | None], list[Fields]]]] = []
    for step in steps:
        scopes = next((scopes for resource, scopes in groups if resource == step.resource), None)
        if scopes is None:
            groups.append((step.resource, scopes := {}))
        scopes.setdefault((step.scope, step.scope_version), []).append(_span(step))
    return {
        "resource_spans": [
            {
                "resource": {"attributes": _pairs(resource)},
                "scope_spans": [{**_scope(*scope), "spans": spans} for scope, spans in scopes.items()],
            }
            for resource, scopes in groups
        ]
    }


def logs_request(step: Step, events: Iterable[LogEvent]) -> Fields:
    records = [
        {
            "time_unix_nano": step.end_ns,
            "observed_time_unix_nano": step.end_ns,
            "event_name": event.name,
            "severity_number": event.severity,
            "attributes": _pairs(event.attributes),
            "flags": int(step.sampled),
            **_ids(step.trace_id, step.span_id),
        }
        for event in events
    ]
    scoped = {**_scope(step.scope, step.scope_version), "log_records": records}
    return {"resource_logs": [{"resource": {"attributes": _pairs(step.resource)}, "scope_logs": [scoped]}]}


def metrics_request(collected: Any) -> Fields:
    """From the SDK's `MetricsData`. Our instruments are all counters and histograms."""
    return {
        "resource_metrics": [
            {
                "resource": {"attributes": _pairs(each.resource.attributes)},
                "scope_metrics": [
                    {
                        **_scope(scoped.scope.name, scoped.scope.version),
                        "metrics": [*map(_metric, scoped.metrics)],
                    }
                    for scoped in each.scope_metrics
                ],
            }
            for each in collected.resource_metrics
        ]
    }


def json_line(request: Fields) -> bytes:
    return msgspec.json.encode(_as_json("", request)) + b"\n"


def _span(step: Step) -> Fields:
    span = {
        **_ids(step.trace_id, step.span_id),
        "name": step.name,
        "kind": _KINDS[step.kind],
        "start_time_unix_nano": step.start_ns,
        "end_time_unix_nano": step.end_ns,
        "attributes": _pairs(step.attributes),
        "status": {"code": _ERROR} if step.failed else {"code": _OK} if step.marked_ok else {},
    }
    if step.status_message:
        span["status"]["message"] = step.status_message
    if step.parent_id:
        span["parent_span_id"] = bytes.fromhex(step.parent_id)
    if step.trace_state:
        span["trace_state"] = step.trace_state
    if step.events:
        span["events"] = [
            {"name": event.name, "time_unix_nano": event.time_ns, "attributes": _pairs(event.attributes)}
            for event in step.events
        ]
    if step.links:
        span["links"] = [
            {**_ids(link.trace_id, link.span_id), "attributes": _pairs(link.attributes)}
            for link in step.links
        ]
    return span


def _metric(metric: Any) -> Fields:
    data = metric.data
    series = {
        "aggregation_temporality": int(data.aggregation_temporality),
        "data_points": [*map(_point, data.data_points)],
    }
    kind = (
        {"sum": {**series, "is_monotonic": True}} if hasattr(data, "is_monotonic") else {"histogram": series}
    )
    return {"name": metric.name, "unit": metric.unit, "description": metric.description, **kind}


def _point(point: Any) -> Fields:
    fields = {name: getattr(point, name) for name in ("start_time_unix_nano", "time_unix_nano")}
    fields["attributes"] = _pairs(point.attributes)
    fields["exemplars"] = [
        {
            "time_unix_nano": each.time_unix_nano,
            "as_double": each.value,
            **_ids(f"{each.trace_id:032x}", f"{each.span_id:016x}"),
        }
        for each in point.exemplars
        if each.trace_id
    ]
    if hasattr(point, "value"):
        return {**fields, "as_int" if isinstance(point.value, int) else "as_double": point.value}
    histogram = ("count", "sum", "min", "max", "bucket_counts", "explicit_bounds")
    return fields | {name: getattr(point, name) for name in histogram}


def _scope(name: str, version: str | None) -> Fields:
    scope = {"scope": {"name": name, "version": version or ""}}
    return {**scope, "schema_url": names.SCHEMA_URL} if name == names.SCOPE else scope


def _ids(trace_id: str, span_id: str) -> Fields:
    return {"trace_id": bytes.fromhex(trace_id), "span_id": bytes.fromhex(span_id)}


def _pairs(attributes: Mapping[str, Any]) -> list[Fields]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> Fields:
    if isinstance(value, str):
        return {"string_value": value}
    if isinstance(value, bool):
        return {"bool_value": value}
    if isinstance(value, int):
        return {"int_value": value} if value.bit_length() < 64 else {"string_value": str(value)}
    if isinstance(value, float):
        return {"double_value": value}
    if isinstance(value, bytes):
        return {"bytes_value": value}
    if isinstance(value, Mapping):
        return {"kvlist_value": {"values": _pairs(value)}}
    return {"array_value": {"values": [*map(_value, value)]}} if isinstance(value, (list, tuple)) else {}


def _as_json(field: str, value: Any) -> Any:
    """OTLP's JSON has names in camel case, ids in hex, and 64-bit numbers as text."""
    kind = type(value)
    if kind is dict:
        return {
            _camel_case(name): item if type(item) is str else _as_json(name, item)
            for name, item in value.items()
        }
    if kind is list:
        return [_as_json(field, item) for item in value]
    if kind is bytes:
        return value.hex() if field in _IDS else base64.b64encode(value).decode()
    if kind is float and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return str(value) if field == "int_value" or field.endswith("_nano") else value


@functools.cache
def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))
