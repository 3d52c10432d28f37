"""Start a span on any tracer, by the quickest way that is known to give the same span."""

import functools
import re
from collections.abc import Callable
from typing import Any

from opentelemetry.trace import ProxyTracer, Span, Tracer

from otel_claude_agent.core.patching import lookup

Starter = Callable[..., Span]
"""Takes the tracer, and then the positional arguments of its `start_span`."""

_SDK = "opentelemetry.sdk.trace"
_CHECKED_SDK_VERSIONS = r"1\.4[56]\."
"""Those that `stock_tracer` was compared with, by reading them and by its tests."""


@functools.lru_cache(maxsize=32)
def starter_for(kind: type) -> Starter:
    if kind is ProxyTracer:
        return _start_behind_proxy
    if kind is lookup(_SDK, "Tracer") and _sdk_is_checked():
        from otel_claude_agent.genai import stock_tracer

        return stock_tracer.start_span
    return _ask_tracer


def _sdk_is_checked() -> bool:
    from opentelemetry.sdk.version import __version__

    return re.match(_CHECKED_SDK_VERSIONS, __version__) is not None


def _start_behind_proxy(proxy: Any, *arguments: Any) -> Span:
    tracer: Tracer = proxy._real_tracer or proxy._tracer
    return starter_for(type(tracer))(tracer, *arguments)


def _ask_tracer(tracer: Any, *arguments: Any) -> Span:
    return tracer.start_span(*arguments)  # type: ignore[no-any-return]
