"""Wrappers for a general client's method that sends one request. This module loads none of the tracing."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import Arguments, Keywords, Wrapper

sdk_exchange: ContextVar[Any] = ContextVar("otel_claude_sdk_exchange", default=None)
"""The call that the `anthropic` SDK is making just now, which is that integration's to trace."""


def around_request(
    begin: Callable[[Any, Arguments, Keywords], Any], follow: Callable[[Any, Any], object]
) -> tuple[Wrapper, Wrapper]:
    """A sync and an async wrapper.

    `begin` is given the client and the arguments, and returns an `Exchange` if they are a call to Claude.
    `follow` is given that and the result, and sees to its end.
    """
    begin = guarded(begin)

    def conclude(exchange: Any, result: Any) -> Any:
        try:
            if exchange.call.observed:
                follow(exchange, result)
        except Exception:
            record_fault()
            exchange.finish({})
        return result

    def send(wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        if (exchange := begin(client, args, kwargs)) is None:
            return wrapped(*args, **kwargs)
        with exchange:
            result = wrapped(*args, **kwargs)
        return conclude(exchange, result)

    async def send_async(wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        if (exchange := begin(client, args, kwargs)) is None:
            return await wrapped(*args, **kwargs)
        with exchange:
            result = await wrapped(*args, **kwargs)
        return conclude(exchange, result)

    return send, send_async
