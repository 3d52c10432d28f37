"""What changed between two runs or two periods, and whether that is more than a limit allows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_claude_agent.analysis.billed_run import BilledRun, bill_and_name
from otel_claude_agent.analysis.drivers import CostChange
from otel_claude_agent.analysis.groups import Breakdown
from otel_claude_agent.cache.calibration import SIZE_ERROR
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.usage import UsageSource
from otel_claude_agent.core.wording import (
    NOTHING,
    at_least,
    counted,
    dollars,
    duration,
    local_time,
    money,
    percent,
    visible,
)
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.grouping import TIME_KEYS, Values, times_in
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.selection import Selection, select
from otel_claude_agent.runs.summary import DOLLAR_DIGITS, Spend, SummaryJson
from otel_claude_agent.spans import names
from otel_claude_agent.spans.gaps import COST, DURATION, TOKENS, Gap

UNEQUAL_PERIODS = 1.25
"""If one period is this many times as long as the other, that alone explains much of a change."""

_DAY_NS = 86_400 * 10**9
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
    "retries": ("  retries", whole),
    "toolCalls": ("Tool calls", whole),
    "toolErrors": ("  failed", whole),
}
"""The totals that are compared, by their key in the JSON, each with its label and how it is written."""


class Totals(NamedTuple):
    """All that a comparison needs of a run."""

    name: str
    summary: SummaryJson
    calls: list[CallRow]
    tools: Counter[str]
    parts: dict[tuple[str, str | None], float]
    misses: Counter[tuple[str, str | None]]
    """By cause and block."""
    runs: int
    gaps: list[Gap]

    @classmethod
    def of(cls, name: str, billed: BilledRun) -> Totals:
        run, bill = billed
        return cls(
            name=name,
            summary=run.summary.as_json(),
            calls=run.calls,
            tools=Counter(node.name for node in run.nodes() if node.operation == names.EXECUTE_TOOL),
            parts={(part.kind, part.name): round(part.cost_usd, DOLLAR_DIGITS) for part in bill.parts},
            misses=Counter(call.cache_fault[:2] for call in run.calls if call.cache_fault),
            runs=len(run.run_ids),
            gaps=list(_gaps(run)),
        )

    @property
    def tokens(self) -> int:
        return self.summary["tokensIn"] + self.summary["tokensOut"]

    def as_json(self) -> dict[str, object]:
        return {**self.summary, "tokens": self.tokens}

    def figure(self, key: str) -> float | None:
        """For a key of `MEASURES`."""
        figure = self.as_json()[key]
        return figure if isinstance(figure, (int, float)) else None

    def gap_in(self, key: str) -> Gap | None:
        """The first gap that bears on this key of `MEASURES`."""
        return next((gap for gap in self.gaps if _MEASURE_OF_KEY.get(key) in gap.measures), None)


def _gaps(run: Run) -> Iterator[Gap]:
    yield from run.summary.gaps
    unpriced = run.summary.spend.unpriced_calls
    if unpriced:
        yield Gap(f"{counted(unpriced, 'unpriced call')}; give the rates with --prices", (COST,))
    partial = _calls_with_unknown_output(run)
    if partial:
        yield Gap(f"{counted(partial, 'call')} whose output is not known", (COST, TOKENS))
    if run.damaged_lines:
        yield Gap(counted(run.damaged_lines, "damaged line"))


def _calls_with_unknown_output(run: Run) -> int:
    """An agent's own totals make up for what the spans of its calls lack."""
    chats = [(chat.call, chat.main_agent) for chat in run.chats() if chat.call]
    settled = {
        agent
        for call, agent in chats
        if agent and call.usage_source == UsageSource.RECONCILED and not call.is_partial
    }
    return sum(call.is_partial for call, agent in chats if agent not in settled)


