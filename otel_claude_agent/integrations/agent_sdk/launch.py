"""What the options and the environment of a CLI say about its session."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.patching import lookup
from otel_claude_agent.core.records import ANTHROPIC, BEDROCK, FOUNDRY, VERTEX, Endpoint
from otel_claude_agent.integrations.agent_sdk import internals

_CLOUDS = {"BEDROCK": BEDROCK, "VERTEX": VERTEX, "FOUNDRY": FOUNDRY}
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


def read_launch(transport: Any) -> Launch:
    if not isinstance(transport, lookup(*internals.CLI_TRANSPORT) or ()):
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
    )


def environment_of(transport: Any) -> Mapping[str, str]:
    return {**os.environ, **fields_of(_options_of(transport).get("env"))}


def is_on(environment: Mapping[str, str], variable: str) -> bool:
    return str(environment.get(variable)).strip().lower() in ("1", "true", "yes", "on")


def _options_of(transport: Any) -> Mapping[str, Any]:
    return fields_of(internals.TRANSPORT_OPTIONS.of(transport))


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
