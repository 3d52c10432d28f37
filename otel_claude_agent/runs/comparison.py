"""What changed between two runs, and whether that is more than a limit allows."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.render.tables import NOTHING, Table
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.summary import DOLLAR_DIGITS
from otel_claude_agent.runs.wording import counted, dollars, duration, total_cost, visible
from otel_claude_agent.spans import names

_GUARDED = {"cost": "costUsd", "tokens": "tokens", "duration": "totalDurationMs"}
_LIMIT = re.compile(rf"\s*({'|'.join(_GUARDED)})\s*=\s*\+?(\d{{1,9}}(?:\.\d*)?|\.\d+)\s*%\s*", re.ASCII)

_whole = "{:,.0f}".format
_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "costUsd": ("Cost", dollars),
    "tokens": ("Tokens", _whole),
    "tokensIn": ("  in", _whole),
    "tokensOut": ("  out", _whole),
    "totalDurationMs": ("Duration", duration),
    "cacheHitRate": ("Cache hit rate", "{:.1%}".format),
    "cacheLostUsd": ("Lost to cache misses", dollars),
    "modelCalls": ("Model calls", _whole),
    "modelErrors": ("  failed", _whole),
    "toolCalls": ("Tool calls", _whole),
    "toolErrors": ("  failed", _whole),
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
        self._base, self._new = base, new
        self._changes = {key: Change(base.summary[key], new.summary[key]) for key in _MEASURES}
        self._tools = {name: Change(base.tools[name], new.tools[name]) for name in base.tools | new.tools}

    def regressions(self, limits: dict[str, float]) -> list[str]:
        found = []
        for measure, limit in limits.items():
            change, (_, written) = self._changes[_GUARDED[measure]], _MEASURES[_GUARDED[measure]]
            # A base that leaves calls out is too low, and so a rise from it proves nothing.
            if change.exceeds(limit) and not (measure == "cost" and self._base.summary["unpricedCalls"]):
                base, new, _, percent = _cells(change, written)
                found.append(f"{measure} rose from {base} to {new} ({percent}), over the limit of {limit:g}%")
        return found

    def require_evidence(self, limits: dict[str, float]) -> None:
        """A guard must not pass because a figure is missing."""
        for run in (self._base, self._new):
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
            "base": self._base.summary,
            "new": self._new.summary,
            "changes": {key: change.as_json() for key, change in self._changes.items()},
            "tools": {name: change.as_json() for name, change in self._ranked_tools()},
        }

    def tables(self) -> list[Table]:
        rows = {
            key: [label, *_cells(self._changes[key], written)] for key, (label, written) in _MEASURES.items()
        }
        rows["costUsd"][1:3] = (
            total_cost(run.summary, brief=True) or NOTHING for run in (self._base, self._new)
        )
        rows["cacheHitRate"][3] = rows["cacheHitRate"][3].replace("%", " pts")
        tools = [(visible(name), *_cells(change, _whole)) for name, change in self._ranked_tools()]
        figures = ("Base", "New", "Change", "%")
        tables = Table(("", *figures), list(rows.values())), Table(("Calls per tool", *figures), tools)
        return [table for table in tables if table.rows]

    def caveats(self) -> list[str]:
        return [
            f"the cost of {visible(run.name, 300)} leaves out {counted(unpriced, 'unpriced call')}"
            for run in (self._base, self._new)
            if (unpriced := run.summary["unpricedCalls"])
        ]

    def _ranked_tools(self) -> list[tuple[str, Change]]:
        return sorted(self._tools.items(), key=lambda item: (-abs(item[1].absolute or 0), item[0]))


def _cells(change: Change, written: Callable[[float], str]) -> tuple[str, str, str, str]:
    base, new = (NOTHING if value is None else written(value) for value in change)
    absolute, percent = change.absolute, change.percent
    if absolute is None:
        return base, new, NOTHING, NOTHING
    if not absolute:
        return base, new, "0", "0%"
    sign = "+" if absolute > 0 else "-"
    return base, new, sign + written(abs(absolute)), "new" if percent is None else f"{percent:+,.1f}%"
