"""Quicker ways into the OpenTelemetry SDK, through its private parts. Each gives what the public way gives.

They are for the SDK's own classes, in the versions below. Anything else gets the public API.
"""

import functools
from collections.abc import Callable
from typing import Any

from opentelemetry.trace import ProxyTracer, Span, Tracer

Starter = Callable[..., Span]
"""Takes the tracer, and then the positional arguments of its `start_span`."""
Recorder = Callable[..., None]
"""Takes the positional arguments of a counter's `add` or a histogram's `record`."""

_CHECKED_VERSIONS = ("1.45.", "1.46.")
"""Add one only after comparing these modules with its source, and running their tests on it."""


@functools.lru_cache(maxsize=32)
def starter_for(kind: type) -> Starter:
    if kind is ProxyTracer:
        return _start_behind_proxy
    if not _is_checked(kind):
        return _ask_tracer
    from otel_claude_agent.genai.shortcuts.tracer import start_span

    return start_span


def recorder_for(instrument: Any, method: str) -> Recorder:
    public: Recorder = getattr(instrument, method)
    if not _is_checked(type(instrument)):
        return public
    from otel_claude_agent.genai.shortcuts.meter import in_place_of

    return in_place_of(public)


def _is_checked(kind: type) -> bool:
    if not kind.__module__.startswith("opentelemetry.sdk."):
        return False
    from opentelemetry.sdk.version import __version__

    return __version__.startswith(_CHECKED_VERSIONS)


def _start_behind_proxy(proxy: Any, *arguments: Any) -> Span:
    tracer: Tracer = proxy._real_tracer or proxy._tracer
    return starter_for(type(tracer))(tracer, *arguments)


def _ask_tracer(tracer: Tracer, *arguments: Any) -> Span:
    return tracer.start_span(*arguments)
