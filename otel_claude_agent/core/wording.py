"""How numbers and other people's text are written in every view."""

import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

NOTHING = "–"
_CHANGES_WITH_A_LOCATION = frozenset(
    ("model_changed", "tools_changed", "system_changed", "messages_changed", "parameters_changed")
)
_CENTS_FROM = 0.1
_SMALLEST_DOLLARS = 0.00005
_CAUSES = {
    "model_changed": "the model changed",
    "tools_changed": "the tools changed",
    "system_changed": "the system prompt changed",
    "messages_changed": "the history changed",
    "parameters_changed": "the parameters changed",
    "expired": "the entry had expired",
    "lookback_exceeded": "the entry is too many blocks back",
    "concurrent_write": "another call was still writing the entry",
    "too_short": "the prefix up to the breakpoint is too short",
    "no_breakpoint": "a repeated prefix has no breakpoint",
    "account_changed": "the conversation moved to another account",
    "context_edited": "context editing rewrote the history",
    "unknown": "cause unknown",
}
_BLOCKS = {
    "tool_definitions": "definition",
    "tool_result": "result",
    "tool_use": "call",
    "assistant": "reply",
    "unknown": "not described",
}
_PARTS = {
    "tool_definitions": ("Tool definitions", "Definition of {}"),
    "system": ("System prompt", "{}"),
    "system_and_tools": ("System prompt and tools", "{}"),
    "user": ("User messages", "{}"),
    "document": ("Documents", "{}"),
    "image": ("Images", "{}"),
    "assistant": ("Earlier replies", "{}"),
    "tool_result": ("Tool results", "Results of {}"),
    "output": ("Output", "{}"),
    "thinking": ("Thinking", "{}"),
    "server_tool": ("Server tools", "Server tool {}"),
    "unknown": ("Input not broken down", "{}"),
}


def visible(text: str, limit: int = 80) -> str:
    """One line of at most `limit` characters, with escapes for all that a terminal would obey or hide."""
    shown = text[: limit + 1]
    if not shown.isprintable():
        shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in shown)
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def literal(value: Any, limit: int) -> str:
    """A value as JSON, cut to about `limit` characters."""
    if isinstance(value, str) and len(value) > limit:
        value, limit = value[:limit] + "…", 2 * limit
    return visible(json.dumps(value, ensure_ascii=False, default=str), limit + 3)


def preview(text: str, limit: int) -> str:
    """A prompt as JSON. A long one keeps some of its start and more of its end, where the question is."""
    if len(text) <= limit:
        return literal(text, 6 * limit)
    return literal(f"{text[: limit // 4]} … {text[-(limit * 3 // 4) :]}", 10 * limit)


def first_difference(before: str, after: str) -> int:
    """The index of the first character in which two texts differ."""
    return len(os.path.commonprefix((before, after)))  # noqa: RUF071


def text_around(text: str, index: int, before: int, after: int) -> str:
    """So many characters on either side of an index, with an ellipsis wherever more is left out."""
    start, end = max(index - before, 0), index + after
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def joined(parts: Iterable[object]) -> str:
    return " · ".join(str(part) for part in parts if part)


def listed(items: Sequence[object], most: int = 5) -> str:
    return ", ".join(map(str, items[:most])) + (", …" if len(items) > most else "")


def file_name(path: str) -> str:
    return visible(path, 300)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def dollars(amount: float) -> str:
    if amount < 0:
        return "-" + dollars(-amount)
    if 0 < amount < _SMALLEST_DOLLARS:
        return "<$0.0001"
    return f"${amount:,.4f}" if amount < 10 else f"${amount:,.2f}"


def money(amount: float) -> str:
    """For a sentence: cents are enough from ten of them up."""
    return f"${amount:,.2f}" if amount >= _CENTS_FROM else dollars(amount)


def before_and_after(
    before: float, after: float, is_estimate: bool = False, is_incomplete: object = False
) -> str:
    written = money if after >= _CENTS_FROM else dollars
    first, second = (at_least(written(amount), is_incomplete) for amount in (before, after))
    return f"{first} → {'about ' * is_estimate}{second}"


def duration(milliseconds: float) -> str:
    if milliseconds < 999.5:
        return f"{milliseconds:.1f}ms" if 0 < milliseconds < 1 else f"{milliseconds:.0f}ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60:,}h{minutes % 60:02}m"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def local_time(time_ns: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(time_ns // 10**9))


def total_cost(totals: Mapping[str, Any], *, brief: bool = False) -> str | None:
    """The cost of a group of calls, with what it leaves out: in `brief`, as a plus sign."""
    cost, unpriced = totals["costUsd"], totals["unpricedCalls"]
    partial = totals.get("partialCalls") or totals.get("gaps")
    if cost is None:
        return "unpriced" if unpriced else "?" if partial and brief else None
    if not cost and not totals.get("tokensIn", True):
        return None
    if brief:
        return at_least(dollars(cost), unpriced or partial)
    known = f"at least {dollars(cost)}" if partial else dollars(cost)
    return f"{known} + {counted(unpriced, 'unpriced call')}" if unpriced else known


def at_least(figure: str, is_incomplete: object) -> str:
    return f"{figure}+" if is_incomplete else figure


def part_name(kind: str, name: str | None) -> str:
    alone, of_a_tool = _PARTS.get(kind, (visible(kind), "{}"))
    return of_a_tool.format(visible(name)) if name else alone


def block_name(kind: str, name: str | None) -> str:
    return _BLOCKS.get(kind, kind) + (f" of {visible(name, 40)}" if name else "")


def cache_fault(cause: str, location: str | None = None, offset: int | None = None) -> str:
    if location and cause in _CHANGES_WITH_A_LOCATION:
        return f"{visible(location)} changed" + ("" if offset is None else f" at character {offset:,}")
    return _CAUSES.get(cause) or visible(cause)
