"""Messages that are read from HTTP bodies, where the SDK gives the program none or only the last."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of


def read_body(response: Any) -> Mapping[str, Any]:
    """The JSON of a response that has been read. Nothing is read from the network."""
    with contextlib.suppress(AttributeError, ValueError, RuntimeError):
        return fields_of(json.loads(response.content))
    return {}


def with_earlier_hops(message: Mapping[str, Any], hops: tuple[Any, ...]) -> Mapping[str, Any]:
    """Add the other requests that a middleware made for this call, such as one that a model refused."""
    earlier = [each for body in map(read_body, hops) if body.get("usage") for each in _iterations(body)]
    own = _iterations(message)
    already_listed = len(own) > len(earlier) and all(
        listed.get(count) == hop.get(count)
        for listed, hop in zip(own, earlier, strict=False)
        for count in ("input_tokens", "output_tokens")
    )
    if already_listed:
        return message
    return {**message, "usage": {**fields_of(message.get("usage")), "iterations": earlier + own}}


def _iterations(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    usage = fields_of(message.get("usage"))
    entries = map(fields_of, list_of(usage.get("iterations")) or [usage])
    return [{**entry, "model": entry.get("model") or message.get("model")} for entry in entries]
