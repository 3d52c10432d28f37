"""The JSON that Jaeger's UI downloads and its `/api/traces` answers, as steps."""

from collections.abc import Container, Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from otel_claude_agent.core.steps import Step, StepEvent, StepLink
from otel_claude_agent.importers.json_values import DAMAGE, Id, plain_attributes

_Microseconds = Annotated[int, Meta(ge=0, le=2**62 // 1000)]
_KINDS = ("SERVER", "CLIENT", "PRODUCER", "CONSUMER")


class _Tag(Struct, gc=False):
    key: str
    value: Any = None


class _Reference(Struct, gc=False):
    traceID: Id
    spanID: Id
    refType: str = "CHILD_OF"


class _Log(Struct, gc=False):
    timestamp: _Microseconds
    fields: tuple[_Tag, ...] | None = None


class _Span(Struct, gc=False):
    traceID: Id
    spanID: Id
    startTime: _Microseconds
    duration: _Microseconds = 0
    operationName: str = ""
    processID: str = ""
    references: tuple[_Reference, ...] | None = None
    tags: tuple[_Tag, ...] | None = None
    logs: tuple[_Log, ...] | None = None


class _Process(Struct, gc=False):
    serviceName: str = ""
    tags: tuple[_Tag, ...] | None = None


class _Document(Struct, gc=False):
    """One trace, or with `data`, several."""

    data: "tuple[_Document, ...]" = ()
    spans: tuple[Raw, ...] = ()
    processes: dict[str, _Process] = {}


def steps_of(document: bytes | bytearray, left_out: Container[str]) -> Iterator[Step | None]:
    """None stands for a damaged span. A damaged document raises one of `DAMAGE` at once."""
    decoded = msgspec.json.decode(document, type=_Document)
    return (step for trace in decoded.data or (decoded,) for step in _steps(trace, left_out))


def _steps(trace: _Document, left_out: Container[str]) -> Iterator[Step | None]:
    resources = {
        name: {"service.name": process.serviceName, **_attributes(process.tags)}
        for name, process in trace.processes.items()
    }
    for encoded in trace.spans:
        try:
            span = msgspec.json.decode(encoded, type=_Span, strict=False)
        except DAMAGE:
            yield None
        else:
            yield _step(span, resources.get(span.processID, {}), left_out)


def _step(span: _Span, resource: dict[str, Any], left_out: Container[str]) -> Step:
    # Jaeger keeps a span's kind, status and tracer among its tags.
    tags = _attributes(span.tags, left_out)
    kind, status = str(tags.pop("span.kind", "")).upper(), tags.pop("otel.status_code", None)
    message = tags.pop("otel.status_description", None)
    scope = tags.pop("otel.scope.name", None) or tags.pop("otel.library.name", "")
    tags.pop("otel.scope.version", None)
    references = span.references or ()
    parent = next((each for each in references if each.refType == "CHILD_OF"), None)
    return Step(
        span.operationName,
        _whole(span.traceID, 32),
        _whole(span.spanID, 16),
        _whole(parent.spanID, 16) if parent else None,
        span.startTime * 1000,
        (span.startTime + span.duration) * 1000,
        tags,
        tags.pop("error", None) is True or status == "ERROR",
        None if message is None else str(message),
        [_event(log) for log in span.logs or ()],
        kind=kind if kind in _KINDS else "INTERNAL",
        marked_ok=status == "OK",
        scope=str(scope),
        resource=resource,
        links=[StepLink(each.traceID, each.spanID, {}) for each in references if each is not parent],
    )


def _event(log: _Log) -> StepEvent:
    fields = _attributes(log.fields)
    return StepEvent(str(fields.pop("event", "")), log.timestamp * 1000, fields)


def _attributes(tags: tuple[_Tag, ...] | None, left_out: Container[str] = ()) -> dict[str, Any]:
    return plain_attributes({tag.key: tag.value for tag in tags or ()}, left_out)


def _whole(hex_id: str, digits: int) -> str:
    """Jaeger drops an id's leading zeros."""
    return hex_id.lower().zfill(digits)
