"""What the options, the environment and the settings files say about a CLI."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.patching import lookup
from otel_claude_agent.core.records import ANTHROPIC, BEDROCK, FOUNDRY, VERTEX, Endpoint
from otel_claude_agent.integrations.agent_sdk import internals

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
_MAX_SETTINGS_BYTES = 2**20


class Launch(NamedTuple):
    """How one CLI was started. The defaults are for a custom transport, whose CLI may be anywhere."""

    endpoint: Endpoint = Endpoint()
    is_local: bool = False
    projects: Path | None = None
    """The folder that its transcripts are saved under."""
    is_fresh: bool = False
    """Whether its running totals are known to start at zero."""
    system_prompt: str | None = None
    credential: str = ""
    """Its key or token, where a variable has one."""
    model: str | None = None
    """The one that the program asked for."""


def read_launch(transport: Any) -> Launch:
    is_local = isinstance(transport, lookup(*internals.CLI_TRANSPORT) or ())
    return launch_with(internals.options_of(transport)) if is_local else Launch()


def launch_with(options: Mapping[str, Any]) -> Launch:
    """`options` are the fields of a `ClaudeAgentOptions`."""
    environment, folder = internals.environment_with(options), Path(options.get("cwd") or "")
    home = environment.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~")
    config = folder / (environment.get("CLAUDE_CONFIG_DIR") or Path(home, ".claude"))
    for settings in _settings_in_effect(options, folder, config):
        environment |= {name: str(value) for name, value in fields_of(settings.get("env")).items()}
    flags = {flag.partition("=")[0] for flag in fields_of(options.get("extra_args"))}
    is_unsaved = "no-session-persistence" in flags or is_on(environment, "CLAUDE_CODE_SKIP_PROMPT_HISTORY")
    is_resumed = options.get("resume") or options.get("continue_conversation") or flags & _RESUMING_FLAGS
    return Launch(
        _endpoint(environment),
        is_local=True,
        projects=None if is_unsaved else (config / "projects").absolute(),
        is_fresh=not is_resumed,
        system_prompt=text_of(options.get("system_prompt")),
        credential=next(filter(None, map(environment.get, _CREDENTIALS)), ""),
        model=text_of(options.get("model")),
    )


def is_on(environment: Mapping[str, str], variable: str) -> bool:
    return str(environment.get(variable)).strip().lower() in ("1", "true", "yes", "on")


def _settings_in_effect(options: Mapping[str, Any], folder: Path, config: Path) -> list[Mapping[str, Any]]:
    """Each overrules those before it, and all of them the environment."""
    files = {
        "user": config / "settings.json",
        "project": folder / ".claude" / "settings.json",
        "local": folder / ".claude" / "settings.local.json",
    }
    if (sources := options.get("setting_sources")) is None:
        sources = [*files] if options.get("skills") is None else ["user", "project"]
    chosen: list[Path | str] = [path for source, path in files.items() if source in list_of(sources)]
    if given := options.get("settings") or fields_of(options.get("extra_args")).get("settings"):
        chosen.append(str(given) if str(given).lstrip().startswith("{") else folder / given)
    return list(map(_read_settings, chosen))


def _read_settings(source: Path | str) -> Mapping[str, Any]:
    try:
        if isinstance(source, str):
            return fields_of(json.loads(source))
        # Not a pipe: what is read from that is lost to the CLI.
        is_readable = source.is_file() and source.stat().st_size <= _MAX_SETTINGS_BYTES
        return fields_of(json.loads(source.read_bytes())) if is_readable else {}
    except (OSError, ValueError, RecursionError):
        return {}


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
