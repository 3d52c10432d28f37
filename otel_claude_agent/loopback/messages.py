"""A request that reached a loopback server, and the error that it may be answered with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Rejection:
    """An HTTP error. By default it asks the client to retry at once, if it retries at all."""

    status: int = 400
    type: str = "invalid_request_error"
    message: str = "The scripted API rejected this request."
    headers: Mapping[str, str] = field(default_factory=lambda: {"retry-after-ms": "1"})
    error_code: str | None = None
    """The API's finer name for the cause, such as `enforced_spend_limit_reached`."""


@dataclass
class Request:
    """A request that reached the API."""

    path: str
    headers: dict[str, str]
    """With names in lower case."""
    body: Json
    """In the format in which it was sent."""
    message: Json | None = None
    """The answer, whose `usage` is what was billed. None for a rejection."""
    prompt: Json = field(default_factory=dict)
    """The body in the Messages API's form, with its `model`, whatever the format."""
    content: bytes = field(default=b"", repr=False)
    """The body's bytes."""
