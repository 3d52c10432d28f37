"""The overview's tables: the terminal's rows, each with the address of its steps."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, TypeVar

from otel_claude_agent.analysis.groups import Breakdown, Group
from otel_claude_agent.analysis.latency import SLOWEST_TRACES
from otel_claude_agent.analysis.parts import Part
from otel_claude_agent.analysis.rate_limits import LimitUse
from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import NOTHING, duration, local_time, total_cost, visible
from otel_claude_agent.render import on_call, tables
from otel_claude_agent.render.page import filters
from otel_claude_agent.render.page.filters import list_address
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.table import Table, shares_of, shown_groups
from otel_claude_agent.runs.calls import MAIN_AGENT, NO_AGENT
from otel_claude_agent.runs.conversations import has_given_name
from otel_claude_agent.runs.traces import Node, Trace

MOST_ROWS = 500
"""How many rows a table has once it is unfolded."""
TRACES_AT_FIRST = 5

Item = TypeVar("Item")


class Row(NamedTuple):
    """A row of a table. The one that stands for all the rest has no address."""

    name: str
    figures: Sequence[str]
    address: str | None = None
    share: float = 0
    colour: str = ""
    remark: str = ""


class Ranking(NamedTuple):
    """A table, whose first heading is its title."""

    name: str
    """Its id in the page."""
    headings: Sequence[str]
    rows: list[Row]
    unfolded_rows: list[Row]
    """Empty if `rows` has them all."""
    notes: Sequence[str] = ()


class _Look(NamedTuple):
    """What the page adds to a row of the terminal's."""

    address: str
    colour: str = ""
    remark: str = ""


class Rankings:
    """Makes each table. One that would say nothing has no rows, and the template leaves it out."""

    def __init__(self, report: Report, palette: Palette, top: int) -> None:
        self._report, self._palette, self._top = report, palette, top
        self._asked_for = {breakdown.name for breakdown in report.by}

    def asked_for(self) -> Iterator[tuple[Ranking, Ranking, Ranking]]:
        """For each `--by`: the cost, the latency, and the failures and peaks."""
        for number, breakdown in enumerate(self._report.by, 1):
            look = partial(_look_of_group, breakdown)
            cost = partial(tables.cost_table, f"By {visible(breakdown.name)}", breakdown)
            load = partial(on_call.load_table, breakdown)
            notes = tables.unlabelled_notes(breakdown)
            yield (
                self._of_groups(f"by-{number}", cost, breakdown, look)._replace(notes=notes),
                self._latency(f"latency-by-{number}", breakdown, look),
                self._of_groups(f"peaks-by-{number}", load, breakdown, look),
            )

    def parts(self) -> Ranking:
        def look(part: Part) -> _Look:
            key = part.kind, part.name
            if part.kind == "tool_result" and part.name:
                return _Look(list_address(("tool", part.name), order="result"), self._palette.colour(key))
            return _Look(list_address(filters.part_facet(key)), self._palette.colour(key))

        return _ranking(
            "parts", partial(tables.part_table, self._report), self._palette.parts, look, self._top
        )

    def misses(self) -> Ranking:
        misses, advice = self._report.misses, tables.advice_for_misses(self._report)
        return _ranking(
            "misses",
            lambda top: tables.miss_table(misses, top, advice),
            misses,
            lambda miss: _Look(_first_of(miss.first_step, filters.miss_facet(miss.cause, miss.location))),
            self._top,
        )

    def about_failures(self) -> list[Ranking]:
        errors, limits = self._report.errors, on_call.limits_worth_showing(self._report)
        return [
            _ranking(
                "errors",
                partial(on_call.error_table, errors),
                errors,
                lambda kind: _Look(list_address(filters.error_facet(kind.type, kind.error_code))),
                self._top,
            ),
            self._failed_steps(),
            _ranking("limits", partial(on_call.limit_table, limits), limits, _look_of_limit, self._top),
        ]

    def about_time(self) -> list[Ranking]:
        report = self._report
        tools = _ranking(
            "tools",
            partial(tables.tool_table, report.tools),
            report.tools,
            lambda tool: _Look(list_address(("tool", tool.name))),
            self._top,
        )
        if "model" in self._asked_for:
            return [tools]
        return [self._latency("latency", report.models, partial(_look_of_column, "model")), tools]

    def about_traces(self) -> list[Ranking]:
        spent, top = self._report.time, min(self._top, TRACES_AT_FIRST)
        if spent.traces < 2:
            return []
        table_of = partial(on_call.slowest_table, spent)
        slowest = _ranking("slowest", table_of, spent.slowest, lambda slow: _look_of_trace(slow.trace), top)
        return [slowest, self._costliest_traces(top)]

    def about_cost(self) -> list[Ranking]:
        """A table with one row would only repeat the totals, and one of made-up names says nothing."""
        report = self._report
        wanted = [("model", report.models)]
        if any(group.name not in (NO_AGENT, MAIN_AGENT) for group in report.agents.groups):
            wanted.append(("agent", report.agents))
        if any(has_given_name(call.conversation) for call in report.run.calls):
            wanted.append(("conversation", report.conversations))
        return [
            self._of_groups(
                f"{key}s", partial(tables.cost_table, f"By {key}", each), each, partial(_look_of_column, key)
            )
            for key, each in wanted
            if key not in self._asked_for and len(each.groups) > 1
        ]

    def _of_groups(
        self,
        name: str,
        table_of: Callable[[int], Table],
        breakdown: Breakdown,
        look: Callable[[Group], _Look],
    ) -> Ranking:
        return _ranking(name, table_of, breakdown.groups, look, self._top, is_by_time=breakdown.is_by_time)

    def _latency(self, name: str, breakdown: Breakdown, look: Callable[[Group], _Look]) -> Ranking:
        timed = [group for group in shown_groups(breakdown, MOST_ROWS) if group.latency]
        only_timed = Breakdown(breakdown.keys, {group.values: group.calls for group in timed})
        return self._of_groups(name, partial(on_call.latency_table, only_timed), only_timed, look)

    def _failed_steps(self) -> Ranking:
        """Tools and agents. Model calls are in the table of errors."""
        by_facet: dict[filters.Facet, list[Node]] = {}
        for node in self._report.run.nodes():
            if node.error and node.number and not node.call:
                by_facet.setdefault(filters.failure_facet(node), []).append(node)
        kinds = sorted(by_facet.items(), key=lambda kind: -len(kind[1]))

        def table_of(top: int) -> Table:
            rows = [
                (visible(name), str(nodes[0].number), f"{len(nodes):,}") for (_, name), nodes in kinds[:top]
            ]
            shares = shares_of([len(nodes) for _, nodes in kinds[:top]])
            return Table(("Failed tools and agents", "First step", "Times"), rows, shares)

        return _ranking("failures", table_of, kinds, lambda kind: _Look(list_address(kind[0])), self._top)

    def _costliest_traces(self, top: int) -> Ranking:
        spends = ((trace, trace.spend()) for trace in self._report.run.traces)
        costliest = heapq.nlargest(SLOWEST_TRACES, spends, key=lambda pair: pair[1].cost_usd)
        costliest = [(trace, spend) for trace, spend in costliest if spend.cost_usd > 0]

        def table_of(top: int) -> Table:
            rows = [
                (
                    visible(trace.nodes[0].title),
                    f"{spend.calls:,}",
                    duration(trace.duration_ms),
                    total_cost(spend.as_json(), brief=True) or NOTHING,
                )
                for trace, spend in costliest[:top]
            ]
            shares = shares_of([spend.cost_usd for _, spend in costliest[:top]])
            return Table(("Costliest traces", "Calls", "Time", "Cost"), rows, shares)

        return _ranking("costliest", table_of, costliest, lambda pair: _look_of_trace(pair[0]), top)


