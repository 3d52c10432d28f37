"""OpenTelemetry's own exporters: finding them, and pointing them at a collector.

They read every `OTEL_EXPORTER_OTLP_*` variable themselves, and do the encoding and the retries.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, NoReturn
from urllib.parse import urlsplit

from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.root_cause import root_cause
from otel_claude_agent.core.settings import standard_choice, without_credentials
from otel_claude_agent.export.complaints import adopt_exporter_modules, hearing

Signal = Literal["traces", "metrics", "logs"]

LOCAL_HTTP, LOCAL_GRPC = "http://localhost:4318", "http://localhost:4317"


class Exporter:
    """One of OpenTelemetry's exporters, with the address to name in a warning and the reason for it."""

    def __init__(self, address: str, build: Callable[[], Any], *, builds_late: bool = False) -> None:
        self.address = address
        self.reason: str | None = None
        """The first complaint about the last batch that had one."""
        self._build = build
        self._builds_late = builds_late
        self.start_afresh()

    def start_afresh(self) -> None:
        """A forked child must not share its parent's connection."""
        self._built: Any = None
        if not self._builds_late:
            self.built()

    def built(self) -> Any:
        """The exporter itself, or None if it refuses its settings."""
        if self._built is None:
            try:
                with hearing(warn_once):
                    self._built = self._build()
            except Exception as error:
                self.reason = str(error)
        return self._built

    def export(self, batch: object) -> bool:
        """Send a batch, and wait through the exporter's retries. True if it arrived."""
        exporter = self.built()
        if exporter is None:
            return False
        complaints: list[str] = []

        def hear(complaint: str) -> None:
            # The first one has the cause. Later ones say only that the retries are used up.
            complaints.append(complaint)
            self.reason = complaints[0]

        try:
            with hearing(hear):
                has_arrived = bool(exporter.export(batch).name == "SUCCESS")
        except Exception as error:
            hear(root_cause(error))
            return False
        if not has_arrived and not complaints:
            hear("the exporter gave no reason")
        return has_arrived


def named_exporter(name: str) -> Exporter | None:
    """The span exporter that `OTEL_TRACES_EXPORTER` names, such as `console`."""
    installed = {each.name.lower(): each for each in entry_points(group="opentelemetry_traces_exporter")}
    if name not in installed:
        warn_once(f"OTEL_TRACES_EXPORTER names {name!r}, which is not installed and is ignored")
        return None
    return Exporter(name, lambda: _loaded(installed[name])())


def otlp_exporter(signal: Signal, base_url: str | None, *, is_local: bool = False) -> Exporter:
    """The OTLP exporter of a signal: to `base_url`, to this machine, or where the standard variables say."""
    protocols = ("http/protobuf", "http/json", "grpc")
    uses_grpc = standard_choice(_variable(signal, "PROTOCOL"), protocols) == "grpc"
    named_url = None if is_local else os.environ.get(_variable(signal, "ENDPOINT"), "").strip()
    url = base_url or named_url or (LOCAL_GRPC if uses_grpc else LOCAL_HTTP)
    address = without_credentials(url)
    try:
        exporter_class = load_entry_point(
            f"opentelemetry_{signal}_exporter", "otlp_proto_grpc" if uses_grpc else "otlp_proto_http"
        )
    except Exception as error:
        # The program's own packages may have replaced protobuf or the SDK with a release that does not fit.
        return Exporter(address, functools.partial(_fail_to_load, error))
    if uses_grpc:
        # A channel does not survive a fork, so a server that forks its workers must not open one first.
        return Exporter(address, lambda: exporter_class(endpoint=address), builds_late=True)
    # Left alone, the exporter works out the path from the variables.
    endpoint = None if named_url and not base_url else _with_signal_path(url, signal)
    return Exporter(address, lambda: exporter_class(endpoint=endpoint, session=_http_session(signal)))


def load_entry_point(group: str, name: str) -> Any:
    """OpenTelemetry's modules move between releases, while the names of its entry points stay."""
    return _loaded(entry_points(group=group)[name])


def _loaded(entry_point: EntryPoint) -> Any:
    loaded = entry_point.load()
    adopt_exporter_modules()
    return loaded


def _fail_to_load(error: Exception) -> NoReturn:
    raise ImportError(f"opentelemetry-exporter-otlp cannot be loaded ({type(error).__name__}: {error})")


def _variable(signal: Signal, setting: str) -> str:
    """The signal's own variable if it is set, or else the one for all signals."""
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}"
    return own if os.environ.get(own) else f"OTEL_EXPORTER_OTLP_{setting}"


def _with_signal_path(base_url: str, signal: Signal) -> str:
    parts = urlsplit(base_url)
    base_path = parts.path.rstrip("/").removesuffix("/v1/traces")
    return parts._replace(path=f"{base_path}/v1/{signal}").geturl()


def _http_session(signal: Signal) -> object:
    """The session of the user's credential provider or else ours, with its answers checked."""
    from otel_claude_agent.export.http_session import ExportSession, check_answer

    prefix = "OTEL_PYTHON_EXPORTER_OTLP_HTTP"
    # In the exporter's own order: the variable for all signals wins.
    provider = os.environ.get(f"{prefix}_CREDENTIAL_PROVIDER") or os.environ.get(
        f"{prefix}_{signal.upper()}_CREDENTIAL_PROVIDER"
    )
    session = _session_of(provider) if provider else ExportSession()
    session.hooks["response"].append(check_answer)
    return session


def _session_of(provider: str) -> Any:
    try:
        new_session = entry_points(group="opentelemetry_otlp_credential_provider")[provider]
    except KeyError:
        raise LookupError(f"the credential provider {provider!r} is not installed") from None
    return new_session.load()()
