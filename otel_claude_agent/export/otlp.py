"""OpenTelemetry's OTLP exporters, made safe to leave on: quiet, late to connect, and per process."""

from __future__ import annotations

import importlib
import logging
import os
import threading
from typing import Any
from urllib.parse import urlsplit

from otel_claude_agent.core.errors import InputError

_CLASSES = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("_log_exporter", "OTLPLogExporter"),
}
_PACKAGE = "opentelemetry.exporter.otlp.proto"

_quiet = threading.local()


def uses_grpc(signal: str) -> bool:
    protocol = _standard(signal, "PROTOCOL") or "http/protobuf"
    if protocol not in ("grpc", "http/protobuf", "http/json"):
        raise InputError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {protocol!r}")
    return protocol == "grpc"


def local_url(signal: str) -> str:
    return "http://localhost:4317" if uses_grpc(signal) else "http://localhost:4318"


def _standard(signal: str, setting: str) -> str | None:
    prefix = "OTEL_EXPORTER_OTLP"
    return os.environ.get(f"{prefix}_{signal.upper()}_{setting}") or os.environ.get(f"{prefix}_{setting}")


class Collector:
    """One signal's way to a collector: at `base_url`, or where the standard variables say."""

    def __init__(self, signal: str, base_url: str | None) -> None:
        grpc = uses_grpc(signal)
        module, name = _CLASSES[signal]
        module = f"{_PACKAGE}.{'grpc' if grpc else 'http'}.{module}"
        self._exporter_class = getattr(importlib.import_module(module), name)
        self._endpoint = base_url
        if base_url and not grpc:
            self._endpoint = f"{base_url.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}"
        self.address = _without_credentials(base_url or _standard(signal, "ENDPOINT") or local_url(signal))
        self._exporters: dict[int, Any] = {}
        for logger in (self._exporter_class.__module__, f"{_PACKAGE}.grpc.exporter"):
            logging.getLogger(logger).addFilter(_outside_our_exports)

    @property
    def exporter(self) -> Any:
        # A forked worker must not share its parent's connection.
        if os.getpid() not in self._exporters:
            self._exporters[os.getpid()] = self._exporter_class(endpoint=self._endpoint)
        return self._exporters[os.getpid()]

    def export(self, batch: Any) -> bool:
        """Whether it arrived. The exporter's own log of retries and tracebacks is left out."""
        _quiet.exporting = True
        try:
            return bool(self.exporter.export(batch).name == "SUCCESS")
        except Exception:
            return False
        finally:
            _quiet.exporting = False


def _outside_our_exports(record: logging.LogRecord) -> bool:
    return not getattr(_quiet, "exporting", False)


def _without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
