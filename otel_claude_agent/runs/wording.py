"""How numbers and other people's text are written in every view."""

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any

from otel_claude_agent.cache.rules import FIXES

NOTHING = "–"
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
    "too_short": "the marked prefix is too short",
    "no_breakpoint": "a repeated prefix has no breakpoint",
    "unknown": "cause unknown",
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


def joined(parts: Iterable[object]) -> str:
    return " · ".join(str(part) for part in parts if part)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def dollars(amount: float) -> str:
    if amount < 0:
        return "-" + dollars(-amount)
    if 0 < amount < _SMALLEST_DOLLARS:
        return "<$0.0001"
    return f"${amount:,.4f}" if amount < 10 else f"${amount:,.2f}"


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
    if cost is None:
        return "unpriced" if unpriced else None
    if not unpriced:
        return dollars(cost)
    return f"{dollars(cost)}+" if brief else f"{dollars(cost)} + {counted(unpriced, 'unpriced call')}"


def cache_fault(cause: str, location: str | None = None, offset: int | None = None) -> str:
    if location and cause in FIXES and cause.endswith("_changed"):
        return f"{visible(location)} changed" + ("" if offset is None else f" at character {offset:,}")
    return _CAUSES.get(cause) or visible(cause)
