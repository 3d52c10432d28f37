"""Sends OTLP requests to a collector, over HTTP or gRPC, as the standard variables say.

OpenTelemetry's exporter packages each demand the SDK of their own release, so depending on one would make
pip upgrade a program's OpenTelemetry.
"""

from __future__ import annotations

import gzip
import importlib
import os
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.settings import standard_choice, standard_number, without_credentials
from otel_claude_agent.core.version import __version__
from otel_claude_agent.export.otlp_encoding import Fields

LOCAL_HTTP, LOCAL_GRPC = "http://localhost:4318", "http://localhost:4317"
_SERVICES = {"traces": "Trace", "metrics": "Metrics", "logs": "Logs"}
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
_BUSY_CODES = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
_FIRST_PAUSE_SECONDS = 0.25
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}


class _BusyError(Exception):
    """Worth another try."""


class Collector:
    """One signal's way to a collector: at `base_url`, or where the standard variables say."""

    def __init__(self, signal: str, base_url: str | None, *, is_local: bool = False) -> None:
        self._signal = signal
        protocols = ("http/protobuf", "http/json", "grpc")
        self._uses_grpc = standard_choice(self._variable("PROTOCOL"), protocols) == "grpc"
        self._compression = standard_choice(self._variable("COMPRESSION"), ("none", *_COMPRESSORS))
        self._timeout = standard_number(self._variable("TIMEOUT"), 10)
        self._headers = dict(parse_env_headers(self._setting("HEADERS") or "", liberal=True))
        self._certificates = [*map(self._setting, ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"))]
        standard = None if base_url or is_local else self._setting("ENDPOINT")
        self._url = base_url or standard or (LOCAL_GRPC if self._uses_grpc else LOCAL_HTTP)
        self.address = without_credentials(self._url)
        is_whole = standard and signal.upper() in self._variable("ENDPOINT")
        if not self._uses_grpc and not is_whole:
            parts = urlsplit(self._url)
            path = f"{parts.path.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}"
            self._url = parts._replace(path=path).geturl()

        service = _SERVICES[signal]
        package = f"opentelemetry.proto.collector.{service.lower()}.v1"
        messages = importlib.import_module(f"{package}.{service.lower()}_service_pb2")
        self._request_class = getattr(messages, f"Export{service}ServiceRequest")
        self._grpc_method = f"/{package}.{service}Service/Export"
        self._library: Any = importlib.import_module("grpc" if self._uses_grpc else "requests")
        self._connections: dict[int, Any] = {}

    def encode(self, request: Fields) -> bytes:
        """Encoded requests can be joined into one."""
        return self._request_class(**request).SerializeToString()  # type: ignore[no-any-return]

    def send(self, body: bytes) -> bool:
        """Whether it arrived. A collector that is busy or away is tried again, until the timeout."""
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE_SECONDS
        while True:
            try:
                return (self._call if self._uses_grpc else self._post)(body, deadline - time.monotonic())
            except _BusyError:
                if time.monotonic() + 2 * pause > deadline:
                    return False
            except OSError as error:
                warn_once(f"cannot connect to {self.address}: {error}")  # A certificate is missing.
                return False
            time.sleep(pause)
            pause *= 2

    def _post(self, body: bytes, timeout: float) -> bool:
        headers = {"content-type": "application/x-protobuf", "user-agent": f"otel-claude-agent/{__version__}"}
        if compress := _COMPRESSORS.get(self._compression):
            body, headers["content-encoding"] = compress(body), self._compression
        authority, key, certificate = self._certificates
        try:
            response = self._connection(self._library.Session).post(
                self._url,
                body,
                headers=headers | self._headers,
                timeout=timeout,
                verify=authority or True,
                cert=(certificate, key) if certificate and key else certificate,
            )
        except self._library.RequestException as error:
            raise _BusyError from error
        if response.status_code in _BUSY_STATUSES:
            raise _BusyError
        return bool(response.status_code < 300)

    def _call(self, body: bytes, timeout: float) -> bool:
        export = self._connection(self._open_channel).unary_unary(self._grpc_method)
        try:
            export(body, timeout, tuple(self._headers.items()))
        except self._library.RpcError as error:
            if error.code().name in _BUSY_CODES:
                raise _BusyError from error
            return False
        return True

    def _open_channel(self) -> Any:
        grpc = self._library
        scheme, _, target = self.address.rpartition("://")
        target = target.partition("/")[0]
        compression = getattr(grpc.Compression, self._compression.capitalize(), None)
        is_insecure = (self._setting("INSECURE") or "").lower() == "true"
        if scheme == "http" or (is_insecure and scheme != "https"):
            return grpc.insecure_channel(target, compression=compression)
        files = (Path(path).read_bytes() if path else None for path in self._certificates)
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(*files), compression=compression)

    def _connection(self, connect: Any) -> Any:
        # A forked worker must not share its parent's.
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = connect()
        return self._connections[os.getpid()]

    def _variable(self, setting: str) -> str:
        own = f"OTEL_EXPORTER_OTLP_{self._signal.upper()}_{setting}"
        return own if os.environ.get(own) else f"OTEL_EXPORTER_OTLP_{setting}"

    def _setting(self, setting: str) -> str | None:
        return os.environ.get(self._variable(setting), "").strip() or None
