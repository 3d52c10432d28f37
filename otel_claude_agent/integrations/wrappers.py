"""Wrappers for a general client's method that sends one request. This module loads none of the tracing."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import Arguments, Keywords, Wrapper

if TYPE_CHECKING:
    from otel_claude_agent.integrations.exchange import Exchange

E = TypeVar("E", bound="Exchange")

sdk_exchange: ContextVar[Exchange | None] = ContextVar("otel_claude_sdk_exchange", default=None)
"""The call that the `anthropic` SDK is making just now, which is that integration's to trace."""


def around_request(
    begin: Callable[[Any, Arguments, Keywords], E | None], follow: Callable[[E, Any], object]
) -> tuple[Wrapper, Wrapper]:
    """A sync and an async wrapper.

    `begin` is given the client and the arguments, and returns an `Exchange` if they are a call to Claude.
    `follow` is given that and the result, and sees to its end.
    """
    begin = guarded(begin)

    def conclude(exchange: E, result: Any) -> Any:
        try:
            if exchange.call.observed:
                follow(exchange, result)
        except Exception:
            record_fault()
            exchange.finish({})
        return result

    def send(wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        exchange = begin(client, args, kwargs)
        if exchange is None:
            return wrapped(*args, **kwargs)
        with exchange:
            if exchange.review is None:
                result = wrapped(*args, **kwargs)
            else:
                from otel_claude_agent.integrations import before_send

                result = before_send.send(exchange, wrapped, args, kwargs)
        return conclude(exchange, result)

    async def send_async(wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        exchange = begin(client, args, kwargs)
        if exchange is None:
            return await wrapped(*args, **kwargs)
        with exchange:
            if exchange.review is None:
                result = await wrapped(*args, **kwargs)
            else:
                from otel_claude_agent.integrations import before_send

                result = await before_send.send_async(exchange, wrapped, args, kwargs)
        return conclude(exchange, result)

    return send, send_async
