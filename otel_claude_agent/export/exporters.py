"""OpenTelemetry's own exporters: finding them, pointing them at a collector, and hearing why they fail.

They read every `OTEL_EXPORTER_OTLP_*` variable themselves, and do the encoding and the retries.
"""

from __future__ import annotations

import contextlib
import logging
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.settings import standard_choice, without_credentials

if TYPE_CHECKING:
    import requests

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
                with _hearing(warn_once):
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
            with _hearing(hear):
                has_arrived = bool(exporter.export(batch).name == "SUCCESS")
        except Exception as error:
            hear(_root_cause(error))
            return False
        if not has_arrived and not complaints:
            hear("the exporter gave no reason")
        return has_arrived


def named_exporter(name: str) -> Exporter | None:
    """The span exporter that `OTEL_TRACES_EXPORTER` names, such as `console`."""
    for entry_point in entry_points(group="opentelemetry_traces_exporter"):
        if entry_point.name.lower() == name:
            return Exporter(name, lambda: entry_point.load()())  # noqa: B023
    warn_once(f"OTEL_TRACES_EXPORTER names {name!r}, which is not installed and is ignored")
    return None


def otlp_exporter(signal: Signal, base_url: str | None, *, is_local: bool = False) -> Exporter:
    """The OTLP exporter of a signal: to `base_url`, to this machine, or where the standard variables say."""
    protocols = ("http/protobuf", "http/json", "grpc")
    uses_grpc = standard_choice(_variable(signal, "PROTOCOL"), protocols) == "grpc"
    named_url = None if is_local else os.environ.get(_variable(signal, "ENDPOINT"), "").strip()
    url = base_url or named_url or (LOCAL_GRPC if uses_grpc else LOCAL_HTTP)
    address = without_credentials(url)
    exporter_class = load_entry_point(
        f"opentelemetry_{signal}_exporter", "otlp_proto_grpc" if uses_grpc else "otlp_proto_http"
    )
    _adopt_exporter_modules()
    if uses_grpc:
        # A channel does not survive a fork, so a server that forks its workers must not open one first.
        return Exporter(address, lambda: exporter_class(endpoint=address), builds_late=True)
    # Left alone, the exporter works out the path from the variables.
    endpoint = None if named_url and not base_url else _with_signal_path(url, signal)
    return Exporter(address, lambda: exporter_class(endpoint=endpoint, session=_http_session(signal)))


def load_entry_point(group: str, name: str) -> Any:
    """OpenTelemetry's modules move between releases, while the names of its entry points stay."""
    return entry_points(group=group)[name].load()


def _variable(signal: Signal, setting: str) -> str:
    """The signal's own variable if it is set, or else the one for all signals."""
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}"
    return own if os.environ.get(own) else f"OTEL_EXPORTER_OTLP_{setting}"


def _with_signal_path(base_url: str, signal: Signal) -> str:
    parts = urlsplit(base_url)
    base_path = parts.path.rstrip("/").removesuffix("/v1/traces")
    return parts._replace(path=f"{base_path}/v1/{signal}").geturl()


def _http_session(signal: Signal) -> requests.Session | None:
    """A session on which a redirect fails. None if the user has a credential provider, which brings its own.

    Older exporters follow a redirect with the vendor's key, and newer ones take it for a delivery.
    """
    import requests

    prefix = "OTEL_PYTHON_EXPORTER_OTLP_HTTP"
    if any(os.environ.get(f"{prefix}{scope}_CREDENTIAL_PROVIDER") for scope in ("", f"_{signal.upper()}")):
        return None

    def refuse_redirect(response: requests.Response, **options: object) -> None:
        if response.is_redirect:
            response.close()
            raise requests.TooManyRedirects(f"it answered {response.status_code}, and we follow no redirect")

    session = requests.Session()
    session.hooks["response"].append(refuse_redirect)
    return session


# An exporter tells why it failed only by logging. What it logs while it works for us is ours to report, once.
# What it logs for the program's own providers goes its usual way.

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("exporter_log_listener", default=None)


@contextlib.contextmanager
def _hearing(listener: Callable[[str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _divert_to_listener(record: logging.LogRecord) -> bool:
    listener = _listener.get()
    if listener is None:
        return True
    if record.levelno >= logging.WARNING:
        errors = [each for each in record.args or () if isinstance(each, BaseException)]
        listener(_root_cause(errors[0]) if errors else record.getMessage())
    return False


def _root_cause(error: BaseException) -> str:
    """Such as "Connection refused". The errors around it are long, and may quote the URL with its secrets."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _adopt_exporter_modules() -> None:
    """Keep the exporters that have been imported from disturbing the program that they run in."""
    for name, module in list(sys.modules.items()):
        if not name.startswith("opentelemetry.exporter.otlp."):
            continue
        filters = logging.getLogger(name).filters
        if _divert_to_listener not in filters:
            filters.insert(0, _divert_to_listener)  # Ahead of the exporter's own, which drops repeats.
        # They draw a pause from `random` for each batch, which would upset a program that has seeded it.
        if vars(module).get("random") is random:
            vars(module)["random"] = random.SystemRandom()
