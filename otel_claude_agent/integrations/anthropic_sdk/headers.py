"""The few HTTP headers that we read and write. httpx's own accessors decode every header to find one."""

import functools
from types import SimpleNamespace
from typing import Any

from opentelemetry import propagate
from opentelemetry.baggage import _BAGGAGE_KEY
from opentelemetry.context import get_current
from opentelemetry.trace import INVALID_SPAN, Span
from opentelemetry.trace.propagation import _SPAN_KEY
from opentelemetry.trace.span import DEFAULT_TRACE_STATE

from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import lookup
from otel_claude_agent.integrations.anthropic_sdk import CLIENT

_TRACEPARENT = b"traceparent"
_DEFAULT_PROPAGATORS = ["TraceContextTextMapPropagator", "W3CBaggagePropagator"]

_default_propagator: object = None


def header(headers: Any, wanted: bytes) -> str | None:
    for _, name, value in headers._list:
        if name == wanted:
            return value.decode("latin-1")  # type: ignore[no-any-return]
    return None


@functools.cache
@guarded
def trace_header_writer() -> Any:
    """The SDK shows each attempt to its `call` object after signing, when a trace header is safe to add."""
    native_call = lookup(CLIENT, "APICall") or lookup(CLIENT, "ApiCall")
    if native_call is None:
        return None
    no_result = SimpleNamespace(response=None)
    members = {"sending": _write_trace_headers, "result": lambda *args, **kwargs: no_result}
    return type("HeaderWriter", (native_call,), members)(INVALID_SPAN, 0, propagation=False)


def _write_trace_headers(call: object, request: Any, options: object) -> None:
    """What the SDK's own span would have sent."""
    try:
        context = get_current()
        span: Span = context.get(_SPAN_KEY, INVALID_SPAN)  # type: ignore[assignment]
        trace_id, span_id, _, flags, state, is_valid = span.get_span_context()
        headers = request.headers
        is_plain = is_valid and _BAGGAGE_KEY not in context and (state is DEFAULT_TRACE_STATE or not state)
        if is_plain and _uses_default_propagator() and header(headers, _TRACEPARENT) is None:
            value = b"00-%032x-%016x-%02x" % (trace_id, span_id, flags)
            headers._list.append((_TRACEPARENT, _TRACEPARENT, value))
        else:
            propagate.inject(headers)
    except Exception:
        record_fault()


def _uses_default_propagator() -> bool:
    global _default_propagator
    propagator = propagate._HTTP_TEXT_FORMAT
    if propagator is not _default_propagator:
        if [type(each).__name__ for each in getattr(propagator, "_propagators", ())] != _DEFAULT_PROPAGATORS:
            return False
        _default_propagator = propagator
    return True
