"""Turning tracing on and off.

`instrument` and `configure` both work out `Options` from those in effect, and open a `Tracing` with them.
`configure` also opens destinations in this process. Under `run`, `launch/startup.py` does the same with the
channel as the destination.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace

from otel_claude_agent import integrations
from otel_claude_agent.core.clock import monotonic, time_ns
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.settings import (
    Settings,
    capture_mode,
    metric_labels_named,
    open_saved_file,
    read_variable,
    resolve,
)
from otel_claude_agent.core.system import stderr_identity, system
from otel_claude_agent.export import global_provider
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.operations import end_loops
from otel_claude_agent.tracing.owner import Options, Tracing
from otel_claude_agent.tracing.shutdown import conclude_with

if TYPE_CHECKING:
    from opentelemetry._logs import LoggerProvider
    from opentelemetry.metrics import MeterProvider

    from otel_claude_agent.export.feed import Outlet
    from otel_claude_agent.render.live_trace import LiveTrace
    from otel_claude_agent.tracing.listeners import ChatModelListener


def instrument(
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    logger_provider: LoggerProvider | None = None,
    capture_content: bool | None = None,
    redact: Callable[[str], str] | None = None,
    listeners: Iterable[ChatModelListener] = (),
    prices: str | os.PathLike[str] | None = None,
    metric_labels: Iterable[str] = (),
    auto_cache: bool = False,
) -> Tracing:
    """Trace every Claude call of this process, to the given providers or else the global ones.

    `redact` is given each piece of captured text after our own masking. A later call changes what it names
    and adds its listeners, until the `Tracing` that it returns is closed.
    """
    named = {name: value for name, value in locals().items() if name != "auto_cache"}
    tracing = open_tracing(share_content(nested_options(**named), capture_content))
    add_controls(tracing, Settings(auto_cache=auto_cache))
    return tracing


def configure(
    *,
    trace: bool | None = None,
    trace_format: str | None = None,
    include_args: bool | None = None,
    include_results: bool | None = None,
    capture_content: bool | None = None,
    otlp: str | None = None,
    jaeger: bool | None = None,
    metrics: bool | None = None,
    save: str | os.PathLike[str] | None = None,
    prices: str | os.PathLike[str] | None = None,
    auto_cache: bool | None = None,
    budget: float | None = None,
    budget_per_trace: float | None = None,
) -> Tracing:
    """Instrument, and set up destinations in this process, as the flags of `otel-claude run` do.

    A keyword that is left out is read from its variable, or else off. A later call adds destinations.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    options = share_content(nested_options(capture_content=capture_content, prices=prices), capture_content)
    shown = {name: given[name] for name in ("include_args", "include_results") if name in given}
    feeds = tuple(
        dataclasses.replace(feed, settings=feed.settings._replace(**shown)) for feed in options.feeds
    )
    if feeds and "otlp" not in given and metrics:
        given["otlp"] = next((feed.settings.otlp for feed in reversed(feeds) if feed.settings.otlp), None)
    return open_destinations(dataclasses.replace(options, feeds=feeds), resolve(given))[0]


def flush(timeout: float = 10.0) -> bool:
    """Deliver the spans, metrics and log events of what has ended. False if some did not arrive in time.

    It covers our own destinations, and the providers that our spans go to.
    """
    deadline, options = monotonic() + timeout, owner.current().options
    results = [guarded(feed.outlet.flush)(deadline) for feed in options.feeds]
    tracer_provider = options.tracer_provider or trace.get_tracer_provider()
    for provider in (tracer_provider, *owner.current().signals.providers()):
        if (left := deadline - monotonic()) > 0 and hasattr(provider, "force_flush"):
            results.append(guarded(provider.force_flush)(round(left * 1000)))
    return all(results)


def uninstrument() -> None:
    """Close every `Tracing` that the program has opened. That of `otel-claude run` around it stays."""
    for tracing in reversed(owner.opened()):
        if not tracing.is_of_run:
            tracing.close()
    owner.forget_standby()
    if not owner.is_instrumented():
        end_loops(opened_since=0)
        integrations.remove(also_if_kept=True)


def nested_options(
    *,
    capture_content: bool | None = None,
    listeners: Iterable[ChatModelListener] = (),
    prices: str | os.PathLike[str] | None = None,
    metric_labels: Iterable[str] = (),
    **named: Any,
) -> Options:
    """The options in effect, with the changes that `instrument` was given."""
    outer = owner.current().options if owner.is_instrumented() else None
    options = dataclasses.replace(
        outer or Options(), **{name: value for name, value in named.items() if value}
    )
    changes: dict[str, Any] = {}
    if capture_content is not None or outer is None:
        changes["content_on_spans"], changes["content_on_events"] = capture_mode(capture_content)
    if prices := prices or (None if outer else read_variable("prices")):
        changes["prices"] = Prices(os.fspath(prices))
    changes["metric_labels"] = tuple(metric_labels) or options.metric_labels or metric_labels_named()
    added = (listener for listener in listeners if listener not in options.listeners)
    return dataclasses.replace(options, listeners=(*options.listeners, *added), **changes)


