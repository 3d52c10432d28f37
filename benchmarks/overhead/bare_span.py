"""The floor: as many spans as we make, made our way and with the trace header, but of constant attributes.

It reads nothing from the request or the reply, prices nothing, follows no stream and handles no error.
"""

from time import time_ns
from types import SimpleNamespace
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace.propagation import _SPAN_KEY

from otel_claude_agent.core.patching import Patches
from otel_claude_agent.genai.shortcuts.attributes import write_attributes
from otel_claude_agent.genai.shortcuts.tracer import start_span
from otel_claude_agent.integrations.anthropic_sdk.headers import trace_header_writer

_CLIENT, _RUNNER = "anthropic._base_client", "anthropic.lib.tools._beta_runner"
_AT_START = {"gen_ai.operation.name": "chat", **{f"start.{number}": "value" for number in range(4)}}
_AT_END = {f"end.{number}": number if number % 2 else "value" for number in range(13)}
_UNTRACED_CLIENT = SimpleNamespace(_tracer=None)
_tracer = trace.get_tracer(__name__)


class _Span:
    def __enter__(self) -> None:
        above = context.get_current()
        self._span = start_span(_tracer, "chat", above, trace.SpanKind.CLIENT, _AT_START, None, time_ns())
        self._token = context.attach(context.Context({**above, _SPAN_KEY: self._span}))

    def __exit__(self, *_: Any) -> None:
        context.detach(self._token)
        if self._span.is_recording():
            write_attributes(self._span, _AT_END)
            self._span.end()


class _ToolSpan(_Span):
    def __init__(self, native: Any) -> None:
        self._native = native

    def __enter__(self) -> Any:
        super().__enter__()
        return self._native.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._native.__exit__(*error)
        super().__exit__()


def _send(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with _Span():
        return wrapped(*args, **kwargs, call=trace_header_writer())


async def _send_async(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with _Span():
        return await wrapped(*args, **kwargs, call=trace_header_writer())


def _request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return client._request(args[0], client._copy_and_prepare(args[1]), **kwargs)


async def _request_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return await client._request(args[0], await client._copy_and_prepare(args[1]), **kwargs)


def _run(wrapped: Any, *_: Any) -> Any:
    with _Span():
        return wrapped()


async def _run_async(wrapped: Any, *_: Any) -> Any:
    with _Span():
        return await wrapped()


def _tool_span(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return _ToolSpan(wrapped(_UNTRACED_CLIENT, *args[1:], **kwargs))


def _apply(patches: Patches) -> None:
    patches.wrap(_CLIENT, "SyncAPIClient.request", _request)
    patches.wrap(_CLIENT, "AsyncAPIClient.request", _request_async)
    patches.wrap(_CLIENT, "SyncAPIClient._request", _send)
    patches.wrap(_CLIENT, "AsyncAPIClient._request", _send_async)
    patches.wrap(_RUNNER, "start_tool_runner_span", lambda *_: None)
    patches.wrap(_RUNNER, "tool_use_span", _tool_span)
    patches.wrap(_RUNNER, "BaseSyncToolRunner.until_done", _run)
    patches.wrap(_RUNNER, "BaseAsyncToolRunner.until_done", _run_async)


def instrument() -> None:
    Patches("anthropic", _apply).install()
