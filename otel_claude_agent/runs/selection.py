"""The part of a run that `--since`, `--until`, `--last` and `--conversation` choose."""

from __future__ import annotations

import re
import time
from collections.abc import Collection
from datetime import date, datetime, timedelta
from typing import NamedTuple

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.wording import counted, visible

_AGO = re.compile(r"(\d{1,6})([smhdw])", re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

Moment = str | date | None


class Selection(NamedTuple):
    since_ns: int | None = None
    until_ns: int | None = None
    last: bool = False
    conversation: str | None = None

    @classmethod
    def of(cls, since: Moment, until: Moment, last: bool, conversation: str | None) -> Selection:
        since_ns = None if since is None else _time_ns("since", str(since), timedelta())
        until_ns = None if until is None else _time_ns("until", str(until), timedelta(days=1))
        if since_ns is not None and until_ns is not None and since_ns >= until_ns:
            raise InputError("--since must be earlier than --until")
        return cls(since_ns, until_ns, last, conversation)

    def covers(self, start_ns: int) -> bool:
        return (self.since_ns is None or self.since_ns <= start_ns) and (
            self.until_ns is None or start_ns < self.until_ns
        )


EVERYTHING = Selection()


def _time_ns(option: str, text: str, into_the_day: timedelta) -> int:
    """A time with no zone is local. `into_the_day` is the time that a date alone stands for."""
    text = text.strip()
    if ago := _AGO.fullmatch(text):
        return time.time_ns() - int(ago[1]) * _SECONDS[ago[2]] * 10**9
    try:
        moment = datetime.fromisoformat(text)
        if len(text) <= len("2027-01-31"):
            moment += into_the_day
        return round(moment.timestamp() * 10**6) * 1000
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"--{option} takes a date (2027-01-31), a time (2027-01-31T14:30) or an age (90m, 12h, 7d), "
            f"not {visible(text)!r}"
        ) from None


def find_conversation(wanted: str, known: Collection[str]) -> str:
    """By its whole name, or by a start that no other has. `trace:` and `span:` may be left out."""
    if wanted in known:
        return wanted
    starts = tuple(prefix + wanted.removesuffix("…") for prefix in ("", "trace:", "span:"))
    found = [name for name in known if name.startswith(starts)]
    if len(found) == 1:
        return found[0]
    problem = f"{counted(len(found), 'conversation')} start with" if found else "no conversation is named"
    raise InputError(f"{problem} {visible(wanted)!r}: otel-claude report lists them")
