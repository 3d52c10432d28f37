"""OTLP's JSON encoding as steps. Spans and structured values stay undecoded until they are needed."""

import base64
import functools
import math
from collections.abc import Container, Iterable, Iterator
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from otel_claude_agent.core.steps import Step, StepEvent, StepLink
from otel_claude_agent.importers.json_values import (
    CUT,
    DAMAGE,
    MAX_NESTING,
    STRUCTURED,
    Id,
    decode_leniently,
    parsed,
)

_KINDS = ("INTERNAL", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
_KIND_NAMES = {key: name for code, name in enumerate(_KINDS) for key in (code, f"SPAN_KIND_{name}")}
_STATUS_NAMES = {1: "OK", "STATUS_CODE_OK": "OK", 2: "ERROR", "STATUS_CODE_ERROR": "ERROR"}

_DECODED_AT_ONCE_BYTES = 2**20
"""In a larger document each span is decoded when its turn comes, so that they are not all in memory."""

_Time = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _Message(Struct, rename="camel", gc=False, frozen=True):
    pass


class _Value(_Message, frozen=True):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: Raw = Raw()
    kvlist_value: Raw = Raw()


class _Pair(_Message, frozen=True):
    key: str = ""
    value: _Value = _Value()


class _Array(_Message, frozen=True):
    values: tuple[_Value, ...] = ()


class _Pairs(_Message, frozen=True):
    values: tuple[_Pair, ...] = ()


class _Attributed(_Message, frozen=True):
    attributes: tuple[_Pair, ...] = ()


class _Event(_Attributed, frozen=True):
    name: str = ""
    time_unix_nano: _Time = 0


class _Link(_Attributed, frozen=True):
    trace_id: str = ""
    span_id: str = ""


class _Status(_Message, frozen=True):
    code: int | str = 0
    message: str | None = None


class _Span(_Attributed, kw_only=True, frozen=True):
    trace_id: Id
    span_id: Id
    start_time_unix_nano: _Time
    end_time_unix_nano: _Time = 0
    parent_span_id: str | None = None
    name: str = ""
    kind: int | str = 0
    status: _Status = _Status()
    events: tuple[_Event, ...] = ()
    links: tuple[_Link, ...] = ()


class _Scope(_Message, frozen=True):
    name: str = ""


_SpanForm = TypeVar("_SpanForm", _Span, Raw)


class _ScopeSpans(_Message, Generic[_SpanForm], frozen=True):
    scope: _Scope = _Scope()
    instrumentation_library: _Scope = _Scope()
    spans: tuple[_SpanForm, ...] = ()


class _ResourceSpans(_Message, Generic[_SpanForm], frozen=True):
    resource: Raw = Raw(b"{}")
    scope_spans: tuple[_ScopeSpans[_SpanForm], ...] = ()
    instrumentation_library_spans: tuple[_ScopeSpans[_SpanForm], ...] = ()


class _Document(_Message, Generic[_SpanForm], frozen=True):
    resource_spans: tuple[_ResourceSpans[_SpanForm], ...] | None = None
    resource_metrics: Raw = Raw()
    resource_logs: Raw = Raw()
    result: "_Document[_SpanForm] | None" = None
    """Jaeger's wrapper. Tempo has `trace`, or in its older API `batches`."""
    trace: "_Document[_SpanForm] | None" = None
    batches: tuple[_ResourceSpans[_SpanForm], ...] | None = None


def _decoder(schema: type) -> msgspec.json.Decoder[Any]:
    # Not strict, since OTLP writes 64-bit numbers as strings.
    return msgspec.json.Decoder(schema, strict=False)


_whole_document, _document_of_raw_spans = _decoder(_Document[_Span]), _decoder(_Document[Raw])
_span, _array, _pairs, _resource = map(_decoder, (_Span, _Array, _Pairs, _Attributed))


def steps_of(document: bytes | bytearray, left_out: Container[str]) -> Iterator[Step | None]:
    """None stands for a damaged span. A damaged document raises one of `DAMAGE` at once."""
    return _steps_in(_resources_of(_decoded(document)), left_out)


def steps_of_lines(lines: bytes, left_out: Container[str]) -> list[Step] | None:
    """The steps of many small documents at once, which is the quickest way. None if any is damaged."""
    if len(lines) > _DECODED_AT_ONCE_BYTES:
        return None
    try:
        resources = [each for line in _whole_document.decode_lines(lines) for each in _resources_of(line)]
    except DAMAGE:
        return None
    steps = list(_steps_in(resources, left_out))
    whole = [step for step in steps if step is not None]
    return whole if len(whole) == len(steps) else None


def _resources_of(document: _Document[Any]) -> tuple[_ResourceSpans[Any], ...]:
    document = document.result or document.trace or document
    resources = document.batches if document.resource_spans is None else document.resource_spans
    if resources is None and not document.resource_metrics and not document.resource_logs:
        raise ValueError("no OTLP signal")
    return resources or ()


def _steps_in(resources: Iterable[_ResourceSpans[Any]], left_out: Container[str]) -> Iterator[Step | None]:
    for resource in resources:
        for scoped in resource.scope_spans or resource.instrumentation_library_spans:
            scope = scoped.scope.name or scoped.instrumentation_library.name
            for span in scoped.spans:
                yield _step(span, scope, resource.resource, left_out)


def _decoded(document: bytes | bytearray) -> Any:
    if len(document) <= _DECODED_AT_ONCE_BYTES:
        try:
            return _whole_document.decode(document)
        except DAMAGE:
            # One damaged span must not cost the others.
            pass
    return decode_leniently(_document_of_raw_spans.decode, document)


def _step(encoded: _Span | Raw, scope: str, resource: Raw, left_out: Container[str]) -> Step | None:
    try:
        span: _Span = encoded if isinstance(encoded, _Span) else _span.decode(encoded)
        attributes = _mapping(span.attributes, left_out)
        for name in attributes.keys() & STRUCTURED:
            attributes[name] = parsed(attributes[name])
        status = _STATUS_NAMES.get(span.status.code, "UNSET")
        start_ns = span.start_time_unix_nano
        step = Step(
            span.name,
            _hex(span.trace_id),
            _hex(span.span_id),
            _hex(span.parent_span_id) if span.parent_span_id else None,
            start_ns,
            max(span.end_time_unix_nano, start_ns),
            attributes,
            status == "ERROR",
            span.status.message,
            kind=_KIND_NAMES.get(span.kind, "INTERNAL"),
            marked_ok=status == "OK",
            scope=scope,
            resource=_resource_attributes(bytes(resource)),
        )
        if span.events or span.links:
            step.events = [
                StepEvent(event.name, event.time_unix_nano or start_ns, _mapping(event.attributes))
                for event in span.events
            ]
            step.links = [
                StepLink(_hex(link.trace_id), _hex(link.span_id), _mapping(link.attributes))
                for link in span.links
            ]
    except DAMAGE:
        return None
    return step


def _hex(encoded_id: str) -> str:
    """Tempo writes ids in base64, as protobuf's own JSON does."""
    return base64.b64decode(encoded_id).hex() if encoded_id.endswith("=") else encoded_id.lower()


@functools.lru_cache(maxsize=64)
def _resource_attributes(encoded: bytes) -> dict[str, Any]:
    return _mapping(_resource.decode(encoded).attributes)


def _mapping(pairs: tuple[_Pair, ...], left_out: Container[str] = (), depth: int = 0) -> dict[str, Any]:
    return {
        pair.key: pair.value.string_value or pair.value.int_value or _value(pair.value, depth)
        for pair in pairs
        if pair.key not in left_out
    }


def _value(value: _Value, depth: int) -> Any:
    number = value.double_value
    if number is not None:
        return number if math.isfinite(number) else str(number)
    if value.array_value or value.kvlist_value:
        return _nested_value(value, depth) if depth < MAX_NESTING else CUT
    for scalar in (value.string_value, value.int_value, value.bool_value):
        if scalar is not None:
            return scalar
    return value.bytes_value


def _nested_value(value: _Value, depth: int) -> list[Any] | dict[str, Any]:
    if value.array_value:
        items = _array.decode(value.array_value).values
        return [item.string_value or _value(item, depth + 1) for item in items]
    return _mapping(_pairs.decode(value.kvlist_value).values, (), depth + 1)
