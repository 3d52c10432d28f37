"""Our own tracer provider, and our destinations on the program's."""

from __future__ import annotations

import os
import random
import sys
import weakref
from typing import Any, Protocol

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.export.endings import EXIT_SECONDS, within


class Destination(Protocol):
    def send(self, span: ReadableSpan) -> None: ...

    def flush(self) -> None: ...

    def close(self, deadline: float) -> None:
        """Deliver what is left by that time of the monotonic clock, and report what was lost."""


class _PrivateIds(RandomIdGenerator):
    """The default draws from `random`: a program that seeds it would be disturbed, and ids would repeat."""

    _random = random.SystemRandom()

    def generate_span_id(self) -> int:
        return self._random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self._random.getrandbits(128) or 1


class Providers:
    def __init__(self) -> None:
        self.destinations: dict[str, Destination] = {}
        self.from_environment: set[Destination] = set()
        self.resource = _resource()
        self.own = TracerProvider(resource=self.resource, shutdown_on_exit=False, id_generator=_PrivateIds())
        self._adopted: weakref.WeakSet[Any] = weakref.WeakSet()
        self.adopt(self.own)

    def adopt(self, provider: Any) -> None:
        """Have a provider's spans sent to our destinations as well as its own."""
        if isinstance(provider, TracerProvider) and provider not in self._adopted:
            self._adopted.add(provider)
            provider.add_span_processor(_Tee(self, provider))

    def flush_programs_own(self) -> None:
        for provider in list(self._adopted):
            for processor in _processors_of(provider):
                if not isinstance(processor, _Tee):
                    processor.force_flush()


class _Tee(SpanProcessor):
    def __init__(self, providers: Providers, provider: TracerProvider) -> None:
        self._providers = providers
        self._provider = weakref.ref(provider)

    def on_end(self, span: ReadableSpan) -> None:
        for destination in tuple(self._providers.destinations.values()):
            try:
                # The program's own OTLP exporter reads the same variables, and would send each span again.
                if destination not in self._providers.from_environment or not _exports_otlp(self._provider()):
                    destination.send(span)
            except Exception:
                record_fault()

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return within(min(timeout_millis / 1000, EXIT_SECONDS), self._flush)

    def _flush(self) -> None:
        for destination in tuple(self._providers.destinations.values()):
            destination.flush()


def _processors_of(provider: TracerProvider | None) -> tuple[SpanProcessor, ...]:
    return getattr(getattr(provider, "_active_span_processor", None), "_span_processors", ())


def _exports_otlp(provider: TracerProvider | None) -> bool:
    exporters = (getattr(processor, "span_exporter", None) for processor in _processors_of(provider))
    return any(type(exporter).__name__ == "OTLPSpanExporter" for exporter in exporters)


def _resource() -> Resource:
    """The service is named after the program, unless the standard variables name it."""
    resource = Resource.create()
    if not str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        return resource
    script = sys.argv[0] if sys.argv else ""
    if script == "-m":
        script = sys.orig_argv[-len(sys.argv)]
    folder, name = os.path.split(script.removesuffix(".py"))
    name = os.path.basename(folder) if name == "__main__" else name
    return resource.merge(Resource({SERVICE_NAME: "python" if name in ("", "-c", "-") else name}))
