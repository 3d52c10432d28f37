"""What the readers of all formats share: their limits, and how a value from a file becomes an attribute."""

import json
import math
from collections.abc import Callable, Container, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import CONTENT, MESSAGES

MAX_DOCUMENT_BYTES = 1024 * 2**20
MAX_NESTING = 64
"""Levels of a structured attribute. What lies deeper is shown as `CUT`."""
CUT = "…"
DAMAGE = (msgspec.DecodeError, ValueError, RecursionError)
"""What decoding raises for bytes that are not in the format."""
STRUCTURED = (CONTENT - MESSAGES) | {names.FINISH_REASONS, names.ITERATIONS, names.CALLERS, names.FRAMEWORKS}
"""Attributes that a file may hold as JSON text, which is parsed as it is read."""

T = TypeVar("T")
Id = Annotated[str, Meta(min_length=1, max_length=64)]


class TooLargeError(Exception):
    """A file holds more in one piece than is read into memory."""


def decode_leniently(decode: Callable[[bytes | bytearray], T], document: bytes | bytearray) -> T:
    try:
        return decode(document)
    except msgspec.DecodeError:
        if b"\\ud" not in document:
            raise
        # The encoders of Python and JavaScript let half of a surrogate pair through.
        return decode(json.dumps(json.loads(document), ensure_ascii=False).encode(errors="replace"))


def plain_attributes(values: Mapping[str, Any], left_out: Container[str]) -> dict[str, Any]:
    """From a format in which values are ordinary JSON."""
    return {
        name: parsed(value) if name in STRUCTURED and isinstance(value, str) else shallow(value)
        for name, value in values.items()
        if name not in left_out
    }


def parsed(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return shallow(msgspec.json.decode(value))
        except DAMAGE:
            pass
    return value


def parsed_messages(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Each call repeats its whole history, so messages stay text until a view looks at them."""
    return {name: parsed(attributes[name]) for name in MESSAGES.intersection(attributes)}


def shallow(value: Any, depth: int = 0) -> Any:
    if not isinstance(value, (list, dict)):
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
    if depth >= MAX_NESTING:
        return CUT
    if isinstance(value, list):
        return [shallow(item, depth + 1) for item in value]
    return {key: shallow(item, depth + 1) for key, item in value.items()}
