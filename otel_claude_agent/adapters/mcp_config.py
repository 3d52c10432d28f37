"""MCP servers in the usual `mcpServers` form, from a file or a mapping."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from otel_claude_agent.core.errors import InputError

McpConfig = Mapping[str, Any] | str | os.PathLike[str]

MAX_FILE_BYTES = 16 * 2**20
_TRANSPORTS = {
    "stdio": "stdio",
    "sse": "sse",
    "http": "http",
    "streamable-http": "http",
    "streamableHttp": "http",
}
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}")


class ServerConfig(NamedTuple):
    """One MCP server, and how to start or reach it."""

    name: str
    transport: str
    target: str
    """The command or the URL."""
    args: list[str]
    env: dict[str, str]
    headers: dict[str, str]
    cwd: str | None


def read_mcp_config(config: McpConfig) -> list[ServerConfig]:
    if isinstance(config, Mapping):
        return _servers(config.get("mcpServers", config))
    try:
        with Path(config).expanduser().open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"it is larger than {MAX_FILE_BYTES >> 20} MB")
        document = json.loads(content)
        return _servers(document.get("mcpServers") if isinstance(document, dict) else None)
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"cannot use the MCP config {os.fspath(config)}: {cause}") from error


def _servers(entries: Any) -> list[ServerConfig]:
    if not isinstance(entries, Mapping):
        raise InputError('"mcpServers" must be an object that names each server')
    servers = []
    for name, entry in entries.items():
        try:
            if not isinstance(entry, Mapping):
                raise InputError("it must be an object")
            if entry.get("disabled") is not True:
                servers.append(_server(name, entry))
        except InputError as error:
            raise InputError(f"MCP server {name!r}: {error}") from None
    return servers


def _server(name: str, entry: Mapping[str, Any]) -> ServerConfig:
    kind = entry.get("type") or ("http" if "url" in entry else "stdio")
    transport = _TRANSPORTS.get(str(kind))
    if transport is None:
        raise InputError(f'"type" must be stdio, http or sse, not {kind!r}')
    key = "command" if transport == "stdio" else "url"
    if not entry.get(key):
        raise InputError(f'it has no "{key}"')
    target = _text(entry[key], key)
    if key == "url" and not target.startswith(("http://", "https://")):
        raise InputError('"url" must start with http:// or https://')
    args = entry.get("args") or []
    if not isinstance(args, (list, tuple)):
        raise InputError('"args" must be a list')
    cwd = _text(entry["cwd"], "cwd") if entry.get("cwd") else None
    arguments = [_text(argument, "args") for argument in args]
    return ServerConfig(
        name, transport, target, arguments, _table(entry, "env"), _table(entry, "headers"), cwd
    )


def _table(entry: Mapping[str, Any], key: str) -> dict[str, str]:
    table = entry.get(key) or {}
    if not isinstance(table, Mapping):
        raise InputError(f'"{key}" must be an object')
    return {name: _text(value, key) for name, value in table.items()}


def _text(value: Any, key: str) -> str:
    if isinstance(value, (int, float)):
        return json.dumps(value)
    if not isinstance(value, (str, os.PathLike)):
        raise InputError(f'"{key}" must hold text, not {type(value).__name__}')
    return _VARIABLE.sub(_expand, os.fspath(value))


def _expand(reference: re.Match[str]) -> str:
    name, fallback = reference.groups()
    if fallback is not None:
        return os.environ.get(name) or fallback
    if name not in os.environ:
        raise InputError(f"the variable {name} is not set")
    return os.environ[name]
