"""A request as it went over the wire."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.core.fields import fields_of, text_of

MAX_BODY_BYTES = 16 * 2**20


@dataclass(slots=True)
class SentRequest:
    body: bytes
    """The JSON exactly as sent."""
    params: Mapping[str, Any]
    """The SDK's dict for the same request. Only a hint, since the app may have edited it, and never kept."""
    model: str
    scope: Hashable
    """Requests with the same scope share a cache."""
    betas: str | None
    started_ns: int
    answered_ns: int
    """When the response began."""
    response_id: str | None = None
    """The id of the message that answered it, by which the next turn of a thread refers to it."""


def previous_turn_of(request: Mapping[str, Any]) -> str | None:
    """The response that a request on a server-held thread continues from."""
    return text_of(fields_of(request.get("thread")).get("previous_message_id"))
