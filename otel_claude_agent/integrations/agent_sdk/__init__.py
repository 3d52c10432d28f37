"""Spans for `claude-agent-sdk`, rebuilt from the frames and the transcripts of its CLI."""

from collections.abc import Callable
from typing import Any

from otel_claude_agent.control.policies import redirect_url
from otel_claude_agent.control.review import origin_of_call
from otel_claude_agent.core.patching import Patches
from otel_claude_agent.integrations.agent_sdk import connection, internals, redirect


def apply(patches: Patches) -> None:
    for target, wrapper in (
        (internals.BUILD_COMMAND, _build_command),
        (internals.START, _start),
        (internals.ASK, _ask),
    ):
        patches.wrap(target.module, target.name, wrapper, without_it=target.without_it)


def _build_command(build: Callable[..., Any], transport: Any, args: Any, kwargs: Any) -> Any:
    command = build(*args, **kwargs)
    if url := redirect_url():
        command = redirect.redirected(transport, command, url)
    if origin_of_call() is None:
        return command
    return connection.with_partial_messages(transport, command) or command


def _start(start: Callable[..., Any], query: Any, args: Any, kwargs: Any) -> Any:
    # Also when nothing is traced yet: a later turn may be, and it needs the CLI's totals up to then.
    connection.attach(query, from_start=True)
    return start(*args, **kwargs)


def _ask(ask: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
    if (query := internals.CLIENT_QUERY.of(client)) is not None:
        connection.attach(query, from_start=False)
    return ask(*args, **kwargs)
