"""What changed between two runs, and whether that is more than a limit allows."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.summary import DOLLAR_DIGITS
from otel_claude_agent.runs.wording import NOTHING, counted, dollars, duration, visible
from otel_claude_agent.spans import names

_GUARDED = {"cost": "costUsd", "tokens": "tokens", "duration": "totalDurationMs"}
_LIMIT = re.compile(rf"\s*({'|'.join(_GUARDED)})\s*=\s*\+?(\d{{1,9}}(?:\.\d*)?|\.\d+)\s*%\s*", re.ASCII)

whole = "{:,.0f}".format
MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "costUsd": ("Cost", dollars),
    "tokens": ("Tokens", whole),
    "tokensIn": ("  in", whole),
    "tokensOut": ("  out", whole),
    "totalDurationMs": ("Duration", duration),
    "cacheHitRate": ("Cache hit rate", "{:.1%}".format),
    "cacheLostUsd": ("Lost to cache misses", dollars),
    "modelCalls": ("Model calls", whole),
    "modelErrors": ("  failed", whole),
    "toolCalls": ("Tool calls", whole),
    "toolErrors": ("  failed", whole),
}


class Totals(NamedTuple):
    """All that a comparison needs of a run."""

    name: str
    summary: dict[str, Any]
    tools: Counter[str]

    @classmethod
    def of(cls, name: str, run: Run) -> "Totals":
        summary = run.summary.as_json()
        tools = Counter(node.name for node in run.nodes() if node.operation == names.EXECUTE_TOOL)
        return cls(name, {**summary, "tokens": summary["tokensIn"] + summary["tokensOut"]}, tools)


class Change(NamedTuple):
    base: float | None
    new: float | None

    @property
    def absolute(self) -> float | None:
        return None if self.base is None or self.new is None else round(self.new - self.base, DOLLAR_DIGITS)

    @property
    def percent(self) -> float | None:
        """None for a rise from nothing."""
        if self.base and self.absolute is not None:
            return round(100 * self.absolute / self.base, 6)
        return 0.0 if self.absolute == 0 else None

    def exceeds(self, limit: float) -> bool:
        return (self.absolute or 0) > 0 and (self.percent is None or self.percent > limit)

    def as_json(self) -> dict[str, float | None]:
        return {"base": self.base, "new": self.new, "change": self.absolute, "percent": self.percent}


def read_limits(options: Iterable[str]) -> dict[str, float]:
    """Percentages by measure, from options such as `cost=10%,tokens=5%`."""
    limits: dict[str, float] = {}
    for text in (text for option in options for text in option.split(",")):
        if not (found := _LIMIT.fullmatch(text)):
            raise InputError(
                f"--fail-over takes cost, tokens or duration and a percentage, as in cost=10%, not {text!r}"
            )
        limits[found[1]] = min(float(found[2]), limits.get(found[1], float("inf")))
    return limits


class Comparison:
    def __init__(self, base: Totals, new: Totals) -> None:
        self.base, self.new = base, new
        self.changes = {key: Change(base.summary[key], new.summary[key]) for key in MEASURES}
        self._tools = {name: Change(base.tools[name], new.tools[name]) for name in base.tools | new.tools}

    def regressions(self, limits: dict[str, float]) -> list[str]:
        found = []
        for measure, limit in limits.items():
            change, (_, written) = self.changes[_GUARDED[measure]], MEASURES[_GUARDED[measure]]
            # A base that leaves calls out is too low, and so a rise from it proves nothing.
            if change.exceeds(limit) and not (measure == "cost" and self.base.summary["unpricedCalls"]):
                base, new, _, percent = cells_of(change, written)
                found.append(f"{measure} rose from {base} to {new} ({percent}), over the limit of {limit:g}%")
        return found

    def require_evidence(self, limits: dict[str, float]) -> None:
        """A guard must not pass because a figure is missing."""
        for run in (self.base, self.new):
            name, summary = visible(run.name, 300), run.summary
            if limits and not summary["tokens"]:
                raise InputError(f"cannot apply --fail-over: {name} holds no billed model call")
            if "cost" in limits and (unpriced := summary["unpricedCalls"]):
                raise InputError(
                    f"cannot apply --fail-over to cost: {name} has {counted(unpriced, 'unpriced call')}; "
                    "give the rates with --prices"
                )

    def as_json(self) -> dict[str, Any]:
        return {
            "base": self.base.summary,
            "new": self.new.summary,
            "changes": {key: change.as_json() for key, change in self.changes.items()},
            "tools": {name: change.as_json() for name, change in self.ranked_tools()},
        }

    def caveats(self) -> list[str]:
        return [
            f"the cost of {visible(run.name, 300)} leaves out {counted(unpriced, 'unpriced call')}"
            for run in (self.base, self.new)
            if (unpriced := run.summary["unpricedCalls"])
        ]

    def ranked_tools(self) -> list[tuple[str, Change]]:
        return sorted(self._tools.items(), key=lambda item: (-abs(item[1].absolute or 0), item[0]))


def cells_of(change: Change, written: Callable[[float], str]) -> tuple[str, str, str, str]:
    base, new = (NOTHING if value is None else written(value) for value in change)
    absolute, percent = change.absolute, change.percent
    if absolute is None:
        return base, new, NOTHING, NOTHING
    if not absolute:
        return base, new, "0", "0%"
    sign = "+" if absolute > 0 else "-"
    return base, new, sign + written(abs(absolute)), "new" if percent is None else f"{percent:+,.1f}%"
