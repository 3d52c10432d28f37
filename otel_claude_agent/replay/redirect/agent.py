"""The Claude CLI under `claude-agent-sdk`. Its `--settings` beat the environment and the settings files."""

import json
from pathlib import Path
from typing import Any

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.integrations.agent_sdk.internals import (
    BUILD_COMMAND,
    TRANSPORT_OPTIONS,
    environment_of,
)
from otel_claude_agent.replay.redirect import DUMMY_KEY, NOT_REDIRECTED, environment_for

_FLAG = "--settings"
_CLOUDS = {
    "BEDROCK": "BEDROCK",
    "BEDROCK_MANTLE": "MANTLE",
    "VERTEX": "VERTEX",
    "FOUNDRY": "FOUNDRY",
    "AWS": "ANTHROPIC_AWS",
}
"""How each is called in the variable for its URL, and in the one that skips its credentials."""


def patch_agent(patches: Patches, url: str) -> None:
    def build_command(wrapped: Any, transport: Any, args: Arguments, kwargs: Keywords) -> list[str]:
        folder = Path(fields_of(TRANSPORT_OPTIONS.of(transport)).get("cwd") or "")
        command, settings = _without_settings(wrapped(*args, **kwargs), folder)
        own = dict(fields_of(settings.get("env")))
        variables = environment_for(url, {**environment_of(transport), **own})
        variables |= {"ANTHROPIC_API_KEY": DUMMY_KEY, "ANTHROPIC_FOUNDRY_RESOURCE": ""}
        for in_url, in_switch in _CLOUDS.items():
            variables |= {f"ANTHROPIC_{in_url}_BASE_URL": url, f"CLAUDE_CODE_SKIP_{in_switch}_AUTH": "1"}
        return [*command, _FLAG, json.dumps({**settings, "env": own | variables})]

    patches.wrap(BUILD_COMMAND.module, BUILD_COMMAND.name, build_command, without_it=NOT_REDIRECTED)


def _without_settings(command: list[str], folder: Path) -> tuple[list[str], dict[str, Any]]:
    """The CLI reads only the last `--settings`, so the program's own have to go into ours."""
    rest, given = [], "{}"
    arguments = iter(command)
    for argument in arguments:
        if argument == _FLAG:
            given = next(arguments, "{}")
        elif argument.startswith(f"{_FLAG}="):
            given = argument.partition("=")[2]
        else:
            rest.append(argument)
    try:
        text = given if given.lstrip().startswith("{") else (folder / given).read_text(encoding="utf-8-sig")
        return rest, dict(json.loads(text))
    except (OSError, ValueError, TypeError) as error:
        # Started as it is, the agent could call the real API.
        raise InputError(f"a replay cannot read the agent's settings: {type(error).__name__}") from error
