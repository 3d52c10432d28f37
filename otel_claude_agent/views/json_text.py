"""JSON in pieces, so that a long report is never held whole. Each item of a list has one line."""

import json
from collections.abc import Iterator
from typing import Any

_encode = json.JSONEncoder(default=lambda row: row.as_json()).encode


def json_pieces(value: Any, indent: str = "") -> Iterator[str]:
    """An item of a list may be an object with an `as_json` method."""
    inner = f"\n{indent}  "
    if isinstance(value, dict) and value:
        for position, (key, item) in enumerate(value.items()):
            yield f"{',' if position else '{'}{inner}{_encode(key)}: "
            yield from json_pieces(item, f"{indent}  ")
        yield f"\n{indent}}}"
    elif isinstance(value, list) and value:
        for position, item in enumerate(value):
            yield f"{',' if position else '['}{inner}{_encode(item)}"
        yield f"\n{indent}]"
    else:
        yield _encode(value)
