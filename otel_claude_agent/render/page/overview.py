"""What the page opens on: the totals, the bill's parts, the fixes, and the steps that are worth a look."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import (
    NOTHING,
    at_least,
    cache_fault,
    counted,
    dollars,
    duration,
    joined,
    listed,
    local_time,
    money,
    percent,
    total_cost,
    visible,
)
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.page.steps import Steps
from otel_claude_agent.render.table import Table
from otel_claude_agent.render.tables import (
    cache_sentences,
    fixes_outcome,
    group_tables,
    large_blocks,
    part_table,
    tool_table,
)
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.traces import Node

_NO_PROMPTS = "No span describes its prompt's blocks, so no fix could be tried."
_FINDINGS_OF_A_KIND = 3
_MADE_UP_NAME = re.compile(r"^(trace:[0-9a-f]{8})[0-9a-f]{24}$")
"""Its start is enough to tell such conversations apart, and for --conversation."""


class Ranking(NamedTuple):
    table: Table
    links: Sequence[str | None] = ()
    colours: Sequence[str] = ()
    remarks: Sequence[str] = ()


class Lead(NamedTuple):
    """A fix, or a step to look at."""

    text: str
    remark: str
    figure: str
    tag: str = ""
    link: str | None = None


class Overview:
    def __init__(self, report: Report, steps: Steps, palette: Palette, top: int) -> None:
        self._report, self._steps, self._palette, self._top = report, steps, palette, top
        self.tiles = self._tiles()
        self.parts = self._parts()
        self.fixes = [
            Lead(
                visible(fix.advice, 2000),
                visible(listed(fix.sites, 3), 400),
                f"saves {'about ' * fix.is_extrapolated}{money(fix.saves_usd)}",
            )
            for fix in report.fixes
        ]
        self.outcome = fixes_outcome(report) if report.has_prompts else _NO_PROMPTS
        self.findings = [
            *self._large_blocks(),
            *self._loops(),
            *self._misses(),
            *self._failures(),
            *self._unused(),
        ]
        self.cache = cache_sentences(report)
        self.rankings = self._rankings()

    def _tiles(self) -> list[tuple[str, str, str]]:
        summary, saved = self._report.summary, self._report.cache.net_saved_usd
        unpriced, partial, hit_rate = (
            summary["unpricedCalls"],
            summary["partialCalls"],
            summary["cacheHitRate"],
        )
        doubts = (
            unpriced and f"without {counted(unpriced, 'unpriced call')}",
            partial and f"output unknown for {counted(partial, 'call')}",
            summary["simulatedCalls"] and f"simulated for {counted(summary['simulatedCalls'], 'call')}",
            summary["estimatedCalls"] and f"estimated for {counted(summary['estimatedCalls'], 'call')}",
        )
        return [
            ("Cost", total_cost(summary, brief=True) or NOTHING, joined(doubts)),
            (
                "Tokens in",
                f"{summary['tokensIn']:,}",
                f"{at_least(format(summary['tokensOut'], ','), partial)} out",
            ),
            (
                "Cache hit rate",
                NOTHING if hit_rate is None else percent(hit_rate),
                f"{dollars(abs(saved))} {'saved' if saved > 0 else 'lost'}, net" if saved else "",
            ),
            ("Model calls", f"{summary['modelCalls']:,}", f"{summary['modelErrors']:,} failed"),
            ("Tool calls", f"{summary['toolCalls']:,}", f"{summary['toolErrors']:,} failed"),
            ("Duration", duration(summary["totalDurationMs"]), "idle time left out"),
        ]

    def _parts(self) -> Ranking:
        shown = self._palette.parts[: self._top]
        links = [
            _list_of(part.name, only="tool", order="added") if part.kind == "tool_result" else None
            for part in shown
        ]
        colours = [self._palette.colour((part.kind, part.name)) for part in shown]
        table = part_table(self._report, self._top)
        return Ranking(table._replace(headings=("Part", *table.headings[1:])), links, colours)

    def _link(self, number: int | None, **options: str) -> str | None:
        """None for a step that the page has no room for."""
        return "#" + urlencode({"step": number, **options}) if number in self._steps.numbered else None

    def _large_blocks(self) -> Iterator[Lead]:
        for block in large_blocks(self._report.bill)[:_FINDINGS_OF_A_KIND]:
            part, number = block.part, block.first_call.step
            name = f"a result of {visible(part.name)}" if part.name else f"{block.location} ({part.kind})"
            remark = (
                f"in step {number}"
                if part.calls == 1
                else f"sent {part.calls:,} times, first in step {number}"
            )
            link = self._link(number, block=block.location)
            yield Lead(f"{part.tokens:,.0f} tokens in {name}", remark, dollars(part.cost_usd), "Large", link)

    def _loops(self) -> Iterator[Lead]:
        for loop in self._report.bill.repeated_calls[:_FINDINGS_OF_A_KIND]:
            number = self._tool_call_before(loop.first_call, loop.name)
            text = f"{visible(loop.name or 'A tool')} was called {loop.times:,} times with the same arguments"
            link = self._link(number, find=visible(loop.name or ""), only="tool")
            yield Lead(text, f"first in step {number}", dollars(loop.cost_usd), "Loop", link)

    def _tool_call_before(self, call: CallRow, name: str | None) -> int | None:
        tools = self._steps.tools_before.get(call.step or 0, ())
        return next((tool.number for tool in tools if tool.name == name), call.step)

    def _misses(self) -> Iterator[Lead]:
        misses = self._report.misses
        for miss in misses[:_FINDINGS_OF_A_KIND]:
            calls, lost = miss.spend.calls, miss.lost_usd
            remark = f"{'' if calls == 1 else f'{calls:,} calls, first '}in step {miss.first_step}"
            text = cache_fault(miss.cause, miss.location, miss.offset)
            yield Lead(
                text, remark, NOTHING if lost is None else dollars(lost), "Miss", self._link(miss.first_step)
            )
        if rest := misses[_FINDINGS_OF_A_KIND:]:
            calls, lost = sum(miss.spend.calls for miss in rest), sum(miss.spend.lost_usd for miss in rest)
            yield Lead(
                f"{counted(calls, 'other call')}", "", dollars(lost), "Miss", _list_of(None, only="miss")
            )

    def _failures(self) -> Iterator[Lead]:
        failures: dict[tuple[str, str], list[Node]] = defaultdict(list)
        for node in self._report.run.nodes():
            if node.error and node.number:
                failures[node.name or node.title, node.error].append(node)
        for (name, error), nodes in heapq.nlargest(
            _FINDINGS_OF_A_KIND, failures.items(), lambda item: len(item[1])
        ):
            number = nodes[0].number
            remark = f"{'' if len(nodes) == 1 else f'{len(nodes):,} times, first '}in step {number}"
            yield Lead(
                f"{visible(name)}: {visible(error)}", remark, "", "Failed", self._link(number, only="error")
            )

    def _unused(self) -> Iterator[Lead]:
        if tools := self._report.bill.unused_tools:
            unused = visible(listed([tool.name for tool in tools], 8), 400)
            cost = dollars(sum(tool.cost_usd for tool in tools))
            yield Lead(f"{counted(len(tools), 'tool')} offered and never called", unused, cost, "Unused")

    def _rankings(self) -> dict[str, Ranking]:
        report, top = self._report, self._top
        tables = {table.headings[0]: table for table in group_tables(report, top)}
        rankings = {}
        if conversations := tables.pop("Conversation", None):
            shown = report.conversations.groups[:top]
            links = [_list_of(None, conversation=group.name) for group in shown]
            firsts = filter(None, (report.run.step(group.first_step) for group in shown))
            remarks = [joined((f"from step {node.number}", visible(node.site or ""))) for node in firsts]
            rows = [(_MADE_UP_NAME.sub(r"\1", name), *figures) for name, *figures in conversations.rows]
            rankings["Conversations"] = Ranking(conversations._replace(rows=rows), links, remarks=remarks)
        rankings["Traces"] = self._traces()
        rankings["Tools"] = Ranking(
            tool_table(report.tools, top), [_list_of(tool.name, only="tool") for tool in report.tools[:top]]
        )
        headings = {"Model": "Models", "Agent": "Agents"}
        return rankings | {headings.get(key, key): Ranking(table) for key, table in tables.items()}

    def _traces(self) -> Ranking:
        traces = self._steps.traces
        spends = heapq.nlargest(
            self._top, ((each, each.spend()) for each in traces), lambda pair: pair[1].cost_usd
        )
        rows = [
            (
                visible(trace.nodes[0].name or trace.nodes[0].title),
                f"{len(trace.nodes):,}",
                duration(trace.duration_ms),
                total_cost(spend.as_json(), brief=True) or NOTHING,
            )
            for trace, spend in spends
        ]
        links = [self._steps.link(trace.nodes[0]) for trace, _ in spends]
        if rest := len(traces) - len(rows):
            rows.append((f"{rest:,} more", "", "", ""))
            links.append("#steps")
        shares = [spend.cost_usd / spends[0][1].cost_usd for _, spend in spends if spend.cost_usd > 0]
        starts = [
            joined((trace.nodes[0].number and f"step {trace.nodes[0].number}", local_time(trace.start_ns)))
            for trace, _ in spends
        ]
        return Ranking(Table(("Trace", "Steps", "Time", "Cost"), rows, shares), links, remarks=starts)


def _list_of(name: str | None, **filters: str) -> str:
    """The address of the list of steps, filtered."""
    return "#steps&" + urlencode({"find": visible(name or ""), **filters}, errors="replace")
