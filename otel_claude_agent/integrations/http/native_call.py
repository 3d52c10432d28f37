"""The call of LiteLLM's Rust extension that this task is in."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from otel_claude_agent.integrations.routed import RoutedExchange


class NativeCall:
    """One call into the extension, which may make several requests."""

    exchange: RoutedExchange | None = None
    """The request that is waiting for its answer."""
    is_running = True
    """A task that was started meanwhile keeps a copy of the context, and is no part of the call."""


current_call: ContextVar[NativeCall | None] = ContextVar("otel_claude_litellm_call", default=None)


def waiting_call() -> NativeCall | None:
    """The current call, if a request of its is being traced."""
    call = current_call.get()
    return call if call and call.exchange else None
