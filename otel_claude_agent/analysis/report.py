"""All that a report says of a run. Each answer is worked out when a view first asks for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from otel_claude_agent.analysis.auto_cache_estimate import AutoCacheEstimate, estimate_auto_cache
from otel_claude_agent.analysis.billed_run import BilledRun
from otel_claude_agent.analysis.cache_use import CacheSavings, Miss, misses_of
from otel_claude_agent.analysis.coverage import Coverage
from otel_claude_agent.analysis.failures import EarlyStop, ErrorKind, PaidFailures, early_stops, errors_of
from otel_claude_agent.analysis.fixes import Fix, FixesFound, search_fixes
from otel_claude_agent.analysis.groups import Breakdown
from otel_claude_agent.analysis.latency import TimeSpent, ToolUse, latency_as_json, tools_used
from otel_claude_agent.analysis.rate_limits import LimitUse, limits_used
from otel_claude_agent.analysis.what_ifs.batch import awaited_calls
from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.search import find_what_ifs
from otel_claude_agent.analysis.what_ifs.what_if import WhatIf
from otel_claude_agent.runs.grouping import telling_keys
from otel_claude_agent.runs.summary import DOLLAR_DIGITS


class Report:
    """The answers about one run, for the terminal, the JSON and the page.

    `by` has the keys of each table that was asked for.
    """

    def __init__(self, billed: BilledRun, by: Iterable[Sequence[str]] = ()) -> None:
        self.run, self.bill = billed
        self.summary = self.run.summary.as_json()
        self.parts = self.bill.parts
        self.by = [Breakdown.of(self.run.calls, keys) for keys in by]

    @cached_property
    def fixes_found(self) -> FixesFound:
        return search_fixes(self.bill)

    @property
    def fixes(self) -> list[Fix]:
        return self.fixes_found.fixes

    @cached_property
    def auto_cache(self) -> AutoCacheEstimate | None:
        return estimate_auto_cache(self.bill, self.fixes_found)

    @cached_property
    def what_ifs(self) -> list[WhatIf]:
        return find_what_ifs(FixedBill(self.bill, self.fixes_found), lambda: awaited_calls(self.run.traces))

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage.of(self.run.calls, has_gaps=bool(self.run.summary.spend.gaps))

    @property
    def has_nothing_to_fix(self) -> bool:
        """Whether every call was judged, and neither a fix nor a what-if was found."""
        return self.coverage.is_complete and not (self.fixes or self.what_ifs)

    @cached_property
    def paid_failures(self) -> PaidFailures | None:
        return PaidFailures.of(self.run.calls)

    @cached_property
    def has_prompts(self) -> bool:
        """Whether any span describes its prompt, without which no fix can be tried."""
        return any(call.has_prompt for call in self.bill.calls)

    @cached_property
    def models(self) -> Breakdown:
        return Breakdown.of_column(self.run.calls, "model")

    @cached_property
    def agents(self) -> Breakdown:
        return Breakdown.of_column(self.run.calls, "agent")

    @cached_property
    def conversations(self) -> Breakdown:
        return Breakdown.of_column(self.run.calls, "conversation")

    @cached_property
    def tools(self) -> list[ToolUse]:
        return tools_used(self.run.traces)

    @cached_property
    def time(self) -> TimeSpent:
        return TimeSpent.of(self.run.traces)

    @cached_property
    def errors(self) -> list[ErrorKind]:
        return errors_of(self.run.calls)

    @cached_property
    def early_stops(self) -> list[EarlyStop]:
        return early_stops(self.run.calls)

    @cached_property
    def rate_limits(self) -> list[LimitUse]:
        return limits_used(self.run.calls)

    @cached_property
    def cache(self) -> CacheSavings:
        return CacheSavings.of(self.run.calls)

    @cached_property
    def misses(self) -> list[Miss]:
        return misses_of(self.run.calls)

    @cached_property
    def telling_keys(self) -> list[str]:
        return telling_keys(self.run.calls)

    def as_json(self) -> dict[str, object]:
        """For `json_pieces`: rows stay objects, so that they can be encoded one at a time."""
        bill = self.bill
        return {
            "summary": self.summary,
            "runs": len(self.run.run_ids),
            "traces": len(self.run.traces),
            "fixes": rows_as_json(self.fixes),
            "autoCache": rows_as_json([self.auto_cache])[0] if self.auto_cache else None,
            "whatIfs": rows_as_json(self.what_ifs),
            "nothingToFix": self.has_nothing_to_fix,
            "coverage": self.coverage.as_json(),
            "paidFailures": rows_as_json([self.paid_failures])[0] if self.paid_failures else None,
            "parts": rows_as_json(self.parts),
            "costlyBlocks": rows_as_json(bill.costly_blocks),
            "unusedTools": rows_as_json(bill.unused_tools),
            "repeatedCalls": rows_as_json(bill.repeated_calls),
            "by": {breakdown.name: breakdown.as_json() for breakdown in self.by},
            "models": self.models.groups,
            "agents": self.agents.groups,
            "conversations": self.conversations.groups,
            "latency": [
                {"name": model.name, "calls": model.latency.calls, **latency_as_json(model.latency)}
                for model in self.models.groups
                if model.latency
            ],
            "time": self.time.total.as_json(),
            "timeByTool": {tool.name: round(tool.own_ms, 3) for tool in self.tools},
            "slowestTraces": self.time.slowest,
            "tools": self.tools,
            "errors": self.errors,
            "earlyStops": self.early_stops,
            "rateLimits": self.rate_limits,
            "cache": {
                "hitRate": self.summary["cacheHitRate"],
                "lostUsd": self.summary["cacheLostUsd"],
                **self.cache.as_json(),
                "lifetimes": rows_as_json([bill.lifetimes])[0] if bill.lifetimes else None,
                "misses": self.misses,
            },
            "warnings": self.run.warnings,
        }


class _Row(Protocol):
    def to_json(self) -> Mapping[str, object]: ...


def rows_as_json(rows: Iterable[_Row]) -> list[dict[str, object]]:
    """Parts, fixes and the like, with their dollars rounded as the summary's are."""
    return [
        {key: round(value, DOLLAR_DIGITS) if type(value) is float else value for key, value in fields.items()}
        for fields in (row.to_json() for row in rows)
    ]
