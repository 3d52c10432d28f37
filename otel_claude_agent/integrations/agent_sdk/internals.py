"""Every private part of the SDK that this rests on, and what its options say about a session."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.patching import lookup
from otel_claude_agent.core.records import ANTHROPIC, BEDROCK, FOUNDRY, VERTEX, Endpoint

_CLIENT = "claude_agent_sdk.client"
_QUERY = "claude_agent_sdk._internal.query"
_TRANSPORT = "claude_agent_sdk._internal.transport.subprocess_cli"
_NOTHING_TRACED = "agents are not traced"
_NO_LATE_CLIENTS = "a client that connected before tracing began is not traced"
_NO_PARTIAL_MESSAGES = "the times of model calls are estimated"


class Method(NamedTuple):
    """Wrapped on its class."""

    module: str
    name: str
    without_it: str


class Attribute(NamedTuple):
    """Read or replaced on one object, so that a session outlives `uninstrument` unharmed."""

    name: str
    without_it: str

    def of(self, owner: Any) -> Any:
        try:
            return getattr(owner, self.name)
        except AttributeError:
            missing = f"{type(owner).__name__}.{self.name}"
            warn_once(f"this version of claude_agent_sdk has no {missing}, so {self.without_it}")
            return None

    def replace(self, owner: Any, wrap: Callable[[Any], Any]) -> Callable[[], object]:
        """Put `wrap(original)` in its place, if it exists. Returns what undoes that."""
        if (original := self.of(owner)) is None:
            return lambda: None
        own = vars(owner)
        was_own = self.name in own
        own[self.name] = wrap(original)
        return lambda: own.update({self.name: original}) if was_own else own.pop(self.name, None)


CLI_TRANSPORT = (_TRANSPORT, "SubprocessCLITransport")

BUILD_COMMAND = Method(_TRANSPORT, "SubprocessCLITransport._build_command", _NO_PARTIAL_MESSAGES)
START = Method(_QUERY, "Query.start", "query() is not traced")
ASK = Method(_CLIENT, "ClaudeSDKClient.query", _NO_LATE_CLIENTS)

CLIENT_QUERY = Attribute("_query", _NO_LATE_CLIENTS)
QUERY_TRANSPORT = Attribute("transport", _NOTHING_TRACED)
QUERY_QUEUE = Attribute("_message_send", _NOTHING_TRACED)
QUERY_CONTROL = Attribute("_handle_control_request", "spans inside a tool do not nest under it")
QUERY_CLOSE = Attribute("close", "a turn that is left early ends only at exit")
TRANSPORT_OPTIONS = Attribute("_options", "the CLI is taken to have this process's environment")
TRANSPORT_READ = Attribute("read_messages", _NO_PARTIAL_MESSAGES)
TRANSPORT_WRITE = Attribute("write", _NOTHING_TRACED)


_CLOUDS = {"BEDROCK": BEDROCK, "VERTEX": VERTEX, "FOUNDRY": FOUNDRY}
_CREDENTIALS = (
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_API_KEY",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_SECRET_ACCESS_KEY",
)
_RESUMING_FLAGS = frozenset(("resume", "continue", "from-pr"))


class Launch(NamedTuple):
    """The defaults are for a custom transport, whose CLI may be anywhere."""

    endpoint: Endpoint = Endpoint()
    is_local: bool = False
    projects: Path | None = None
    """The folder that its transcripts are saved under."""
    is_fresh: bool = False
    """Whether its running totals are known to start at zero."""
    system_prompt: str | None = None
    credential: str = ""
    """Its key or token, where the environment has one."""


def read_launch(transport: Any) -> Launch:
    if not isinstance(transport, lookup(*CLI_TRANSPORT) or ()):
        return Launch()
    options = _options_of(transport)
    environment = environment_of(transport)
    flags = {flag.partition("=")[0] for flag in fields_of(options.get("extra_args"))}
    saves = "no-session-persistence" not in flags and not is_on(
        environment, "CLAUDE_CODE_SKIP_PROMPT_HISTORY"
    )
    home = environment.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~")
    config = environment.get("CLAUDE_CONFIG_DIR") or Path(home, ".claude")
    return Launch(
        _endpoint(environment),
        is_local=True,
        projects=Path(options.get("cwd") or "", config, "projects").absolute() if saves else None,
        is_fresh=not (
            options.get("resume") or options.get("continue_conversation") or flags & _RESUMING_FLAGS
        ),
        system_prompt=text_of(options.get("system_prompt")),
        credential=next(filter(None, map(environment.get, _CREDENTIALS)), ""),
    )


def environment_of(transport: Any) -> Mapping[str, str]:
    return {**os.environ, **fields_of(_options_of(transport).get("env"))}


def is_on(environment: Mapping[str, str], variable: str) -> bool:
    return str(environment.get(variable)).strip().lower() in ("1", "true", "yes", "on")


def _options_of(transport: Any) -> Mapping[str, Any]:
    return fields_of(TRANSPORT_OPTIONS.of(transport))


def _endpoint(environment: Mapping[str, str]) -> Endpoint:
    cloud = next((cloud for cloud in _CLOUDS if is_on(environment, f"CLAUDE_CODE_USE_{cloud}")), None)
    if cloud is None:
        provider, url = ANTHROPIC, environment.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    else:
        provider, url = _CLOUDS[cloud], environment.get(f"ANTHROPIC_{cloud}_BASE_URL", "")
    if not url and cloud == "VERTEX" and (region := environment.get("CLOUD_ML_REGION")):
        # The host tells a regional price from the global one.
        url = f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com"
    try:
        parts = urlsplit(url)
        return Endpoint(provider, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme))
    except ValueError:
        return Endpoint(provider)
