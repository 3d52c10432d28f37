"""The call of LiteLLM's Rust extension that this task is in."""

from contextvars import ContextVar
from typing import Any


class NativeCall:
    """It may make several requests."""

    exchange: Any = None
    """The request that is waiting for its answer."""
    is_running = True
    """A task that was started meanwhile keeps a copy of the context, and is no part of the call."""


current_call: ContextVar[NativeCall | None] = ContextVar("otel_claude_litellm_call", default=None)


def waiting_call() -> NativeCall | None:
    """The current call, if a request of its is being traced."""
    call = current_call.get()
    return call if call and call.exchange else None