class Change(NamedTuple):
    """One figure, before and after."""

    base: float | None
    new: float | None
    is_complete: bool = True
    """False if one of the two leaves something out."""

    @classmethod
    def total(cls, changes: Sequence[Change]) -> Change:
        base, new = sum(each.base or 0 for each in changes), sum(each.new or 0 for each in changes)
        return cls(base, new, all(each.is_complete for each in changes))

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

    def may_exceed(self, limit: float) -> bool:
        """Whether a simulated rise is over the limit, or under it by less than its sizes may be off."""
        return self.exceeds(limit / (1 + SIZE_ERROR))

    def as_json(self) -> dict[str, float | None]:
        if not self.is_complete:
            return {"base": self.base, "new": self.new, "change": None, "percent": None, "incomplete": True}
        return {"base": self.base, "new": self.new, "change": self.absolute, "percent": self.percent}


def read_limits(options: Iterable[str]) -> dict[str, float]:
    """Percentages by measure, from options such as `cost=10%,tokens=5%`."""
    limits: dict[str, float] = {}
    for text in (text for option in options for text in option.split(",")):
        found = _LIMIT.fullmatch(text)
        if not found:
            raise InputError(
                f"--fail-over takes cost, tokens or duration and a percentage, as in cost=10%, not {text!r}"
            )
        limits[found[1]] = min(float(found[2]), limits.get(found[1], float("inf")))
    return limits


class Periods(NamedTuple):
    """How long the two periods of `--split` lasted, from the first call to the last."""

    base_ns: int
    new_ns: int

    @property
    def growth(self) -> float:
        """How many times as long the new one is. 1 if they are much alike."""
        ratio = self.new_ns / self.base_ns
        return 1.0 if 1 / UNEQUAL_PERIODS < ratio < UNEQUAL_PERIODS else ratio


