"""One way to read API data, whether it arrives as JSON or as one of the SDK's pydantic models."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

NO_FIELDS: Mapping[str, Any] = MappingProxyType({})
_CODE = re.compile(r"[\w.-]{1,64}")


def fields_of(value: Any) -> Mapping[str, Any]:
    """The top level of `value` as a mapping, without copying it. Anything else has no fields."""
    if type(value) is dict:
        return value
    if value is None or type(value) is str:
        return NO_FIELDS
    try:
        # A field that is newer than the installed SDK is among the extras.
        extras = value.__pydantic_extra__
    except AttributeError:
        return value if isinstance(value, Mapping) else getattr(value, "__dict__", NO_FIELDS)
    known: Mapping[str, Any] = value.__dict__
    return {**known, **extras} if extras else known


def text_of(value: Any) -> str | None:
    """The value if it is text."""
    return value if isinstance(value, str) else None


def list_of(value: Any) -> list[Any] | tuple[Any, ...]:
    """A sequence that is safe to walk: never an iterator, which the SDK has yet to consume."""
    return value if isinstance(value, (list, tuple)) else ()


def blocks_of(content: Any) -> list[Any] | tuple[Any, ...]:
    """The content of a message, a system prompt or a tool's result as blocks. A string is one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else list_of(content)


def code_of(value: Any) -> str | None:
    """The value if it is a short code, and so neither content nor high in cardinality."""
    return value if isinstance(value, str) and _CODE.fullmatch(value) else None
