"""Plain records of what happened. Integrations make them; spans and listeners are fed from them.

Messages, blocks and tools are in the Messages API's own form, as dicts or as the SDK's models. They are the
program's own objects, unmasked: read them, and copy what you keep.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_claude_agent.billing.usage import Usage, read_usage
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.genai import names

if TYPE_CHECKING:
    from otel_claude_agent.billing.cache.verdict import Verdict


class Endpoint(NamedTuple):
    provider: str = names.ANTHROPIC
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


def read_message(message: Mapping[str, Any]) -> ModelResponse:
    """Read the fields of the API's message. One that is absent or damaged counts as not reported."""
    get = message.get
    return ModelResponse(
        label if type(label := get("id")) is str else None,
        label if type(label := get("model")) is str else None,
        label if type(label := get("stop_reason")) is str else None,
        read_usage(usage) if (usage := get("usage")) else None,
        blocks if type(blocks := get("content")) is list else (),
        diagnostics=get("diagnostics"),
    )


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