class Comparison:
    """The changes from a base to a new run. `by` has the keys of each table that was asked for."""

    def __init__(
        self, base: Totals, new: Totals, by: Sequence[tuple[str, ...]] = (), periods: Periods | None = None
    ) -> None:
        self.base, self.new = base, new
        self.changes = {
            key: Change(base.figure(key), new.figure(key), not (base.gap_in(key) or new.gap_in(key)))
            for key in MEASURES
        }
        self.by = {keys: _costs_by(keys, base.calls, new.calls) for keys in by}
        self.cost = CostChange(
            base.calls, new.calls, _keys_of_drivers(by), periods.growth if periods else 1.0
        )
        self._periods = periods
        self._tools = {name: Change(base.tools[name], new.tools[name]) for name in base.tools | new.tools}

    @classmethod
    def of_periods(
        cls, run: Run, selection: Selection, split_ns: int, by: Sequence[tuple[str, ...]] = ()
    ) -> Comparison:
        """Of the chosen calls, those that started before a time against those that started from then on."""
        if selection.needs_conversations or any("conversation" in keys for keys in by):
            bill_and_name(run, with_parts=False)
        starts = [call.start_ns for call in select(run, selection).calls]
        if not starts:
            raise InputError("--split has nothing to compare: there is no model call")
        first_ns, last_ns = min(starts), max(starts)
        if not first_ns < split_ns <= last_ns:
            raise InputError(
                f"--split must have calls on both sides: they are from {local_time(first_ns)} "
                f"to {local_time(last_ns)}"
            )
        base = Totals.of("the first period", BilledRun.of_part(run, selection._replace(until_ns=split_ns)))
        new = Totals.of("the second period", BilledRun.of_part(run, selection._replace(since_ns=split_ns)))
        return cls(base, new, by, Periods(split_ns - first_ns, last_ns - split_ns + 1))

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
                base, new, _, rise = cells_of(change, MEASURES[key][1])
                new = at_least(new, self.new.gap_in(key))
                found.append(f"{measure} rose from {base} to {new} ({rise}), over the limit of {limit:g}%")
        return found

    def require_evidence(self, limits: dict[str, float]) -> None:
        """A guard must not pass because a figure is missing."""
        for run in (self.base, self.new):
            for measure in limits:
                gap = run.gap_in(_GUARDED[measure])
                if gap:
                    raise InputError(
                        f"cannot apply --fail-over to {measure}: the totals of {run.name} leave out "
                        + visible(gap.what, 1000)
                    )
            if limits and not run.tokens:
                raise InputError(f"cannot apply --fail-over: {run.name} holds no billed model call")
        for measure, limit in limits.items():
            change = self.changes[_GUARDED[measure]]
            if measure != DURATION and self.new.summary["simulatedCalls"] and change.may_exceed(limit):
                raise InputError(
                    f"cannot apply --fail-over to {measure}: its rise is simulated, and too close to the "
                    f"limit of {limit:g}% to tell. Record again to judge it"
                )

    def as_json(self) -> dict[str, object]:
        return {
            "base": self.base.as_json(),
            "new": self.new.as_json(),
            "drivers": self.cost.drivers,
            "by": {",".join(keys): _changes_as_json(keys, changes) for keys, changes in self.by.items()},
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
            simulated = run.summary["simulatedCalls"]
            if simulated:
                found.append(f"the usage of {counted(simulated, 'call')} in {run.name} is simulated")
            estimated = run.summary["estimatedCalls"]
            if estimated:
                found.append(f"the cost of {counted(estimated, 'call')} in {run.name} is an estimate")
        if self._periods and self._periods.growth != 1:
            found.append(self._unequal_periods(self._periods))
        for keys in self.by:
            for key, share in Breakdown.of([*self.base.calls, *self.new.calls], keys).unlabelled().items():
                found.append(f"{percent(share)} of the cost has no value for {visible(key)}")
        return found

    def _unequal_periods(self, periods: Periods) -> str:
        lengths = []
        for run, length_ns in zip((self.base, self.new), periods, strict=True):
            usd = run.summary["costUsd"]
            rate = f" ({money(usd * _DAY_NS / length_ns)} a day)" if usd and 2 * length_ns >= _DAY_NS else ""
            lengths.append(duration(length_ns / 1e6) + rate)
        return f"the periods differ in length, {' and '.join(lengths)}: --since and --until can even them out"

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


def _keys_of_drivers(by: Sequence[tuple[str, ...]]) -> list[str]:
    """Those of the first table. A day or an hour is in one period only, and so explains nothing."""
    return [key for key in by[0] if key not in TIME_KEYS] if by else []


def _costs_by(keys: tuple[str, ...], base: list[CallRow], new: list[CallRow]) -> dict[Values, Change]:
    """The cost for each combination of values: in the order of time, or else the greatest change first."""
    before, after = (
        {group.values: group.spend for group in Breakdown.of(calls, keys).groups} for calls in (base, new)
    )
    changes = {}
    for values in before | after:
        old, now = before.get(values, Spend()), after.get(values, Spend())
        is_complete = not (old.is_incomplete or now.is_incomplete)
        changes[values] = Change(old.as_json()["costUsd"], now.as_json()["costUsd"], is_complete)
    ranked = sorted(changes, key=lambda values: -abs(changes[values].absolute or 0))
    ranked.sort(key=lambda values: times_in(values, keys))
    return {values: changes[values] for values in ranked}


def _changes_as_json(keys: tuple[str, ...], changes: dict[Values, Change]) -> list[dict[str, object]]:
    return [
        {"name": ", ".join(values), "where": dict(zip(keys, values, strict=True)), **change.as_json()}
        for values, change in changes.items()
    ]


def cells_of(change: Change, written: Callable[[float], str]) -> tuple[str, str, str, str]:
    """The base, the new figure, the change and its percentage, as text."""
    base, new = (NOTHING if value is None else written(value) for value in change[:2])
    if not change.is_complete:
        return base, new, "?", "?"
    absolute, relative = change.absolute, change.percent
    if absolute is None:
        return base, new, NOTHING, NOTHING
    if not absolute:
        return base, new, "0", "0%"
    sign = "+" if absolute > 0 else "-"
    return base, new, sign + written(abs(absolute)), "new" if relative is None else f"{relative:+,.1f}%"
