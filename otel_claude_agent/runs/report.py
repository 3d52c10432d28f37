"""What a saved run adds up to: by model, agent, conversation and tool, and what the cache did."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.runs.run import Node, Run
from otel_claude_agent.runs.summary import DOLLAR_DIGITS, Spend
from otel_claude_agent.spans import names


@dataclass(slots=True)
class Group:
    name: str
    spend: Spend

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, **self.spend.as_json()}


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
    """Of the first such call."""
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
        }


class Report:
    """Groups are ranked by cost, tools by calls, and misses by dollars lost."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.summary = run.summary.as_json()
        models: dict[str, list[Spend]] = defaultdict(list)
        agents: dict[str, list[Spend]] = defaultdict(list)
        conversations: dict[str, list[Spend]] = defaultdict(list)
        tools: dict[str, list[Node]] = defaultdict(list)
        misses: dict[tuple[str, str | None], Miss] = {}
        self.chats: list[Node] = []
        for trace in run.traces:
            for node in trace.nodes:
                if node.operation == names.EXECUTE_TOOL:
                    tools[node.name].append(node)
                elif node.operation == names.CHAT and node.spend:
                    self.chats.append(node)
                    models[node.name].append(node.spend)
                    agents[_agent_name(node.agent)].append(node.spend)
                    conversations[node.conversation or f"trace:{trace.trace_id}"].append(node.spend)
                    if fault := node.cache_fault:
                        miss = misses.setdefault(fault[:2], Miss(*fault, trace.trace_id))
                        miss.spend.add(node.spend)
                        if fault.offset is not None and (miss.offset is None or fault.offset < miss.offset):
                            miss.offset = fault.offset
        self.models, self.agents, self.conversations = map(_ranked, (models, agents, conversations))
        self.tools = [
            ToolUse(name, len(calls), sum(bool(call.error) for call in calls), Latency.of(calls))
            for name, calls in sorted(tools.items(), key=lambda item: (-len(item[1]), item[0]))
        ]
        self.misses = sorted(misses.values(), key=lambda miss: (-miss.spend.lost_usd, -miss.spend.calls))
        self.cache = self._cache()

    def as_json(self) -> dict[str, Any]:
        """For `json_pieces`: rows stay objects, so that they can be encoded one at a time."""
        return {
            "summary": self.summary,
            "traces": len(self.run.traces),
            "models": self.models,
            "agents": self.agents,
            "conversations": self.conversations,
            "tools": self.tools,
            "cache": {**self.cache, "misses": self.misses},
        }

    def _cache(self) -> dict[str, Any]:
        known = [chat.savings for chat in self.chats if chat.savings is not None]
        unknown = len(self.chats) - len(known)
        saved, premium = sum(each.reads_usd for each in known), sum(each.write_premium_usd for each in known)
        amounts = {"savedUsd": saved, "writePremiumUsd": premium, "netSavedUsd": saved - premium}
        is_known = saved or premium or not unknown
        return {
            "hitRate": self.summary["cacheHitRate"],
            **{key: round(amount, DOLLAR_DIGITS) if is_known else None for key, amount in amounts.items()},
            "callsWithUnknownSavings": unknown,
            "lostUsd": self.summary["cacheLostUsd"],
            "outcomes": dict(
                Counter(chat.cache_outcome for chat in self.chats if chat.cache_outcome).most_common()
            ),
        }


def _agent_name(agent: Node | None) -> str:
    if agent is None:
        return "(no agent)"
    return agent.name or ("(subagent)" if agent.depth else "(main agent)")


def _ranked(groups: dict[str, list[Spend]]) -> list[Group]:
    # There may be as many conversations as calls, so a group of one shares its call's record.
    ranked = [
        Group(name, calls[0] if len(calls) == 1 else Spend.total(calls)) for name, calls in groups.items()
    ]
    for measure in ("spend.tokens_in", "spend.cost_usd"):
        ranked.sort(key=attrgetter(measure), reverse=True)
    return ranked
