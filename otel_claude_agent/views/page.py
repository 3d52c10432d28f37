"""A report as one page, with no script and nothing to fetch."""

import heapq
from collections.abc import Iterator, Sequence
from html import escape

from otel_claude_agent.views.node import Node
from otel_claude_agent.views.page_charts import time_charts
from otel_claude_agent.views.page_style import STYLE
from otel_claude_agent.views.report import Report
from otel_claude_agent.views.tables import (
    NOTHING,
    Table,
    cache_sentences,
    caveats,
    group_tables,
    miss_table,
    tool_table,
)
from otel_claude_agent.views.trace import Trace
from otel_claude_agent.views.wording import (
    cache_fault,
    counted,
    dollars,
    duration,
    joined,
    local_time,
    percent,
    total_cost,
    visible,
)

MAX_TRACES, MAX_STEPS_OF_A_TRACE, MAX_STEPS = 100, 1000, 5000
"""What the waterfall draws. The figures above it cover everything."""
_OPEN_STEPS = 150
_DEEPEST = 16
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(report: Report, files: Sequence[str], warnings: Sequence[str], top: int) -> str:
    traces = report.run.traces
    title = escape(visible(", ".join(files), 120))
    about = joined((title, counted(len(traces), "trace"), f"from {local_time(traces[0].start_ns)}"))
    cache = "".join(f"<p>{escape(sentence)}</p>" for sentence in cache_sentences(report))
    parts = (
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Claude run report: {title}</title><style>{STYLE}</style>",
        f'<main><h1>Claude run report</h1><p class="quiet">{about}</p>',
        *(f'<p class="warning">{escape(warning)}</p>' for warning in (*warnings, *caveats(report))),
        f'<dl class="tiles">{"".join(_tiles(report))}</dl>',
        time_charts(report.chats),
        _section("Prompt cache", cache + _table(miss_table(report.misses, top), "lost")),
        _section("Cost and tokens", "".join(_table(table, "chat") for table in group_tables(report, top))),
        _section("Tools", _table(tool_table(report.tools, top), "execute_tool")),
        _section("Waterfall", "".join(_waterfalls(traces))),
        "</main></html>\n",
    )
    return "\n".join(parts)


def _section(heading: str, body: str) -> str:
    return body and f"<section><h2>{heading}</h2>{body}</section>"


def _tiles(report: Report) -> Iterator[str]:
    summary, saved = report.summary, report.cache["netSavedUsd"]
    unpriced, partial, hit_rate = summary["unpricedCalls"], summary["partialCalls"], summary["cacheHitRate"]
    left_out = (
        unpriced and f"without {counted(unpriced, 'unpriced call')}",
        partial and f"output unknown for {counted(partial, 'call')}",
    )
    tiles = (
        ("Cost", total_cost(summary, brief=True) or NOTHING, joined(left_out)),
        ("Tokens in", f"{summary['tokensIn']:,}", f"{summary['tokensOut']:,} out"),
        (
            "Cache hit rate",
            NOTHING if hit_rate is None else percent(hit_rate),
            f"{dollars(abs(saved))} {'saved' if saved > 0 else 'lost'}, net" if saved else "",
        ),
        ("Model calls", f"{summary['modelCalls']:,}", f"{summary['modelErrors']:,} failed"),
        ("Tool calls", f"{summary['toolCalls']:,}", f"{summary['toolErrors']:,} failed"),
        ("Duration", duration(summary["totalDurationMs"]), "idle time left out"),
    )
    for name, figure, remark in tiles:
        yield f"<div><dt>{name}</dt><dd>{escape(figure)}<small>{escape(remark)}</small></dd></div>"


def _table(table: Table, hue: str) -> str:
    rows = []
    for position, (label, *figures) in enumerate(table.rows):
        name, _, remark = escape(label).partition("\n")
        share = table.shares[position] if position < len(table.shares) else 0
        bar = _bar(hue, 0, share) if share else ""
        rows.append(f'<tr><td>{name}<small>{remark}</small><td class="track">{bar}{_cells("td", figures)}')
    return _grid((table.headings[0], "", *table.headings[1:]), rows, "ranking") if rows else ""


def _waterfalls(traces: list[Trace]) -> Iterator[str]:
    drawn, steps = [], 0
    for trace in heapq.nlargest(MAX_TRACES, traces, key=lambda trace: trace.spend().cost_usd):
        if steps < MAX_STEPS:
            drawn.append(trace)
            steps += min(len(trace.nodes), MAX_STEPS_OF_A_TRACE)
    if len(drawn) < len(traces):
        yield f'<p class="quiet">The {len(drawn):,} costliest of {len(traces):,} traces, oldest first.</p>'
    steps = 0
    for trace in sorted(drawn, key=lambda trace: trace.start_ns):
        yield _waterfall(trace, is_open=steps == 0 or steps + len(trace.nodes) <= _OPEN_STEPS)
        steps += len(trace.nodes)


def _waterfall(trace: Trace, *, is_open: bool) -> str:
    nodes, length = trace.nodes, duration(trace.duration_ms)
    facts = (
        local_time(trace.start_ns),
        counted(len(nodes), "step"),
        length,
        total_cost(trace.spend().as_json()),
    )
    about = escape(joined((*facts, visible(trace.trace_id))))
    rows = [_step(trace, node) for node in nodes[:MAX_STEPS_OF_A_TRACE]]
    if rest := len(nodes) - len(rows):
        rows.append(f'<tr><td colspan="6" class="quiet">{counted(rest, "more step")}: see otel-claude show')
    return (
        f"<details{' open' * is_open}><summary>{escape(visible(nodes[0].title))} "
        f'<span class="quiet">{about}</span></summary>'
        f"{_grid(('Step', f'0 to {length}', 'Time', 'In', 'Out', 'Cost'), rows, 'waterfall')}</details>"
    )


def _step(trace: Trace, node: Node) -> str:
    figures = [duration(node.duration_ms), "", "", ""]
    if (spend := node.spend) and (cost := total_cost(spend.as_json(), brief=True)):
        output = "?" if spend.partial_calls and not spend.tokens_out else f"{spend.tokens_out:,}"
        figures[1:] = f"{spend.tokens_in:,}", output, cost
    remarks = (
        node.error and f"failed: {visible(node.error)}",
        node.cache_fault and f"cache: {cache_fault(*node.cache_fault)}",
    )
    hue = "failed" if node.error else "lost" if node.cache_fault else node.operation or "other"
    return (
        f'<tr><td style="padding-left:{min(node.level, _DEEPEST)}em">{escape(visible(node.title))}'
        f'<small class="{hue}">{escape(joined(remarks))}</small>'
        f'<td class="track">{_bar(hue, *trace.extent(node))}{_cells("td", figures)}'
    )


def _bar(hue: str, start: float, end: float) -> str:
    return f'<i class="{hue}" style="margin-left:{start:.2%};width:{end - start:.2%}"></i>'


def _cells(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}" for text in texts)


def _grid(headings: Sequence[str], rows: list[str], kind: str) -> str:
    head = f"<thead><tr>{_cells('th', headings)}</thead>"
    return f'<div class="scrolls"><table class="{kind}">{head}<tbody>{"".join(rows)}</tbody></table></div>'
