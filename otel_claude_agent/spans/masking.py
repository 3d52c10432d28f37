"""Copies values with their secrets masked. Spans, tapes and the terminal all get theirs from here."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.spans.secrets_in_text import MASK as MASK
from otel_claude_agent.spans.secrets_in_text import is_card, is_secret_key, mask_text

VALUE_BUDGET = 250_000
"""Bytes for one message, one system prompt, or one tool's arguments or result."""
MAX_DEPTH = 24
"""The deepest nesting that is copied. Protobuf refuses to decode over 100 levels, and spends three on one."""
CUT = "…"

_NODE_COST = 16
_LONGEST_SECRET = 8192
_BINARY_TYPES = ("base64", "image", "audio", "redacted_thinking")
_OPAQUE_KEYS = frozenset(("encrypted_content", "encrypted_index", "cache_control"))
_SAFE_OF_AN_MCP_SERVER = frozenset(("type", "name", "tool_configuration"))
"""The fields that are kept. A server's URL is often its password, and others may hold headers."""
_LONGEST_KEY = 100
_COLLECTIONS = (list, tuple, set, frozenset)


class Masker:
    """Makes a copy of a value with its secrets masked, and all else as it is.

    It alone decides what is secret. A subclass decides how its copy is written.
    """

    __slots__ = ()
    keeps_opaque = True
    """Whether binary and encrypted fields are copied. They cannot be masked, since they are not text."""

    def text(self, text: str) -> str:
        return mask_text(text)

    def value(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            return self.mapping(value, depth)
        if isinstance(value, _COLLECTIONS):
            return self.sequence(value, depth)
        is_card_number = type(value) is int and 10**12 <= value < 10**19 and is_card(str(value))
        return self.in_place_of(value) if is_card_number else value

    def mapping(self, mapping: Mapping[Any, Any], depth: int = 0) -> dict[str, Any]:
        opaque_field = _opaque_field_of(mapping)
        copy = {}
        for key, item in mapping.items():
            if not self.has_room():
                break
            name = self.key(key)
            if name in _OPAQUE_KEYS or name == opaque_field:
                if self.keeps_opaque:
                    copy[name] = item
            elif item is None or isinstance(item, bool):
                copy[name] = item
            elif is_secret_key(name[-_LONGEST_KEY:]):
                copy[name] = self.in_place_of(item)
            elif name == "mcp_servers" and isinstance(item, _COLLECTIONS):
                copy[name] = self.sequence([*map(self._mcp_server, item)], depth + 1)
            else:
                copy[name] = self.value(item, depth + 1)
        return copy

    def key(self, key: Any) -> str:
        return self.text(str(key))

    def sequence(self, items: Any, depth: int = 0) -> list[Any] | tuple[Any, ...]:
        copy = []
        for item in _mask_argument_list(items):
            if not self.has_room():
                break
            copy.append(self.value(item, depth + 1))
        return copy

    def in_place_of(self, secret: Any) -> Any:
        """What the copy has where the value has a secret."""
        return MASK

    def has_room(self) -> bool:
        """Whether the copy takes another item."""
        return True

    def _mcp_server(self, server: Any) -> Any:
        if not isinstance(server, Mapping):
            return server
        return {
            name: item if name in _SAFE_OF_AN_MCP_SERVER else self.in_place_of(item)
            for name, item in server.items()
        }


def is_opaque(holder: Mapping[Any, Any], key: str) -> bool:
    """Whether the field holds binary or encrypted data, or a breakpoint, and so no text to change."""
    return key in _OPAQUE_KEYS or key == _opaque_field_of(holder)


def _opaque_field_of(holder: Mapping[Any, Any]) -> str | None:
    kind = holder.get("type")
    if not isinstance(kind, str):
        return None
    return "data" if kind in _BINARY_TYPES else "signature" if kind == "thinking" else None


class Scrubber(Masker):
    """A masker whose copies are fit for a span: bounded, free of binary data, and encodable.

    It copies until its budget is spent. `redact` is the user's own rule, run after ours.
    """

    __slots__ = ("_redact", "cut", "left")
    keeps_opaque = False

    def __init__(self, budget: int = VALUE_BUDGET, redact: Callable[[str], str] | None = None) -> None:
        self._redact = redact
        self.left = budget
        self.cut = False

    def text(self, text: str) -> str:
        room = max(self.left, 0)
        too_long = len(text) > room + _LONGEST_SECRET
        # Masking comes first: half a secret has no shape to be known by.
        text = mask_text(text[: room + _LONGEST_SECRET] if too_long else text)
        if self._redact is not None:
            text = _redact_for_user(self._redact, text)
        try:
            size = len(text) if text.isascii() else len(text.encode())
        except UnicodeEncodeError:
            # A lone surrogate would make the exporter drop the whole batch.
            encoded = text.encode(errors="replace")
            text, size = encoded.decode(), len(encoded)
        if size > room or too_long:
            self.cut = True
            text = text.encode()[:room].decode(errors="ignore") + CUT
        self.left -= size + _NODE_COST
        return text

    def field(self, fields: Mapping[str, Any], name: str) -> str:
        """A field that should hold text. Anything else gives an empty one."""
        return self.text(text_of(fields.get(name)) or "")

    def value(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str):
            return self.text(str.__str__(value))
        self.left -= _NODE_COST
        if type(value) is dict and depth < MAX_DEPTH:
            return self.mapping(value, depth)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            return self._integer(int(value))
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, (bytes, bytearray, memoryview)):
            return f"<{len(value)} bytes>"
        if depth >= MAX_DEPTH:
            self.cut = True
            return CUT
        if isinstance(value, (Mapping, *_COLLECTIONS)):
            return super().value(value, depth)
        if hasattr(type(value), "model_fields") or hasattr(type(value), "__dataclass_fields__"):
            return self.mapping(_set_fields(value), depth)
        return self.text(_describe(value))

    def has_room(self) -> bool:
        """Whether the budget allows another item. If not, the copy is marked as cut."""
        if self.left <= 0:
            self.cut = True
        return self.left > 0

    def key(self, key: Any) -> str:
        """A masked key. OTLP allows no empty one."""
        return self.text(str(key)) or '""'

    def sequence(self, items: Any, depth: int = 0) -> tuple[Any, ...]:
        return tuple(super().sequence(items, depth))

    def _integer(self, number: int) -> Any:
        """An integer, as text if it is beyond OTLP's 64 bits. Python writes a very long one only in hex."""
        copy = super().value(number)
        if copy is not number or number.bit_length() < 64:
            return copy
        return self.text(hex(number) if number.bit_length() > 9999 else str(number))