def _ranking(
    name: str,
    table_of: Callable[[int], Table],
    items: Sequence[Item],
    look_of: Callable[[Item], _Look],
    top: int,
    *,
    is_by_time: bool = False,
) -> Ranking:
    """`table_of(n)` has a row for each of the first n items, or by time the last, and may add up the rest."""

    def rows_of(table: Table, most: int) -> list[Row]:
        shown = items[-most:] if is_by_time else items[:most]
        first = len(table.rows) - len(shown) if is_by_time else 0
        rows = [Row(cells[0], cells[1:]) for cells in table.rows]
        for position, item in enumerate(shown if rows else (), first):
            title, _, advice = rows[position].name.partition("\n")
            address, colour, remark = look_of(item)
            share = table.shares[position] if table.shares else 0
            rows[position] = Row(title, rows[position].figures, address, share, colour, remark or advice)
        if len(items) > len(rows) > 0 and len(rows) == len(shown):
            rest = f"{len(items) - len(shown):,} {'earlier' if is_by_time else 'more'}"
            rows.insert(0 if is_by_time else len(rows), Row(rest, [""] * (len(table.headings) - 1)))
        return rows

    most = max(top, MOST_ROWS)
    whole = table_of(most)
    if len(items) <= top:
        return Ranking(name, whole.headings, rows_of(whole, most), [])
    return Ranking(name, whole.headings, rows_of(table_of(top), top), rows_of(whole, most))


def _first_of(number: int, facet: filters.Facet) -> str:
    """The steps with a facet, and the first of them open."""
    return list_address(facet).replace("#steps", f"#step={number}", 1)


def _look_of_group(breakdown: Breakdown, group: Group) -> _Look:
    return _Look(list_address(*filters.where_facets(breakdown.where(group))))


def _look_of_column(key: str, group: Group) -> _Look:
    return _Look(list_address((key, group.name)))


def _look_of_trace(trace: Trace) -> _Look:
    address = list_address(("trace", trace.trace_id), panel=trace.trace_id)
    return _Look(address, remark=local_time(trace.start_ns))


def _look_of_limit(limit: LimitUse) -> _Look:
    """The model's calls in its busiest minute."""
    starts_ns = [call.start_ns for call, _ in limit.users] or [limit.peak.first_ns]
    since, until = (_second_of(time_ns) for time_ns in (min(starts_ns), max(starts_ns) + 10**9))
    return _Look(list_address(("model", limit.model), since=since, until=until))


def _second_of(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns // 10**9, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
