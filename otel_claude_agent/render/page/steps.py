"""A run's traces and steps as the rows that the page's scripts list, filter and add up."""

from __future__ import annotations

import time
from collections.abc import Iterator
from operator import attrgetter

from otel_claude_agent.analysis.latency import TimeSplit, is_timed, waits_of
from otel_claude_agent.analysis.parts import PartKey
from otel_claude_agent.analysis.report import Report
from otel_claude_agent.analysis.tool_results import tool_results
from otel_claude_agent.core.wording import cache_fault, visible
from otel_claude_agent.render.page.details import Details
from otel_claude_agent.render.page.embedding import script_json
from otel_claude_agent.render.page.filters import Facets, whole_text
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.page.rows import (
    FIELDS,
    CallCounts,
    CallFigures,
    ResultFigures,
    RunData,
    StepRow,
    TraceRow,
)
from otel_claude_agent.render.page.stores import MAX_CONTENT_CHARACTERS, Store, Texts
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.step_archive import StepArchive
from otel_claude_agent.runs.summary import DOLLAR_DIGITS, Spend
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans import names

MAX_STEPS = 400_000
"""Browsers cannot scroll through a list that is much longer."""
MAX_DETAILED_STEPS = 25_000
"""A step's details take ten times the room of its row."""
MOST_KEYS = 30
"""The page filters by so many keys of `--where`, besides those of `--by`. Each costs time for every step."""

_KINDS = {names.CHAT: "chat", names.EXECUTE_TOOL: "tool", names.INVOKE_AGENT: "agent", None: "other"}


