"""The few characters around the change behind a cache miss."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from otel_claude_agent.genai.scrubbing import CUT, Scrubber

if TYPE_CHECKING:
    from otel_claude_agent.billing.cache.verdict import Verdict

_SHOWN_EACH_SIDE = 24
_MASKED_EACH_SIDE = 8192


def excerpt_of_change(verdict: Verdict) -> tuple[str, str] | None:
    if verdict.before is None or verdict.after is None:
        return None
    # A wide window is masked before the narrow one is cut, since the change may lie inside a secret.
    offset = verdict.offset or 0
    window = slice(max(0, offset - _MASKED_EACH_SIDE), offset + _MASKED_EACH_SIDE)
    before, after = Scrubber().text(verdict.before[window]), Scrubber().text(verdict.after[window])
    change = len(os.path.commonprefix((before, after)))  # noqa: RUF071
    if change >= min(len(before), len(after)) and (before == after or change > offset - window.start):
        return None
    start, end = max(0, change - _SHOWN_EACH_SIDE), change + _SHOWN_EACH_SIDE

    def around(text: str) -> str:
        return (CUT if start else "") + text[start:end] + (CUT if end < len(text) else "")

    return around(before), around(after)
