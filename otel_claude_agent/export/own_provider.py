"""The tracer provider that `run` and `configure` give to a program that has none."""

from __future__ import annotations

import os
import sys

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import SpanProcessor, Tracer, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import DEFAULT_ON

from otel_claude_agent.export import global_provider
from otel_claude_agent.spans.light_span import LightTracer, new_span_id, new_trace_id
from otel_claude_agent.spans.writer import tracer_of


class _PrivateIds(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return new_span_id()

    def generate_trace_id(self) -> int:
        return new_trace_id()


class OwnProvider(TracerProvider):
    """The SDK's provider, which also knows whether our spans may be light ones."""

    def __init__(self) -> None:
        super().__init__(resource=_resource(), shutdown_on_exit=False, id_generator=_PrivateIds())
        unheard = tracer_of(
            TracerProvider(resource=self.resource, shutdown_on_exit=False, id_generator=self.id_generator)
        )
        # `OTEL_SDK_DISABLED`, a sampler and a limit are the SDK's to apply.
        has_defaults = isinstance(unheard, Tracer) and self.sampler is DEFAULT_ON and not _has_limits()
        self._light_tracer = LightTracer(unheard) if has_defaults else None

    def add_span_processor(self, span_processor: SpanProcessor) -> None:
        """The program's own processor has to get whole spans."""
        self._light_tracer = None
        super().add_span_processor(span_processor)

    def light_tracer(self) -> LightTracer | None:
        """None if anything of the program's could get the span that is about to start."""
        return self._light_tracer if global_provider.is_stood_in_for() else None


def _has_limits() -> bool:
    return any(name.startswith("OTEL_") and name.endswith("_LIMIT") for name in os.environ)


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