class Steps:
    """Every step has a row. Those of the traces that matter most also have their details."""

    def __init__(self, report: Report, archive: StepArchive, palette: Palette, include_content: bool) -> None:
        self._report, self._palette, self._include_content = report, palette, include_content
        self._start_ns = report.run.traces[0].start_ns
        self._texts, self._call_counts = Texts(), Store[CallCounts]()
        asked_for = [key for breakdown in report.by for key in breakdown.keys]
        self._facets = Facets([*asked_for, *report.telling_keys[-MOST_KEYS:]])

        traces = [_worth_listing(trace) for trace in report.run.traces]
        traces = [trace for trace in traces if _has_steps(trace)] or traces
        self._total = _count(traces)
        self._traces = _within(MAX_STEPS, traces)
        detailed = [node for trace in _within(MAX_DETAILED_STEPS, self._traces) for node in trace.nodes]
        self._detailed_count = len(detailed)

        calls = [node.call for node in detailed if node.call and node.call.is_billed]
        self._layers: dict[CallRow, list[int]] = {}
        self._parts: dict[CallRow, tuple[PartKey, ...]] = {}
        for call, context in report.bill.contexts(calls):
            self._layers[call], self._parts[call] = palette.layered(context), tuple(context)
        self._results = tool_results(detailed)
        self._details = Details(report, self._texts, palette, include_content)
        self._details.add(detailed, archive)

    def warnings(self) -> Iterator[str]:
        choice = "from the traces that failed or cost most. --since, --until and --where choose others."
        if _count(self._traces) < self._total:
            yield (
                f"The list, the charts and a filter's totals have {_count(self._traces):,} of "
                f"{self._total:,} steps, {choice}"
            )
        if self._detailed_count < _count(self._traces):
            yield (
                f"Attributes, prompts and the sizes of results are here for {self._detailed_count:,} of "
                f"{self._total:,} steps, {choice}"
            )
        if self._texts.is_cut:
            yield f"Content beyond {MAX_CONTENT_CHARACTERS:,} characters is left out. show --step has it."

    def detail_lines(self) -> list[str]:
        return self._details.lines

    def trace_lines(self) -> Iterator[str]:
        """For each trace, the JSON of its row and those of its steps. Go through them before `run_data`."""
        for trace in self._traces:
            facet_sets = self._facets.of_trace(trace, self._parts)
            yield script_json((self._trace_row(trace), list(map(self._step_row, trace.nodes, facet_sets))))

    def run_data(self) -> str:
        details = self._details
        data = RunData(
            fields=FIELDS,
            start_ms=self._start_ns / 1e6,
            zones=self._zones(),
            has_content=self._include_content,
            has_all_steps=_count(self._traces) == self._total,
            has_all_details=self._detailed_count == self._total,
            summary=self._report.summary,
            net_saved_usd=self._report.cache.net_saved_usd,
            layers=self._palette.layers(),
            texts=self._texts.values(),
            call_counts=self._call_counts.values(),
            facets=self._facets.values(),
            facet_sets=self._facets.sets.values(),
            attribute_names=details.attribute_names.values(),
            blocks=details.prompts.blocks.values(),
            prefixes=details.prompts.prefixes.values(),
            pieces=details.content.pieces.values(),
            messages=details.content.messages.values(),
            histories=details.content.histories.values(),
        )
        return script_json(data)

    def _trace_row(self, trace: Trace) -> TraceRow:
        split = TimeSplit.of(trace)
        times_ns = split.whole_ns, split.model_ns, split.tool_ns, split.retry_wait_ns, split.other_ns
        start_ms = _milliseconds(trace.start_ns - self._start_ns)
        return TraceRow(whole_text(trace.trace_id), len(trace.nodes), start_ms, *map(_milliseconds, times_ns))

    def _step_row(self, node: Node, facet_set: int) -> StepRow:
        texts = self._texts
        return StepRow(
            number=node.number,
            kind=texts.add(_KINDS[node.operation]),
            name=texts.add(visible(node.name or node.title)),
            level=node.level,
            start_ms=_milliseconds(node.start_ns - self._start_ns),
            ms=_milliseconds(node.end_ns - node.start_ns),
            error=texts.add(visible(node.error)) if node.error else None,
            conversation=texts.add(whole_text(node.conversation)) if node.conversation else None,
            facet_set=facet_set,
            call_figures=self._call_figures(node.call) if node.call else None,
            result_figures=self._result_figures(node),
            detail_line=self._details.line_of.get(node),
            preview=self._details.previews.get(node),
        )

    def _call_figures(self, call: CallRow) -> CallFigures:
        spend, usage = Spend.of([call]), call.usage
        doubts = spend.unpriced_calls, spend.partial_calls, spend.simulated_calls, spend.estimated_calls
        return CallFigures(
            tokens_in=call.tokens_in,
            tokens_out=call.tokens_out,
            cache_read=usage.cache_read_tokens,
            cache_write=usage.cache_write_tokens,
            thinking=usage.thinking_tokens,
            usd=round(call.cost_usd, DOLLAR_DIGITS) if call.is_priced else None,
            counts_as=self._call_counts.add(CallCounts(spend.calls, *doubts, int(is_timed(call)))),
            first_chunk_ms=None if call.first_chunk_ms is None else round(call.first_chunk_ms, 3),
            retries=len(call.retries),
            waits=[
                (_milliseconds(start_ns - call.start_ns), _milliseconds(end_ns - call.start_ns))
                for start_ns, end_ns in waits_of(call)
            ],
            miss=self._texts.add(cache_fault(*call.cache_fault)) if call.cache_fault else None,
            lost_usd=round(spend.lost_usd, DOLLAR_DIGITS),
            request_id=self._texts.add_if_any(call.request_id),
            context=self._layers.get(call, []),
        )

    def _result_figures(self, node: Node) -> ResultFigures | None:
        if node not in self._results:
            return None
        part, is_matched_by_order = self._results[node]
        return ResultFigures(
            round(part.tokens), part.calls, round(part.cost_usd, DOLLAR_DIGITS), is_matched_by_order
        )

    def _zones(self) -> list[tuple[float, int, str]]:
        """The page shows the times that the terminal shows, wherever it is opened."""
        zones: list[tuple[float, int, str]] = []
        for trace in self._traces:
            local = time.localtime(trace.start_ns // 10**9)
            if not zones or zones[-1][1] != local.tm_gmtoff:
                zones.append((_milliseconds(trace.start_ns - self._start_ns), local.tm_gmtoff, local.tm_zone))
        return zones


def _worth_listing(trace: Trace) -> Trace:
    """Its essentials, over the time of the whole trace, which is what the report's figures are of."""
    essentials = trace.essentials() or trace
    if essentials is trace:
        return trace
    return Trace(trace.trace_id, essentials.nodes, trace.start_ns, trace.end_ns)


def _has_steps(trace: Trace) -> bool:
    return any(node.number for node in trace.nodes)


def _count(traces: list[Trace]) -> int:
    return sum(len(trace.nodes) for trace in traces)


def _within(room: int, traces: list[Trace]) -> list[Trace]:
    """The traces that fit. Of one that is too long by itself, its start."""
    if _count(traces) <= room:
        return traces
    kept: list[Trace] = []
    for trace in _by_importance(traces):
        if len(trace.nodes) <= room or not kept:
            kept.append(trace if len(trace.nodes) <= room else Trace.of(trace.nodes[:room]))
            room -= len(kept[-1].nodes)
    return sorted(kept, key=attrgetter("start_ns"))


def _by_importance(traces: list[Trace]) -> Iterator[Trace]:
    """The costliest and those with a failure take turns, so that neither kind crowds out the other."""
    costliest = sorted(traces, key=lambda trace: -trace.spend().cost_usd)
    failed = [trace for trace in costliest if any(node.error for node in trace.nodes)]
    given: set[int] = set()
    for position, costly in enumerate(costliest):
        for trace in (*failed[position : position + 1], costly):
            if id(trace) not in given:
                given.add(id(trace))
                yield trace


def _milliseconds(time_ns: int) -> float:
    return round(time_ns / 1e6, 3)
