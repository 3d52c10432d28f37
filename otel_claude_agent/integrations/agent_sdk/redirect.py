"""Redirects the Claude CLI as it is launched, with `--settings`, which beat its environment and its files."""

import json
from pathlib import Path
from typing import Any

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.integrations.agent_sdk import internals
from otel_claude_agent.integrations.redirecting import DUMMY_KEY, environment_for

_FLAG = "--settings"
_CLOUDS = {
    "BEDROCK": "BEDROCK",
    "BEDROCK_MANTLE": "MANTLE",
    "VERTEX": "VERTEX",
    "FOUNDRY": "FOUNDRY",
    "AWS": "ANTHROPIC_AWS",
}
"""How each is called in the variable for its URL, and in the one that skips its credentials."""


def redirected(transport: Any, command: list[str], url: str) -> list[str]:
    """The command with settings that send every call of the CLI to that URL."""
    folder = Path(internals.options_of(transport).get("cwd") or "")
    command, settings = _without_settings(command, folder)
    own = dict(fields_of(settings.get("env")))
    variables = environment_for(url, {**internals.environment_of(transport), **own})
    variables |= {"ANTHROPIC_API_KEY": DUMMY_KEY, "ANTHROPIC_FOUNDRY_RESOURCE": ""}
    for in_url, in_switch in _CLOUDS.items():
        variables |= {f"ANTHROPIC_{in_url}_BASE_URL": url, f"CLAUDE_CODE_SKIP_{in_switch}_AUTH": "1"}
    return [*command, _FLAG, json.dumps({**settings, "env": own | variables})]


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
