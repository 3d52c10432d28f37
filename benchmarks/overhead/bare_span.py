"""The floor: one span of 20 constant attributes for each request, through OpenTelemetry's public API.

It reads nothing from the request or the reply, follows no stream and sends no header.
"""

from typing import Any

import wrapt
from opentelemetry import context, trace

_AT_START = {"gen_ai.operation.name": "chat", **{f"start.{number}": "value" for number in range(4)}}
_AT_END = {f"end.{number}": number if number % 2 else "value" for number in range(15)}
_tracer = trace.get_tracer(__name__)


def _begin() -> tuple[trace.Span, Any]:
    span = _tracer.start_span("chat", kind=trace.SpanKind.CLIENT, attributes=_AT_START)
    return span, context.attach(trace.set_span_in_context(span))


def _end(span: trace.Span, token: Any) -> None:
    context.detach(token)
    span.set_attributes(_AT_END)
    span.end()


def _send(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    begun = _begin()
    result = wrapped(*args, **kwargs)
    _end(*begun)
    return result


async def _send_async(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    begun = _begin()
    result = await wrapped(*args, **kwargs)
    _end(*begun)
    return result


def instrument() -> None:
    wrapt.wrap_function_wrapper("anthropic._base_client", "SyncAPIClient._request", _send)
    wrapt.wrap_function_wrapper("anthropic._base_client", "AsyncAPIClient._request", _send_async)
