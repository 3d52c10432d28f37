"""Refuse destinations that cannot work, before the program starts."""

from otel_claude_agent.core.settings import Settings, standard_exporters
from otel_claude_agent.export import otlp
from otel_claude_agent.export.saving import check_writable


def check_settings(settings: Settings) -> None:
    if settings.otlp or settings.jaeger or "otlp" in standard_exporters():
        otlp.uses_grpc("traces")
    if settings.save:
        check_writable(settings.save)
