"""What a client's settings mean for its spans. Worked out once per client."""

import functools
import os
import weakref
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from opentelemetry import propagate
from opentelemetry.trace import INVALID_SPAN, Tracer

from otel_claude_agent.control.requests import Account
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, Keywords, lookup
from otel_claude_agent.core.records import ANTHROPIC, BEDROCK, FOUNDRY, VERTEX, Endpoint
from otel_claude_agent.integrations.exchange import account_of, sdk_http_clients
from otel_claude_agent.spans.writer import tracer_of

CLIENT = "anthropic._base_client"
_PROVIDERS = {"Bedrock": BEDROCK, "Vertex": VERTEX, "Foundry": FOUNDRY}
_RESOLVED_TRACE_OPTIONS = {"enabled", "content_mode", "max_content_bytes"}


@dataclass(slots=True)
class ClientProfile:
    """What one client's settings mean for the spans of its calls."""

    endpoint: Endpoint
    account: Account
    opted_out: bool
    header_writer: Any
    """None if calls get no trace headers."""
    tracer: Tracer | None
    conversation_id: str | None
    base_url: object
    client: weakref.ref[Any]


class _OptedOut(dict[str, Any]):
    """Trace options that the program turned off in code. The SDK keeps no record of who did."""


_profiles: dict[int, ClientProfile] = {}


def profile_of(client: Any) -> ClientProfile:
    profile = _profiles.get(id(client))
    if profile is None or profile.base_url is not client._base_url:
        profile = _profiles[id(client)] = _read_profile(client)
    return profile


def _read_profile(client: Any) -> ClientProfile:
    url = client._base_url
    classes = " ".join(
        kind.__name__ for kind in type(client).__mro__ if kind.__module__.startswith("anthropic")
    )
    provider = next((provider for word, provider in _PROVIDERS.items() if word in classes), ANTHROPIC)
    options = fields_of(getattr(client, "_open_telemetry", None))
    traces = options.get("traces", {})
    # People set this variable to stop double spans, not to stop ours.
    off_by_variable = os.environ.get("ANTHROPIC_OPEN_TELEMETRY", "").lower() == "false"
    own_provider = options.get("tracer_provider")
    sdk_http_clients.add(client._client)
    key = id(client)
    return ClientProfile(
        Endpoint(provider, url.host, url.port or (80 if url.scheme == "http" else 443)),
        account_of(
            str(url),
            _first_setting(client, "api_key", "auth_token", "aws_access_key", "aws_profile", "project_id"),
            _first_setting(client, "api_key", "auth_token", "aws_secret_key"),
        ),
        isinstance(traces, _OptedOut) or (traces.get("enabled") is False and not off_by_variable),
        _trace_header_writer() if options.get("propagation") else None,
        None if own_provider is None else tracer_of(own_provider),
        options.get("conversation_id"),
        url,
        weakref.ref(client, lambda _, forget=_profiles.pop: forget(key, None)),  # type: ignore[misc]
    )


def _first_setting(client: Any, *names: str) -> str:
    return next(filter(None, (text_of(getattr(client, name, None)) for name in names)), "")


@guarded
def _inject(headers: Any) -> None:
    propagate.inject(headers)


@functools.cache
@guarded
def _trace_header_writer() -> Any:
    """The SDK shows each attempt to its `call` object after signing, when a trace header is safe to add."""
    native_call = lookup(CLIENT, "APICall") or lookup(CLIENT, "ApiCall")
    if native_call is None:
        return None
    no_result = SimpleNamespace(response=None)
    members = {
        "sending": lambda call, request, options: _inject(request.headers),
        "result": lambda *args, **kwargs: no_result,
    }
    return type("HeaderWriter", (native_call,), members)(INVALID_SPAN, 0, propagation=False)


def note_opt_out(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    resolved = wrapped(*args, **kwargs)
    _mark_opt_out(resolved, *args, *kwargs.values())
    return resolved


@guarded
def _mark_opt_out(resolved: dict[str, Any], given: Any) -> None:
    if given is None or resolved["traces"]["enabled"]:
        return
    traces = fields_of(given).get("traces")
    copied_from_the_variable = type(traces) is dict and traces.keys() >= _RESOLVED_TRACE_OPTIONS
    if not copied_from_the_variable:
        resolved["traces"] = _OptedOut(resolved["traces"])
