"""Keeps JSON attributes valid under a limit on an attribute's length, at which the SDK would cut them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from otel_claude_agent.spans import names
from otel_claude_agent.spans.content import as_attribute, structured
from otel_claude_agent.spans.masking import CUT

_SHORTEST_TEXT = 40
"""Roles, types and the ids of tool calls are shorter, and so stay whole."""


def within_length_limit(attributes: dict[str, Any], span: object) -> dict[str, Any]:
    """The attributes for a span, with those of JSON shortened to what its provider allows."""
    # Nothing public gives a span's limits. Without the private field, the SDK cuts the text as it likes.
    limit = getattr(getattr(span, "_limits", None), "max_span_attribute_length", None)
    if not isinstance(limit, int):
        return attributes
    changes: dict[str, Any] = {}
    for name in names.JSON_VALUES.intersection(attributes):
        text = attributes[name]
        if isinstance(text, str) and len(text) > limit:
            changes[name] = shortened(text, limit)
            if name in names.CONTENT:
                changes[names.CONTENT_TRUNCATED] = True
    return attributes | changes


def shortened(text: str, limit: int) -> str:
    """JSON of at most `limit` characters. The longest texts are cut first, and then the oldest items go."""
    value = structured(text)
    if isinstance(value, str):
        return text[:limit]
    # Each item takes two characters or more, so `limit` items are more than can fit.
    with_all_items = _longest(lambda length: _cut(value, length, limit), range(_SHORTEST_TEXT, limit), limit)
    return (
        with_all_items
        or _longest(lambda items: _cut(value, _SHORTEST_TEXT, items), range(1, limit), limit)
        or as_attribute(type(value)())
    )


def _longest(cut_to: Callable[[int], object], sizes: range, limit: int) -> str | None:
    """The JSON for the largest of the sizes that fits, if any does."""
    fitting = bisect_right(sizes, limit, key=lambda size: len(as_attribute(cut_to(size))))
    return as_attribute(cut_to(sizes[fitting - 1])) if fitting else None


def _cut(value: object, text_length: int, items: int) -> object:
    if isinstance(value, str):
        return value if len(value) <= text_length else value[: text_length - len(CUT)] + CUT
    if isinstance(value, list):
        return [_cut(item, text_length, items) for item in value[-items:]]
    if isinstance(value, dict):
        return {key: _cut(item, text_length, items) for key, item in value.items()}
    return value
