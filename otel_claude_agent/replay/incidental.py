"""What differs between two runs of one program, and says nothing about it: dates, paths, ids and timings."""

import functools
import re

from otel_claude_agent.replay.portable import FOLDER, HOME

_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?"
    "|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_WEEKDAY = "(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d)?"
_DATE = (
    rf"\d{{4}}[-/]\d\d[-/]\d\d(?:[T ]{_CLOCK})?|\d\d?[./]\d\d?[./]\d{{4}}"
    rf"|{_MONTH} +{_DAY}(?: {_CLOCK})?,? \d{{4}}|(?:{_DAY} )?{_MONTH},? \d{{4}}|{_MONTH} +{_DAY} {_CLOCK}"
)
_TIME = re.compile(
    rf"\b(?=[\dADFJMNOSTW])(?:(?:{_WEEKDAY}(?:day)?,? )?(?:{_DATE})|{_CLOCK}|{_WEEKDAY}day"
    r"|1[6-9]\d{8}(?:\d{3}|\.\d+)?)(?![\da-z])"
)
FINE_TIME = re.compile(r"\d:\d\d:\d\d(?:[.,]\d+)?|\b1[6-9]\d{8}[.\d]*")
TIME_IN_MINUTES = re.compile(r"(?<![\d:])(?<!:\d\d[+-])[0-2]?\d:[0-5]\d(?!:?\d)")
_STEP = r"/[\w@+~-]*(?:\.[\w@+~-]+)*"
_NAME = re.compile(
    rf"(?:{FOLDER}|{HOME})(?:{_STEP})*|/(?<![\w.:/<-]/)[\w.@-]+(?:{_STEP})+"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{16,64}\b"
    r"|(?:(?<=with ID: )|(?<=<task-id>))\w+"
)
_OF_THE_CLI = re.compile(
    r"^ - (?:Is a git repository|Platform|Shell|OS Version): .*\n?|^ - This is a git worktree.*\n?"
    r"|<total_tokens>.*?</total_tokens>|(?:subagent_tokens|total_tokens|duration_ms)(?:: |>)\d+"
    r"|^# (?:gitStatus|userEmail)\n(?s:.*?)(?=^# [a-z]+[A-Z]|^Claude Code attached|</system-reminder>|\Z)"
    r"|^As you answer the user's questions, you can use .*|^Claude Code attached this context .*",
    re.MULTILINE,
)
REMINDER = re.compile(r"<system-reminder>(.*?)</system-reminder>", re.DOTALL)
_REMEMBERED_LINES = 10_000


def essence_of(text: str, names: list[str], *, by_agent: bool) -> str:
    """The text without what is incidental. Its paths and ids go to `names`, as an answer may repeat them."""
    if by_agent:
        text = REMINDER.sub(r"\1", _OF_THE_CLI.sub("", text)).strip()
    # Line by line, since a prompt that differs in each call keeps most of its lines.
    lines = list(map(_essence_of_line, text.split("\n")))
    names += [name for _, found in lines for name in found]
    return "\n".join([essence for essence, _ in lines])


@functools.lru_cache(_REMEMBERED_LINES)
def _essence_of_line(line: str) -> tuple[str, tuple[str, ...]]:
    names = []

    def set_aside(found: re.Match[str]) -> str:
        names.append(found[0])
        return "<path>" if "/" in found[0] or found[0] in (FOLDER, HOME) else "<id>"

    return _TIME.sub("<time>", _NAME.sub(set_aside, line)), tuple(names)


class Renames:
    """The paths and ids of this run, for those that the recorded requests had in the same places."""

    def __init__(self) -> None:
        self._new: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None

    def learn(self, old: str, new: str) -> None:
        old_steps, new_steps = old.split("/"), new.split("/")
        # From one file, learn its folder, but nothing as wide as /tmp.
        while len(old_steps) > 3 and len(new_steps) > 1 and old_steps[-1] == new_steps[-1]:
            del old_steps[-1], new_steps[-1]
        old, new = "/".join(old_steps), "/".join(new_steps)
        if self._new.get(old, old) != new:
            self._new[old], self._pattern = new, None

    def apply(self, text: str) -> str:
        if not self._new:
            return text
        if self._pattern is None:
            names = "|".join(map(re.escape, sorted(self._new, key=len, reverse=True)))
            self._pattern = re.compile(rf"(?<![\w>-])(?:{names})(?![\w-])")
        return self._pattern.sub(lambda found: self._new[found[0]], text)
