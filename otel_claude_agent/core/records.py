"""Plain records of what happened. Integrations make them; spans and listeners are fed from them.

Messages, blocks and tools are in the Messages API's own form, as dicts or as the SDK's models. They are the
program's own objects, unmasked: read them, and copy what you keep.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.usage import Usage

ANTHROPIC, BEDROCK, VERTEX, FOUNDRY = "anthropic", "aws.bedrock", "gcp.vertex_ai", "azure.ai.inference"
"""The providers, as the GenAI conventions name them."""


class Endpoint(NamedTuple):
    provider: str = ANTHROPIC
    address: str | None = None
    port: int | None = None


_FIRST_PARTY = Endpoint()


@dataclass(slots=True)
class ModelRequest:
    model: str | None
    params: Mapping[str, Any]
    """As much of the request's body as is known: `messages`, `system`, `tools`, `max_tokens` and so on."""
    endpoint: Endpoint = _FIRST_PARTY
    stream: bool = False
    source: str | None = None
    """Where the usage came from when the call itself was not seen: batch, managed_agent or reconciled."""


@dataclass(slots=True)
class SentRequest:
    """A request as it went over the wire."""

    body: bytes
    """The JSON as sent, in the Messages API's form."""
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
    credential: str = field(default="", repr=False)
    """The key or token that it was sent with, from which processes derive one key for fingerprints."""


@dataclass(frozen=True, slots=True)
class Verdict:
    outcome: str
    """`hit`, `write`, `miss` or `uncached`."""
    cause: str | None = None
    """A key of `FIXES`, only when something is wrong."""
    location: str | None = None
    """The first block or parameter that differs, such as `messages[4].content[1]`. Never prompt text."""
    offset: int | None = None
    """The index of the first character that differs, in `before` and `after`."""
    lost_usd: float | None = None
    prompt: str | None = field(default=None, repr=False)
    """The fingerprints of the prompt, encoded for the span. They hold no text."""
    before: str | None = field(default=None, repr=False)
    """The whole earlier text of the block that differs, secrets and all."""
    after: str | None = field(default=None, repr=False)


@dataclass(slots=True)
class ModelResponse:
    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: Usage | None = None
    content: Sequence[Any] = ()
    request_id: str | None = None
    first_chunk_ns: int | None = None
    """When the first output of a stream arrived."""
    retries: int = 0
    diagnostics: Any = None
    """The API's own account of a cache miss, when the request asked for it."""
    cost_usd: float | None = None
    """Filled in when the call ends, like `cache`. None when the model has no known price."""
    cache: Verdict | None = None


@dataclass(slots=True)
class ToolRequest:
    name: str
    call_id: str | None = None
    arguments: Any = None
    description: str | None = None
    type: str = "function"
    inferred: bool = False


@dataclass(slots=True)
class ToolResult:
    request: ToolRequest
    content: Any = None
    failure: Failure | None = None


@dataclass(slots=True)
class Failure:
    type: str
    """Low in cardinality and free of content: it goes on every span and metric."""
    message: str | None = None
    status_code: int | None = None
    exception: BaseException | None = None

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        """Named by the API's error type if there is one, else by the exception's class."""
        kind = type(error)
        if kind.__name__ in ("CancelledError", "Cancelled"):
            return cls("cancelled", exception=error)
        name = (
            kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
        )
        status_code = None
        if name.startswith("anthropic."):
            reported = fields_of(fields_of(getattr(error, "body", None)).get("error"))
            name = text_of(reported.get("type")) or name
            # An error event in a stream comes with the status 200.
            status_code = code if (code := getattr(error, "status_code", 0)) >= 400 else None
        try:
            message = str(error)
        except Exception:
            message = None
        return cls(name, message, status_code, error)


def previous_turn_of(request: Mapping[str, Any]) -> str | None:
    """The response that a request on a server-held thread continues from."""
    return text_of(fields_of(request.get("thread")).get("previous_message_id"))
