"""Why is it slow? The latency of model calls and tools, where the time went, and the slowest traces."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from otel_claude_agent.core.clock import MILLISECOND_NS
from otel_claude_agent.runs.busy_time import Interval, covered_ns
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans import names

SLOWEST_TRACES = 50
"""How many of the slowest traces a report lists."""

_DEEPEST_IN_A_TOOL = 64
"""How far above a step its tool is looked for. With no limit, one very deep trace would take for ever."""


class Percentiles(NamedTuple):
    """Milliseconds. Each percentile is a time that was measured: the one of the nearest rank."""

    p50: float
    p95: float
    p99: float
    max: float

    @classmethod
    def of(cls, times_ms: Iterable[float]) -> Percentiles:
        """There must be at least one time."""
        times = sorted(times_ms)
        return cls(*(round(times[math.ceil(len(times) * rank / 100) - 1], 3) for rank in (50, 95, 99, 100)))


class Latency(NamedTuple):
    """How long some model calls took, retries included."""

    calls: int
    whole: Percentiles
    first_chunk: Percentiles | None
    """Of those that were streamed."""

    @classmethod
    def of(cls, calls: Iterable[CallRow]) -> Latency | None:
        """None if no call was timed."""
        timed = list(filter(is_timed, calls))
        if not timed:
            return None
        first_chunks = [call.first_chunk_ms for call in timed if call.first_chunk_ms is not None]
        whole = Percentiles.of([call.latency_ms for call in timed])
        return cls(len(timed), whole, Percentiles.of(first_chunks) if first_chunks else None)


def is_timed(call: CallRow) -> bool:
    """A call that was turned down is not: it fails at once, and would make an outage look fast."""
    return not call.usage_source and not call.was_turned_down


def latency_as_json(latency: Latency | None) -> dict[str, float | None]:
    whole, first_chunk = (latency.whole, latency.first_chunk) if latency else (None, None)
    return {
        "p50Ms": whole.p50 if whole else None,
        "p95Ms": whole.p95 if whole else None,
        "p99Ms": whole.p99 if whole else None,
        "maxMs": whole.max if whole else None,
        "firstChunkP50Ms": first_chunk.p50 if first_chunk else None,
        "firstChunkP95Ms": first_chunk.p95 if first_chunk else None,
        "firstChunkP99Ms": first_chunk.p99 if first_chunk else None,
    }


@dataclass(slots=True)
class ToolUse:
    """The calls of one tool."""

    name: str
    calls: int
    errors: int
    latency: Percentiles
    own_ms: float
    """The time of all its calls together, less that of the model calls and tools that ran inside them."""
    slowest_step: int

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "calls": self.calls,
            "errors": self.errors,
            "latencyMs": self.latency._asdict(),
        }


def tools_used(traces: Iterable[Trace]) -> list[ToolUse]:
    """The most called first."""
    by_name: dict[str, list[Node]] = defaultdict(list)
    inside: dict[Node, list[Interval]] = defaultdict(list)
    for trace in traces:
        for node in trace.nodes:
            if node.operation == names.EXECUTE_TOOL:
                by_name[node.name].append(node)
            elif not node.call:
                continue
            tool = _tool_above(node)
            if tool:
                inside[tool].append((max(node.start_ns, tool.start_ns), min(node.end_ns, tool.end_ns)))
    inside_ns: dict[str, int] = defaultdict(int)
    for tool, intervals in inside.items():
        inside_ns[tool.name] += covered_ns(intervals)
    tools = [_use_of(name, calls, inside_ns[name]) for name, calls in by_name.items()]
    return sorted(tools, key=lambda tool: (-tool.calls, tool.name))


def _tool_above(node: Node) -> Node | None:
    above = node.parent
    for _ in range(_DEEPEST_IN_A_TOOL):
        if above is None or above.operation == names.EXECUTE_TOOL:
            return above
        above = above.parent
    return None


def _use_of(name: str, calls: list[Node], inside_ns: int) -> ToolUse:
    times_ms = [call.duration_ms for call in calls]
    return ToolUse(
        name,
        len(calls),
        sum(call.error is not None for call in calls),
        Percentiles.of(times_ms),
        sum(times_ms) - inside_ns / MILLISECOND_NS,
        calls[times_ms.index(max(times_ms))].number,
    )


class TimeSplit(NamedTuple):
    """Where the time of some traces went. Each moment counts once, for the first of these that fits."""

    model_ns: int = 0
    retry_wait_ns: int = 0
    tool_ns: int = 0
    other_ns: int = 0
    unknown_waits: int = 0
    """The retries whose wait was not recorded. That wait is in `model_ns`."""

    @classmethod
    def of(cls, trace: Trace) -> TimeSplit:
        calls: list[Interval] = []
        tools: list[Interval] = []
        has_retries = False
        for node in trace.nodes:
            if node.call:
                calls.append((node.start_ns, node.end_ns))
                has_retries = has_retries or bool(node.call.retries)
            elif node.operation == names.EXECUTE_TOOL:
                tools.append((node.start_ns, node.end_ns))
        calls_ns = covered_ns(calls)
        busy_ns = covered_ns(calls + tools) if tools else calls_ns
        split = cls(calls_ns, 0, busy_ns - calls_ns, trace.end_ns - trace.start_ns - busy_ns)
        return split._with_waits(trace.calls()) if has_retries else split

    def _with_waits(self, calls: list[CallRow]) -> TimeSplit:
        model_ns = covered_ns([attempt for call in calls for attempt in _attempts_of(call)])
        unknown = sum(retry.wait_ms is None for call in calls for retry in call.retries)
        return self._replace(model_ns=model_ns, retry_wait_ns=self.model_ns - model_ns, unknown_waits=unknown)

    @property
    def whole_ns(self) -> int:
        return self.model_ns + self.retry_wait_ns + self.tool_ns + self.other_ns

    def as_json(self) -> dict[str, float | None]:
        is_wait_known = self.retry_wait_ns or not self.unknown_waits
        return {
            "modelMs": _milliseconds(self.model_ns),
            "toolMs": _milliseconds(self.tool_ns),
            "retryWaitMs": _milliseconds(self.retry_wait_ns) if is_wait_known else None,
            "otherMs": _milliseconds(self.other_ns),
            **({"unknownWaits": self.unknown_waits} if self.unknown_waits else {}),
        }


def waits_of(call: CallRow) -> list[Interval]:
    """When a call was waiting to retry, in the order of time, as far as its span tells."""
    waits = []
    for retry in call.retries:
        if retry.time_ns is not None and retry.wait_ms:
            start_ns = max(retry.time_ns, call.start_ns)
            end_ns = min(retry.time_ns + round(retry.wait_ms * MILLISECOND_NS), call.end_ns)
            if start_ns < end_ns:
                waits.append((start_ns, end_ns))
    return sorted(waits)


def _attempts_of(call: CallRow) -> Iterator[Interval]:
    start_ns = call.start_ns
    for wait_start_ns, wait_end_ns in waits_of(call):
        yield start_ns, wait_start_ns
        start_ns = max(start_ns, wait_end_ns)
    yield start_ns, call.end_ns


class SlowTrace(NamedTuple):
    """One of the slowest traces."""

    trace: Trace
    split: TimeSplit

    @property
    def name(self) -> str:
        """That of its root, which in a server is the route."""
        return self.trace.nodes[0].title

    @property
    def first_step(self) -> int:
        return next(node.number for node in self.trace.nodes if node.number)

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "traceId": self.trace.trace_id,
            "firstStep": self.first_step,
            "durationMs": _milliseconds(self.split.whole_ns),
            **self.split.as_json(),
        }


class TimeSpent(NamedTuple):
    """The time of all the traces that have a model call, a tool call or an agent."""

    traces: int
    total: TimeSplit
    slowest: list[SlowTrace]

    @classmethod
    def of(cls, traces: Iterable[Trace]) -> TimeSpent:
        counted = [trace for trace in traces if any(node.number for node in trace.nodes)]
        total = TimeSplit(*map(sum, zip(*map(TimeSplit.of, counted), strict=True)))
        slowest = heapq.nlargest(SLOWEST_TRACES, counted, key=lambda trace: trace.end_ns - trace.start_ns)
        return cls(len(counted), total, [SlowTrace(trace, TimeSplit.of(trace)) for trace in slowest])


def _milliseconds(time_ns: int) -> float:
    return round(time_ns / MILLISECOND_NS, 3)