def _set_fields(record: Any) -> dict[str, Any]:
    fields = fields_of(record) or {
        name: getattr(record, name) for name in getattr(record, "__dataclass_fields__", ())
    }
    return {name: value for name, value in fields.items() if value is not None}


def _describe(value: Any) -> str:
    """Text for any other object: its type, since `str` may run any code or print any secret."""
    kind = type(value)
    if kind.__module__.partition(".")[0] in (
        "datetime",
        "decimal",
        "fractions",
        "ipaddress",
        "pathlib",
        "uuid",
    ):
        return str(value)
    return f"<{kind.__name__}>"


def _redact_for_user(redact: Callable[[str], str], text: str) -> str:
    try:
        return str.__str__(redact(text))
    except Exception as error:
        warn_once(f"the redact callback raised {type(error).__name__}, so that text was left out")
        return MASK


def _mask_argument_list(items: Any) -> Any:
    """Mask a command as a list, such as `["curl", "-u", "user:secret"]`, whose words mean nothing apart."""
    if not all(type(item) is str for item in items) or not any(item.startswith("-") for item in items):
        return items
    if sum(map(len, items)) > _LONGEST_SECRET:
        return items
    command = shlex.join(items)
    try:
        return items if (masked := mask_text(command)) == command else shlex.split(masked)
    except ValueError:
        # The mask took a quote with it.
        return [masked]
