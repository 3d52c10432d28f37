"""What changed between two runs, and whether that is more than a limit allows."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from otel_claude_agent.analysis.billed_run import BilledRun
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.wording import NOTHING, at_least, counted, dollars, duration, file_name, visible
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.summary import DOLLAR_DIGITS
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import RECONCILED
from otel_claude_agent.spans.gaps import COST, DURATION, TOKENS, Gap

_NAMED_MISSES = 5
_GUARDED = {COST: "costUsd", TOKENS: "tokens", DURATION: "totalDurationMs"}
_MEASURE_OF_KEY = {key: measure for measure, key in _GUARDED.items()} | {"tokensOut": TOKENS}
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
    parts: dict[tuple[str, str | None], float]
    misses: Counter[tuple[str, str | None]]
    """By cause and block."""
    runs: int
    gaps: list[Gap]

    @classmethod
    def of(cls, name: str, billed: BilledRun) -> "Totals":
        run, bill = billed
        summary: dict[str, Any] = dict(run.summary.as_json())
        summary["tokens"] = summary["tokensIn"] + summary["tokensOut"]
        tools = Counter(node.name for node in run.nodes() if node.operation == names.EXECUTE_TOOL)
        parts = {(part.kind, part.name): round(part.cost_usd, DOLLAR_DIGITS) for part in bill.parts}
        misses = Counter(call.cache_fault[:2] for call in run.calls if call.cache_fault)
        return cls(file_name(name), summary, tools, parts, misses, len(run.run_ids), list(_gaps(run)))

    def gap_in(self, key: str) -> Gap | None:
        """The first gap that bears on this key of `MEASURES`."""
        return next((gap for gap in self.gaps if _MEASURE_OF_KEY.get(key) in gap.measures), None)


def _gaps(run: Run) -> Iterator[Gap]:
    yield from run.summary.gaps
    if unpriced := run.summary.spend.unpriced_calls:
        yield Gap(f"{counted(unpriced, 'unpriced call')}; give the rates with --prices", (COST,))
    # An agent's own totals make up for what the spans of its calls lack.
    settled = {
        chat.main_agent
        for chat in run.chats()
        if chat.call and chat.call.usage_source == RECONCILED and chat.main_agent and not chat.call.is_partial
    }
    if partial := sum(
        chat.call.is_partial for chat in run.chats() if chat.call and chat.main_agent not in settled
    ):
        yield Gap(f"{counted(partial, 'call')} whose output is not known", (COST, TOKENS))
    if run.damaged_lines:
        yield Gap(counted(run.damaged_lines, "damaged line"))


class Change(NamedTuple):
    base: float | None
    new: float | None
    is_complete: bool = True
    """False if one of the two leaves something out."""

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
        if not self.is_complete:
            return {"base": self.base, "new": self.new, "change": None, "percent": None, "incomplete": True}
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
        self.changes = {
            key: Change(base.summary[key], new.summary[key], not (base.gap_in(key) or new.gap_in(key)))
            for key in MEASURES
        }
        self._tools = {name: Change(base.tools[name], new.tools[name]) for name in base.tools | new.tools}

    def require_as_many_runs(self) -> None:
        """`--save` appends, so a file that was written twice would look twice as dear."""
        base, new = self.base, self.new
        if base.runs and new.runs and base.runs != new.runs:
            raise InputError(
                f"{base.name} holds {counted(base.runs, 'run')} and {new.name} {counted(new.runs, 'run')}: "
                "give --last to compare the newest of each, or --all-runs to compare all that they hold"
            )

    def regressions(self, limits: dict[str, float]) -> list[str]:
        found = []
        for measure, limit in limits.items():
            key = _GUARDED[measure]
            change = self.changes[key]._replace(is_complete=True)
            # A base that leaves something out is too low, and so a rise from it proves nothing.
            if change.exceeds(limit) and not self.base.gap_in(key):
                base, new, _, percent = cells_of(change, MEASURES[key][1])
                new = at_least(new, self.new.gap_in(key))
                found.append(f"{measure} rose from {base} to {new} ({percent}), over the limit of {limit:g}%")
        return found

    def require_evidence(self, limits: dict[str, float]) -> None:
        """A guard must not pass because a figure is missing."""
        for run in (self.base, self.new):
            for measure in limits:
                if gap := run.gap_in(_GUARDED[measure]):
                    raise InputError(
                        f"cannot apply --fail-over to {measure}: the totals of {run.name} leave out "
                        + visible(gap.what, 1000)
                    )
            if limits and not run.summary["tokens"]:
                raise InputError(f"cannot apply --fail-over: {run.name} holds no billed model call")

    def as_json(self) -> dict[str, Any]:
        return {
            "base": self.base.summary,
            "new": self.new.summary,
            "changes": {key: change.as_json() for key, change in self.changes.items()},
            "parts": [
                {"kind": kind, "name": name, **change.as_json()}
                for (kind, name), change in self.ranked_parts()
            ],
            "tools": {name: change.as_json() for name, change in self.ranked_tools()},
        }

    def caveats(self) -> list[str]:
        runs = self.base, self.new
        found = [
            f"the totals of {run.name} leave out {visible(gap.what, 1000)}"
            for run in runs
            for gap in run.gaps
        ]
        for run in runs:
            if simulated := run.summary["simulatedCalls"]:
                found.append(f"the usage of {counted(simulated, 'call')} in {run.name} is simulated")
            if estimated := run.summary["estimatedCalls"]:
                found.append(f"the cost of {counted(estimated, 'call')} in {run.name} is an estimate")
        return found

    def new_misses(self) -> list[str]:
        """The causes of cache misses that the new run has more of, the commonest first."""
        return [
            f"{counted(count, 'new cache miss', 'new cache misses')}: {visible(cause)}"
            + (f" at {visible(location)}" if location else "")
            for (cause, location), count in (self.new.misses - self.base.misses).most_common(_NAMED_MISSES)
        ]

    def ranked_parts(self) -> list[tuple[tuple[str, str | None], Change]]:
        """The cost of each part of the bill, the greatest change first."""
        base, new = self.base.parts, self.new.parts
        is_complete = self.changes["costUsd"].is_complete
        changes = {key: Change(base.get(key, 0.0), new.get(key, 0.0), is_complete) for key in base | new}
        return sorted(changes.items(), key=lambda item: -abs(item[1].absolute or 0))

    def ranked_tools(self) -> list[tuple[str, Change]]:
        return sorted(self._tools.items(), key=lambda item: (-abs(item[1].absolute or 0), item[0]))


def cells_of(change: Change, written: Callable[[float], str]) -> tuple[str, str, str, str]:
    base, new = (NOTHING if value is None else written(value) for value in change[:2])
    if not change.is_complete:
        return base, new, "?", "?"
    absolute, percent = change.absolute, change.percent
    if absolute is None:
        return base, new, NOTHING, NOTHING
    if not absolute:
        return base, new, "0", "0%"
    sign = "+" if absolute > 0 else "-"
    return base, new, sign + written(abs(absolute)), "new" if percent is None else f"{percent:+,.1f}%"
