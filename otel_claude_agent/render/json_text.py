"""Steps and reports as JSON text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from otel_claude_agent.core.steps import Step

_encode = json.JSONEncoder().encode


def json_pieces(value: object, indent: str = "") -> Iterator[str]:
    """JSON with each item of a list on a line of its own. An item may have an `as_json` method."""
    inner = f"\n{indent}  "
    if isinstance(value, dict) and value:
        for position, (key, item) in enumerate(value.items()):
            yield f"{',' if position else '{'}{inner}{_encode(key)}: "
            yield from json_pieces(item, f"{indent}  ")
        yield f"\n{indent}}}"
    elif isinstance(value, list) and value:
        for position, item in enumerate(value):
            plain = item.as_json() if hasattr(item, "as_json") else item
            yield f"{',' if position else '['}{inner}{_encode(plain)}"
        yield f"\n{indent}]"
    else:
        yield _encode(value)


_EPOCH = datetime.fromtimestamp(0, UTC)


def dump_step(step: Step) -> str:
    """A span as OpenTelemetry's console exporter writes it."""
    status = {"status_code": step.status}
    if step.status_message:
        status["description"] = step.status_message
    span: dict[str, Any] = {
        "name": step.name,
        "context": _context(step.trace_id, step.span_id),
        "parent_id": step.parent_id and f"0x{step.parent_id}",
        "start_time": _time(step.start_ns),
        "end_time": _time(step.end_ns or step.start_ns),
        "status": status,
        "attributes": step.attributes,
        "events": [
            {"name": event.name, "timestamp": _time(event.time_ns), "attributes": event.attributes}
            for event in step.events
        ],
        "kind": f"SpanKind.{step.kind}",
        "links": [
            {"context": _context(each.trace_id, each.span_id), "attributes": each.attributes}
            for each in step.links
        ],
        "resource": {"attributes": step.resource},
    }
    return json.dumps(span, indent=4, default=repr)


def _context(trace_id: str, span_id: str) -> dict[str, str]:
    return {"trace_id": f"0x{trace_id}", "span_id": f"0x{span_id}"}


def _time(time_ns: int) -> str:
    return (_EPOCH + timedelta(microseconds=time_ns // 1000)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
