"""The spans that OpenTelemetry's console exporter and `--trace-format spans` print, as steps."""

import json
from collections.abc import Container, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from otel_claude_agent.core.steps import Step, StepEvent, StepLink
from otel_claude_agent.importers.json_values import Id, plain_attributes

_EPOCH = datetime.fromtimestamp(0, UTC)
_decode_first = json.JSONDecoder().raw_decode


class _Attributed(Struct, kw_only=True):
    attributes: dict[str, Any] | None = None

    def plain(self, left_out: Container[str] = ()) -> dict[str, Any]:
        return plain_attributes(self.attributes or {}, left_out)


class _Context(Struct):
    trace_id: Id
    span_id: Id


class _Event(_Attributed):
    name: str
    timestamp: datetime


class _Link(_Attributed):
    context: _Context


class _Status(Struct):
    status_code: str = "UNSET"
    description: str | None = None


class _Span(_Attributed):
    name: str
    context: _Context
    start_time: datetime
    end_time: datetime | None = None
    parent_id: str | None = None
    kind: str = "SpanKind.INTERNAL"
    status: _Status | None = None
    events: tuple[_Event, ...] = ()
    links: tuple[_Link, ...] = ()
    resource: _Attributed | None = None


def steps_of(document: bytes | bytearray, left_out: Container[str]) -> Iterator[Step | None]:
    """A damaged span raises one of `DAMAGE`. What follows a span is the program's own output."""
    span = msgspec.convert(_decode_first(document.decode(errors="replace"))[0], _Span)
    attributes, status, start_ns = span.plain(left_out), span.status or _Status(), _time_ns(span.start_time)
    step = Step(
        span.name,
        *_ids(span.context),
        span.parent_id and _bare(span.parent_id),
        start_ns,
        max(_time_ns(span.end_time or span.start_time), start_ns),
        attributes,
        status.status_code == "ERROR",
        status.description,
        [StepEvent(event.name, _time_ns(event.timestamp), event.plain()) for event in span.events],
        kind=span.kind.removeprefix("SpanKind."),
        marked_ok=status.status_code == "OK",
        resource=span.resource.plain() if span.resource else {},
        links=[StepLink(*_ids(link.context), link.plain()) for link in span.links],
    )
    return iter((step,))


def _ids(context: _Context) -> tuple[str, str]:
    return _bare(context.trace_id), _bare(context.span_id)


def _bare(hex_id: str) -> str:
    return hex_id.lower().removeprefix("0x")


def _time_ns(moment: datetime) -> int:
    time_ns = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    if not 0 <= time_ns < 2**63:
        raise ValueError("a time out of range")
    return time_ns