def share_content(options: Options, capture_content: bool | None) -> Options:
    """The options, in which what the program says of content also holds for the open destinations."""
    if capture_content is None:
        return options
    feeds = tuple(dataclasses.replace(feed, with_content=capture_content) for feed in options.feeds)
    return dataclasses.replace(options, feeds=feeds)


def open_tracing(options: Options, *, shares_memory: bool = True) -> Tracing:
    """Put a `Tracing` with these options in effect, and wrap the clients if they are not wrapped yet."""
    is_outermost = not owner.is_instrumented()
    tracing = owner.nest(options, shares_memory=shares_memory)
    if is_outermost:
        tracing.on_close.callback(integrations.remove)
    tracing.on_close.callback(end_loops, opened_since=time_ns())
    if options.providers:
        options.providers.join(options.tracer_provider)
    integrations.install()
    return tracing


def add_controls(tracing: Tracing, settings: Settings, ledger_folder: str | None = None) -> None:
    """Turn on `--auto-cache` and the budgets that the settings ask for, until the tracing is closed."""
    if settings.has_controls:
        from otel_claude_agent.enforcement import enforce_settings

        tracing.on_close.push(enforce_settings(settings, ledger_folder))


def with_outlet(
    options: Options, outlet: Outlet, settings: Settings, *, with_content: bool, is_remote: bool = False
) -> Options:
    """The options, with a feed to that outlet.

    The first feed also brings a provider of ours, and the trace context of the environment.
    """
    from otel_claude_agent.export.feed import Feed
    from otel_claude_agent.export.providers import Providers

    providers = options.providers or Providers(lambda: owner.current().options.feeds)
    if options.providers is None:
        if not isinstance(provider := trace.get_tracer_provider(), trace.ProxyTracerProvider):
            providers.join(provider)
        options = dataclasses.replace(
            options, providers=providers, inherited_context=_inherit_trace_context()
        )
    feed = Feed(outlet, settings, providers, with_content, is_remote)
    return dataclasses.replace(options, feeds=(*options.feeds, feed))


def open_destinations(
    options: Options, settings: Settings, *, prints_document: bool = True
) -> tuple[Tracing, LiveTrace | None]:
    """Open a `Tracing` that sends to the settings' destinations, less those that are open already.

    Without `prints_document`, the caller takes the JSON trace from the live trace that is returned.
    """
    from otel_claude_agent.export.destinations import Destinations

    for feed in options.feeds:
        is_on_stderr = prints_document or settings.trace_format != "json"
        shares_stderr = is_on_stderr and feed.outlet.stderr_identity == stderr_identity()
        settings = settings.beyond(feed.settings, shares_stderr=shares_stderr)
    if settings.save:
        system.close(open_saved_file(settings.save))
    destinations, is_first = Destinations(settings), options.providers is None
    live_trace = None
    if settings.trace:
        from otel_claude_agent.render.live_trace import add_live_trace

        live_trace = add_live_trace(destinations, prints_document=prints_document)
    if settings.has_destination or is_first:
        with_content = options.content_on_spans or options.content_on_events
        options = with_outlet(options, destinations, settings, with_content=with_content)
    tracing = open_tracing(options)
    if is_first and (providers := options.providers):
        tracing.on_close.callback(providers.close)
        tracing.on_close.callback(global_provider.stand_in(lambda: providers.own, providers.join))
    add_controls(tracing, settings)
    if settings.has_destination:
        conclude_with(tracing, destinations)
    return tracing, live_trace


def _inherit_trace_context() -> context.Context:
    """Make the context of the standard variables current, unless a span is. Returns it, or an empty one."""
    is_given = "TRACEPARENT" in os.environ or "BAGGAGE" in os.environ
    if not is_given or trace.get_current_span().get_span_context().is_valid:
        return context.Context()
    from opentelemetry import propagate

    variables = {name.lower(): os.environ.get(name) for name in ("TRACEPARENT", "TRACESTATE", "BAGGAGE")}
    inherited = propagate.extract({name: value for name, value in variables.items() if value})
    context.attach(context.Context({**context.get_current(), **inherited}))
    return inherited
