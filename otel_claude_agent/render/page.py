"""A report as one page, with no script and nothing to fetch."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from html import escape
from operator import attrgetter

from otel_claude_agent.render.tables import (
    Table,
    cache_sentences,
    caveats,
    group_tables,
    miss_table,
    tool_table,
)
from otel_claude_agent.runs.report import Report
from otel_claude_agent.runs.summary import Spend
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.runs.wording import (
    NOTHING,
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


_COLUMNS = 60

Series = dict[str, tuple[str, Callable[[Spend], float]]]
"""By CSS class, from the bottom of a column up: the label, and the amount."""

_COST: Series = {
    "chat": ("needed", lambda spend: spend.cost_usd - spend.lost_usd),
    "lost": ("lost to cache misses", attrgetter("lost_usd")),
}
_TOKENS: Series = {
    "execute_tool": ("cache read", attrgetter("cache_read_tokens")),
    "lost": ("cache write", attrgetter("cache_write_tokens")),
    "other": (
        "fresh input",
        lambda spend: spend.tokens_in - spend.cache_read_tokens - spend.cache_write_tokens,
    ),
    "invoke_agent": ("output", attrgetter("tokens_out")),
}


def time_charts(chats: list[Node]) -> str:
    """A column for each call in order of time, or for each batch of calls when there are many."""
    spends = [chat.spend for chat in sorted(chats, key=attrgetter("start_ns")) if chat.spend]
    batch = max(-(-len(spends) // _COLUMNS), 1)
    columns = [Spend.total(spends[first : first + batch]) for first in range(0, len(spends), batch)]
    unit = "per call" if batch == 1 else f"per {batch:,} calls"
    charts = _chart(f"Cost {unit}", columns, _COST, dollars) + _chart(
        f"Tokens {unit}", columns, _TOKENS, "{:,}".format
    )
    return charts and f'<div class="charts">{charts}</div>'


def _chart(title: str, columns: list[Spend], series: Series, written: Callable[[float], str]) -> str:
    stacks = [{hue: max(amount(spend), 0) for hue, (_, amount) in series.items()} for spend in columns]
    tallest = max((sum(stack.values()) for stack in stacks), default=0)
    if not tallest:
        return ""
    ends = list(itertools.accumulate(spend.calls for spend in columns))
    drawn = []
    for stack, spend, last in zip(stacks, columns, ends, strict=True):
        calls = f"call {last:,}" if spend.calls == 1 else f"calls {last - spend.calls + 1:,} to {last:,}"
        amounts = (f"{series[hue][0]} {written(amount)}" for hue, amount in stack.items() if amount)
        pieces = (
            f'<i class="{hue}" style="height:{amount / tallest:.2%}"></i>' for hue, amount in stack.items()
        )
        drawn.append(f'<div title="{escape(joined((calls, *amounts)))}">{"".join(pieces)}</div>')
    legend = "".join(f'<span><i class="{hue}"></i>{label}</span>' for hue, (label, _) in series.items())
    return (
        f'<figure><figcaption>{title}</figcaption><p class="legend">{legend}</p>'
        f'<p class="axis">{escape(written(tallest))}</p>'
        f'<div class="columns" role="img" aria-label="{title}">{"".join(drawn)}</div>'
        f'<p class="axis">Calls 1 to {ends[-1]:,}, in order of time</p></figure>'
    )


STYLE = """
:root { color-scheme: light dark; --page: #f7f7f5; --card: #fff; --ink: #1d2025; --quiet: #626872;
  --line: #e2e3e1; --chat: #2f6fd0; --tool: #1f8f6b; --agent: #8657c9; --lost: #b56400; --failed: #cf3434 }
@media (prefers-color-scheme: dark) {
  :root { --page: #15171a; --card: #1e2125; --ink: #e6e8ea; --quiet: #9aa1ab; --line: #32363c;
    --chat: #6ba1f2; --tool: #4cc39b; --agent: #b18ceb; --lost: #eda53e; --failed: #f27474 }
}
* { box-sizing: border-box }
body { margin: 0; background: var(--page); color: var(--ink); font: 14px/1.45 system-ui, sans-serif }
main { max-width: 1180px; margin: auto; padding: 24px 16px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 }
h2, figcaption { font-size: 16px; font-weight: 600; margin: 0 0 8px }
p { margin: 4px 0 }
small { display: block; font-size: 12px; font-weight: 400; color: var(--quiet) }
.quiet, dt, th, .axis, .legend { color: var(--quiet) }
.warning { border-left: 3px solid var(--lost); background: var(--card); padding: 6px 10px }
.chat { color: var(--chat) } .execute_tool { color: var(--tool) } .invoke_agent { color: var(--agent) }
.lost { color: var(--lost) } .failed { color: var(--failed) } .other { color: #9aa1ab }
i { display: block; background: currentColor; print-color-adjust: exact }
section, figure, .tiles div { background: var(--card); border: 1px solid var(--line); border-radius: 8px;
  padding: 14px 16px; margin: 0 }
section, .tiles, .charts { margin: 14px 0 }
.tiles { display: flex; flex-wrap: wrap; gap: 14px }
.tiles div { flex: 1 1 auto; min-width: 110px }
dd { margin: 0; font-size: 22px; font-weight: 600 }
.charts { display: grid; gap: 14px; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)) }
.legend, .axis { font-size: 12px }
.legend span { margin-right: 14px; display: inline-block }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px }
.columns { display: flex; gap: 2px; height: 150px; border-top: 1px dashed var(--line);
  border-bottom: 1px solid var(--quiet) }
.columns div { flex: 1; max-width: 72px; display: flex; flex-direction: column-reverse }
.columns div:hover, tbody tr:hover { background: var(--page) }
.scrolls { overflow-x: auto; margin-top: 12px }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 4px 0 4px 14px; text-align: right; white-space: nowrap;
  border-bottom: 1px solid var(--line) }
th { font-weight: 600 }
tr > :first-child { text-align: left; white-space: normal; padding-left: 0; width: 36%;
  min-width: 8em; unicode-bidi: plaintext }
tr > :nth-child(2) { text-align: left; width: 22% }
.waterfall tr > :first-child { width: 30% }
.waterfall tr > :nth-child(2) { width: 42% }
.track i { height: 10px; min-width: 2px; border-radius: 2px }
details { border-top: 1px solid var(--line); padding: 8px 0 }
summary { cursor: pointer }
@media (max-width: 640px) { .ranking tr > :nth-child(2) { display: none } .waterfall { min-width: 560px } }
"""
