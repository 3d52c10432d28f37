"""Tool calls that an agent has sent to an MCP server in this process.

The server runs its handlers in tasks of its own, so the call's span is handed over by the call's id.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.tracing.operations import ToolCall

calls: dict[str, ToolCall | None] = {}
"""None for a call whose turn is not traced."""
asked_by_agent: ContextVar[bool] = ContextVar("otel_claude_asked_by_agent", default=False)
"""True in a task that answers a request of an agent's."""


def call_id_in(meta: Any) -> str | None:
    """The id of the model's tool call, which the Claude CLI puts in the `_meta` of an MCP request."""
    return text_of(fields_of(meta).get("claudecode/toolUseId"))


@contextmanager
def running(call_id: str, call: ToolCall | None) -> Iterator[None]:
    """A block in which the server's handler can find the call by its id, and its span is current."""
    calls[call_id] = call
    try:
        with call.as_parent().entered() if call else nullcontext():
            yield
    finally:
        calls.pop(call_id, None)
