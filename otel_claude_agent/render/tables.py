"""A report in words and rows, the same for the terminal and the page. Every cell is safe to print."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.runs.comparison import MEASURES, Comparison, cells_of, whole
from otel_claude_agent.runs.report import Group, Miss, Report, ToolUse
from otel_claude_agent.runs.summary import Spend
from otel_claude_agent.runs.wording import (
    NOTHING,
    cache_fault,
    counted,
    dollars,
    duration,
    joined,
    percent,
    total_cost,
    visible,
)


class Table(NamedTuple):
    """The first column is text, and the others are figures."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    shares: Sequence[float] = ()
    """How large each row is, from 0 to 1, for a bar."""


def group_tables(report: Report, top: int) -> list[Table]:
    groups = {"Model": report.models, "Agent": report.agents, "Conversation": report.conversations}
    return [_groups(heading, ranked, top) for heading, ranked in groups.items() if ranked]


def tool_table(tools: list[ToolUse], top: int) -> Table:
    rows = [
        (visible(tool.name), f"{tool.calls:,}", f"{tool.errors:,}", *map(duration, tool.latency))
        for tool in tools[:top]
    ]
    if rest := tools[top:]:
        calls, errors = sum(tool.calls for tool in rest), sum(tool.errors for tool in rest)
        rows.append((f"{len(rest):,} more", f"{calls:,}", f"{errors:,}", "", "", "", ""))
    shares = _shares([tool.calls for tool in tools[:top]])
    return Table(("Tool", "Calls", "Errors", "p50", "p95", "p99", "Max"), rows, shares)


def miss_table(misses: list[Miss], top: int) -> Table:
    """A miss's cell has two lines: what happened, and the fix."""
    rows = []
    for miss in misses[:top]:
        fix = f"\nfix: {FIXES[miss.cause]}" if miss.cause in FIXES else ""
        rows.append(_miss_row(cache_fault(miss.cause, miss.location, miss.offset) + fix, miss.spend))
    if rest := misses[top:]:
        rows.append(_miss_row(f"{len(rest):,} more", Spend.total(miss.spend for miss in rest)))
    shares = _shares([miss.spend.lost_usd for miss in misses[:top]])
    return Table(("Cache miss", "Calls", "Lost"), rows, shares)


def comparison_tables(comparison: Comparison) -> list[Table]:
    rows = {
        key: [label, *cells_of(comparison.changes[key], written)]
        for key, (label, written) in MEASURES.items()
    }
    rows["costUsd"][1:3] = (
        total_cost(run.summary, brief=True) or NOTHING for run in (comparison.base, comparison.new)
    )
    rows["cacheHitRate"][3] = rows["cacheHitRate"][3].replace("%", " pts")
    tools = [(visible(name), *cells_of(change, whole)) for name, change in comparison.ranked_tools()]
    figures = ("Base", "New", "Change", "%")
    tables = Table(("", *figures), list(rows.values())), Table(("Calls per tool", *figures), tools)
    return [table for table in tables if table.rows]


def cache_sentences(report: Report) -> list[str]:
    cache, summary = report.cache, report.summary
    if cache["hitRate"] is None:
        return []
    read, written = summary["cacheReadTokens"], summary["cacheWriteTokens"]
    sentences = [f"Hit rate {percent(cache['hitRate'])} of input tokens: {read:,} read, {written:,} written."]
    if cache["savedUsd"] and not cache["writePremiumUsd"]:
        sentences.append(f"Reads saved {dollars(cache['savedUsd'])}.")
    elif cache["writePremiumUsd"]:
        net = cache["netSavedUsd"]
        sentences.append(
            f"{'Saved' if net >= 0 else 'Lost'} {dollars(abs(net))} net: reads saved "
            f"{dollars(cache['savedUsd'])}, writes cost {dollars(cache['writePremiumUsd'])} extra."
        )
    if unknown := cache["callsWithUnknownSavings"]:
        sentences.append(f"The savings of {counted(unknown, 'call')} at unknown rates are left out.")
    if outcomes := cache["outcomes"]:
        sentences.append(
            f"Outcomes: {joined(f'{visible(name)} {count:,}' for name, count in outcomes.items())}."
        )
    else:
        sentences.append("These spans carry no cache diagnosis, so misses are not listed.")
    return sentences


def caveats(report: Report) -> list[str]:
    unpriced = [visible(model.name) for model in report.models if model.spend.unpriced_calls]
    if not unpriced:
        return []
    listed = ", ".join(unpriced[:5]) + (", …" if len(unpriced) > 5 else "")
    return [f"No price is known for calls to {listed}. Costs marked + leave them out; --prices adds rates."]


def _groups(heading: str, groups: list[Group], top: int) -> Table:
    shown = groups[:top]
    shares = _shares([group.spend.cost_usd for group in shown])
    if rest := groups[top:]:
        shown.append(Group(f"{len(rest):,} more", Spend.total(group.spend for group in rest)))
    return Table((heading, "Calls", "In", "Cached", "Out", "Cost"), [*map(_group_row, shown)], shares)


def _group_row(group: Group) -> tuple[str, ...]:
    totals = group.spend.as_json()
    return (
        visible(group.name),
        f"{totals['modelCalls']:,}",
        f"{totals['tokensIn']:,}",
        NOTHING if totals["cacheHitRate"] is None else percent(totals["cacheHitRate"]),
        f"{totals['tokensOut']:,}",
        total_cost(totals, brief=True) or NOTHING,
    )


def _miss_row(label: str, spend: Spend) -> tuple[str, ...]:
    lost = {"costUsd": spend.lost_usd if spend.priced_calls else None, "unpricedCalls": spend.unpriced_calls}
    return label, f"{spend.calls:,}", total_cost(lost, brief=True) or NOTHING


def _shares(sizes: Sequence[float]) -> list[float]:
    largest = max(sizes, default=0)
    return [max(size, 0) / largest if largest > 0 else 0 for size in sizes]
