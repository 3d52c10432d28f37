"""Be the global tracer provider until the program sets its own.

OpenTelemetry lets the global provider be set once, so we do not set it. Its placeholder, which drops every
span until then, is made to hand them to us.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import trace

from otel_claude_agent.core.guard import guarded, warn_once
from otel_claude_agent.core.patching import lookup

_PRIVATE_PARTS = ("_PROXY_TRACER_PROVIDER", "ProxyTracer._tracer", "_set_tracer_provider")


class _StandIn(trace.ProxyTracerProvider):
    """The placeholder to a program that checks, and our provider to one that adds to it or flushes it."""

    def __init__(self, own: Callable[[], Any]) -> None:
        self.own = own

    def __getattr__(self, name: str) -> Any:
        if name in ("add_span_processor", "force_flush", "shutdown", "resource", "sampler"):
            return getattr(self.own(), name)
        raise AttributeError(name)


def stand_in(
    own: Callable[[], trace.TracerProvider], on_replaced: Callable[[trace.TracerProvider], object]
) -> Callable[[], None]:
    """`own` is called when the first span starts. Returns the function that undoes this."""
    api: Any = trace
    if not all(lookup("opentelemetry.trace", part) for part in _PRIVATE_PARTS):
        warn_once("with this version of OpenTelemetry, the program's own spans do not reach our destinations")
        return lambda: None
    placeholder, find_tracer, set_provider = (
        api._PROXY_TRACER_PROVIDER,
        api.ProxyTracer._tracer,
        api._set_tracer_provider,
    )
    own_tracers: dict[tuple[Any, ...], trace.Tracer] = {}

    @guarded
    def own_tracer(proxy: Any) -> trace.Tracer:
        scope = proxy._instrumenting_module_name, proxy._instrumenting_library_version, proxy._schema_url
        if scope not in own_tracers:
            own_tracers[scope] = own().get_tracer(*scope, getattr(proxy, "_attributes", None))
        return own_tracers[scope]

    def find_tracer_or_ours(proxy: Any) -> Any:
        tracer = find_tracer.fget(proxy)
        return (own_tracer(proxy) or tracer) if tracer is proxy._noop_tracer else tracer

    def set_provider_and_tell(provider: trace.TracerProvider, log: bool) -> None:
        set_provider(provider, log)
        if api._TRACER_PROVIDER is provider:
            guarded(on_replaced)(provider)

    def undo() -> None:
        api._PROXY_TRACER_PROVIDER, api._set_tracer_provider = placeholder, set_provider
        api.ProxyTracer._tracer = find_tracer

    api._PROXY_TRACER_PROVIDER, api._set_tracer_provider = _StandIn(own), set_provider_and_tell
    api.ProxyTracer._tracer = property(find_tracer_or_ours)
    return undo


def is_stood_in_for() -> bool:
    """Whether ours is the global provider just now."""
    return type(trace.get_tracer_provider()) is _StandIn


def sdk_provider_behind(provider: Any) -> Any:
    """The SDK's provider that makes this one's spans, or None. Logfire's is a proxy around it."""
    if isinstance(provider, _StandIn):
        return provider.own()
    sdk_class = lookup("opentelemetry.sdk.trace", "TracerProvider") or ()
    candidates = (provider, getattr(provider, "provider", None))
    return next((each for each in candidates if isinstance(each, sdk_class)), None)
