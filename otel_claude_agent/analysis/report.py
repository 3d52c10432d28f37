"""What a saved run adds up to: its fixes, the parts of its bill, its groups, its tools and its cache."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from otel_claude_agent.analysis.billed_run import BilledRun
from otel_claude_agent.analysis.fixes import find_fixes
from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.grouping import value_of
from otel_claude_agent.runs.summary import DOLLAR_DIGITS, Spend
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names


@dataclass(slots=True)
class Group:
    name: str
    spend: Spend
    first_step: int = 0

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, **self.spend.as_json(), "firstStep": self.first_step}


class Latency(NamedTuple):
    """Milliseconds. Each percentile is a time that was measured: the one of the nearest rank."""

    p50: float
    p95: float
    p99: float
    max: float

    @classmethod
    def of(cls, nodes: list[Node]) -> Latency:
        times = sorted(node.duration_ms for node in nodes)
        return cls(*(round(times[math.ceil(len(times) * rank / 100) - 1], 3) for rank in (50, 95, 99, 100)))


@dataclass(slots=True)
class ToolUse:
    name: str
    calls: int
    errors: int
    latency: Latency

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "calls": self.calls,
            "errors": self.errors,
            "latencyMs": self.latency._asdict(),
        }


@dataclass(slots=True)
class Miss:
    """The calls on which the cache went wrong for one cause, at one place."""

    cause: str
    location: str | None
    offset: int | None
    """Of the earliest change in that block."""
    trace_id: str
    first_step: int
    """These two are of the first such call."""
    spend: Spend = field(default_factory=Spend)

    @property
    def lost_usd(self) -> float | None:
        return round(self.spend.lost_usd, DOLLAR_DIGITS) if self.spend.priced_calls else None

    def as_json(self) -> dict[str, Any]:
        return {
            "cause": self.cause,
            "location": self.location,
            "offset": self.offset,
            "calls": self.spend.calls,
            "lostUsd": self.lost_usd,
            "unpricedCalls": self.spend.unpriced_calls,
            "fix": FIXES.get(self.cause),
            "traceId": self.trace_id,
            "firstStep": self.first_step,
        }


class Report:
    """Needs the run's bill. Groups are ranked by cost, tools by calls, and misses by dollars lost."""

    def __init__(self, billed: BilledRun, by: Iterable[str] = ()) -> None:
        self.run, self.bill = run, bill = billed
        self.summary = run.summary.as_json()
        self.parts = bill.parts
        self.fixes = find_fixes(bill)
        self.has_prompts = any(call.has_prompt for call in bill.calls)
        """Whether any span describes its prompt, without which no fix can be tried."""
        self.models = _grouped(run.calls, attrgetter("model"))
        self.agents = _grouped(run.calls, attrgetter("agent"))
        self.conversations = _grouped(run.calls, attrgetter("conversation"))
        self.by = {key: _grouped(run.calls, partial(value_of, key=key)) for key in by}
        self.tools = _tools(run.nodes())
        self.misses = _misses(run.calls)
        self.cache = self._cache()

    def as_json(self) -> dict[str, Any]:
        """For `json_pieces`: groups stay objects, so that they can be encoded one at a time."""
        bill = self.bill
        return {
            "summary": self.summary,
            "runs": len(self.run.run_ids),
            "traces": len(self.run.traces),
            "fixes": rows_as_json(self.fixes),
            "parts": rows_as_json(self.parts),
            "costlyBlocks": rows_as_json(bill.costly_blocks),
            "unusedTools": rows_as_json(bill.unused_tools),
            "repeatedCalls": rows_as_json(bill.repeated_calls),
            "by": self.by,
            "models": self.models,
            "agents": self.agents,
            "conversations": self.conversations,
            "tools": self.tools,
            "cache": {**self.cache, "misses": self.misses},
        }

    def _cache(self) -> dict[str, Any]:
        saved, premium, unknown = 0.0, 0.0, 0
        for call in self.bill.calls:
            usage, (fresh, _, read, write, write_1h) = call.usage, call.rates
            if usage.is_billed and (usage.cache_read_tokens or usage.cache_write_tokens):
                # Against the same call with no cache, at the rates that it was billed at.
                factor, for_an_hour = call.price_factor, usage.cache_write_1h_tokens * (write_1h - write)
                saved += factor * usage.cache_read_tokens * (fresh - read)
                premium += factor * (usage.cache_write_tokens * (write - fresh) + for_an_hour)
                unknown += not fresh
        amounts = {"savedUsd": saved, "writePremiumUsd": premium, "netSavedUsd": saved - premium}
        is_known = saved or premium or not unknown
        return {
            "hitRate": self.summary["cacheHitRate"],
            **{key: round(amount, DOLLAR_DIGITS) if is_known else None for key, amount in amounts.items()},
            "callsWithUnknownSavings": unknown,
            "lostUsd": self.summary["cacheLostUsd"],
            "lifetimes": rows_as_json([self.bill.lifetimes])[0] if self.bill.lifetimes else None,
            "outcomes": dict(
                Counter(call.cache_outcome for call in self.run.calls if call.cache_outcome).most_common()
            ),
        }


def rows_as_json(rows: Iterable[Any]) -> list[dict[str, Any]]:
    """Parts, fixes and the like, with their dollars rounded as the summary's are."""
    return [
        {key: round(value, DOLLAR_DIGITS) if type(value) is float else value for key, value in fields.items()}
        for fields in (row.to_json() for row in rows)
    ]


def _grouped(calls: list[CallRow], name_of: Callable[[CallRow], str]) -> list[Group]:
    groups: dict[str, list[CallRow]] = defaultdict(list)
    for call in calls:
        groups[name_of(call)].append(call)
    ranked = [Group(name, Spend.of(rows), rows[0].step or 0) for name, rows in groups.items()]
    for measure in ("spend.tokens_in", "spend.cost_usd"):
        ranked.sort(key=attrgetter(measure), reverse=True)
    return ranked


def _tools(nodes: Iterable[Node]) -> list[ToolUse]:
    tools: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.operation == names.EXECUTE_TOOL:
            tools[node.name].append(node)
    return [
        ToolUse(name, len(calls), sum(bool(call.error) for call in calls), Latency.of(calls))
        for name, calls in sorted(tools.items(), key=lambda item: (-len(item[1]), item[0]))
    ]


def _misses(calls: list[CallRow]) -> list[Miss]:
    misses: dict[tuple[str, str | None], Miss] = {}
    for call in calls:
        if fault := call.cache_fault:
            miss = misses.get(fault[:2]) or misses.setdefault(
                fault[:2], Miss(*fault, call.trace_id, call.step or 0)
            )
            miss.spend.add_call(call)
            if fault.offset is not None and (miss.offset is None or fault.offset < miss.offset):
                miss.offset = fault.offset
    return sorted(misses.values(), key=lambda miss: (-miss.spend.lost_usd, -miss.spend.calls))
