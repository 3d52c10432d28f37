"""Every client's way out while a policy is on: the request is reviewed, then sent, changed or refused.

This runs inside the call's span, above the client's own retries, and outside the guard. So a refusal ends the
span and reaches the program as it is.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from otel_claude_agent.control.requests import OutgoingRequest
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, CallArguments, Keywords
from otel_claude_agent.integrations.exchange import Exchange, betas_of

REJECTING_STATUSES = frozenset((400, 403, 413, 422))
"""How endpoints say that they do not take a body: Bedrock says 403 for a model that has no cache."""


def before_send(exchange: Exchange, arguments: CallArguments) -> CallArguments | None:
    """Ask the policies. Returns the client's arguments for a changed request, or None for the program's own.

    Raises `RequestRefusedError` if one of them refuses.
    """
    if exchange.review is None:
        return None
    request = exchange.call.request
    outgoing = OutgoingRequest(
        request.model,
        request.params,
        request.endpoint,
        exchange.account,
        exchange.format,
        exchange.can_change,
        exchange.call.ancestry.trace_id,
        guarded(betas_of)(request.params, exchange.request_header),
    )
    breakpoints = exchange.review.before_send(outgoing)
    return guarded(exchange.change)(breakpoints, arguments) if breakpoints else None


def send(exchange: Exchange, client_send: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
    """Make the call as the policies decide. If a changed request is rejected, the program's own follows."""
    changed = before_send(exchange, (args, kwargs))
    if changed is not None:
        try:
            result = client_send(*changed[0], **changed[1])
        except Exception as error:
            if not _fall_back(exchange, error):
                raise
        else:
            if not _fall_back(exchange, result):
                return result
            result.close()
    return client_send(*args, **kwargs)


async def send_async(
    exchange: Exchange, client_send: Callable[..., Awaitable[Any]], args: Arguments, kwargs: Keywords
) -> Any:
    changed = before_send(exchange, (args, kwargs))
    if changed is not None:
        try:
            result = await client_send(*changed[0], **changed[1])
        except Exception as error:
            if not _fall_back(exchange, error):
                raise
        else:
            if not _fall_back(exchange, result):
                return result
            await result.aclose()
    return await client_send(*args, **kwargs)


@guarded
def _fall_back(exchange: Exchange, outcome: object) -> bool:
    """Whether the changed request was rejected. If so, the exchange goes back to the program's own."""
    rejection = exchange.rejection_in(outcome)
    if rejection is None or rejection.status_code not in REJECTING_STATUSES:
        return False
    exchange.undo_change()
    exchange.retrying(rejection, wait_seconds=0)
    if exchange.review is not None:
        exchange.review.change_was_rejected()
    return True
