"""Reports and tables for rich to print. Text goes in as `Text`, so that nothing in it is markup."""

from collections.abc import Iterator

from rich import box
from rich import table as rich_table
from rich.console import RenderableType
from rich.text import Text

from otel_claude_agent.analysis.comparison import Comparison
from otel_claude_agent.analysis.groups import Breakdown
from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import counted, joined, visible
from otel_claude_agent.render import changes, fixes, on_call, tables, what_ifs
from otel_claude_agent.render.table import Table
from otel_claude_agent.render.text import summary_parts
from otel_claude_agent.runs.calls import MAIN_AGENT, NO_AGENT
from otel_claude_agent.runs.conversations import has_given_name

_WIDEST_LABEL = 80
# How many rows a table has unless --top says otherwise. They keep a report to one or two screens.
_ROWS_ASKED_FOR, _PARTS, _ROWS, _SLOWEST = 15, 8, 5, 3

Parts = Iterator[RenderableType]


def report_parts(report: Report, top: int | None) -> Parts:
    """What needs attention comes first, and then the tables that were asked for."""
    yield from _totals(report)
    yield from _attention(report)
    for breakdown in report.by:
        yield from _asked_for(breakdown, top)
    yield from _bill(report, top or _PARTS)
    yield from _costs(report, top or _ROWS)
    yield from _cache(report, top or _ROWS)
    yield from _time(report, top)
    yield from _table(on_call.error_table(report.errors, top or _ROWS))
    yield from _table(on_call.limit_table(on_call.limits_worth_showing(report), top or _ROWS))


def overview_parts(report: Report, top: int) -> Parts:
    """The totals, what needs attention, the fixes, and what filled the bill."""
    yield from _totals(report)
    yield from _attention(report)
    yield from _bill(report, top)


def comparison_parts(comparison: Comparison) -> Parts:
    sentences = changes.explanation(comparison)
    yield from (Text(sentence, "bold") for sentence in sentences)
    for position, table in enumerate(changes.comparison_tables(comparison)):
        if position or sentences:
            yield ""
        yield drawn(table)


def _totals(report: Report) -> Parts:
    parts, runs = summary_parts(report.summary), len(report.run.run_ids)
    sizes = runs > 1 and counted(runs, "run"), counted(len(report.run.traces), "trace")
    yield Text(joined((*sizes, *parts[:3])), "bold")
    yield Text(joined(parts[3:]), "bold")
    yield from (Text(caveat, "yellow") for caveat in tables.caveats(report))


def _attention(report: Report) -> Parts:
    bullets = rich_table.Table.grid(padding=(0, 1))
    bullets.add_column(style="bold red")
    bullets.add_column(overflow="fold")
    for alert in on_call.alerts(report):
        bullets.add_row(
            "!", Text.assemble(alert.text, (f" See step {alert.step}." if alert.step else "", "dim"))
        )
    if bullets.rows:
        yield from ("", Text("Needs attention", "bold"), bullets)


def _asked_for(breakdown: Breakdown, top: int | None) -> Parts:
    """A table by time has all its rows, since any of them may be the one that is looked for."""
    top = top or (None if breakdown.is_by_time else _ROWS_ASKED_FOR)
    yield from _table(tables.cost_table(f"By {visible(breakdown.name)}", breakdown, top))
    yield from (Text(note, "yellow") for note in tables.unlabelled_notes(breakdown))
    yield from _table(on_call.latency_table(breakdown, top))
    yield from _table(on_call.load_table(breakdown, top))


def _bill(report: Report, top: int) -> Parts:
    if report.fixes:
        yield from fixes.fix_list(report)
        yield Text(tables.fixes_outcome(report), "bold green")
        if sentence := fixes.auto_cache_sentence(report):
            yield Text(sentence, "green")
    elif report.run.calls:
        yield from ("", Text(tables.fixes_outcome(report)))
    yield from what_ifs.what_if_list(report)
    yield from _table(tables.part_table(report, top))
    yield from _section("Worth a look", tables.findings(report))


def _costs(report: Report, top: int) -> Parts:
    """A table with one row would only repeat the totals, and one of made-up names says nothing."""
    calls, asked_for = report.run.calls, {breakdown.name for breakdown in report.by}
    if "model" not in asked_for:
        yield from _table(tables.cost_table("Model", report.models, top))
    agents = {call.agent for call in calls} - {NO_AGENT, MAIN_AGENT}
    if agents and "agent" not in asked_for and len(report.agents.groups) > 1:
        yield from _table(tables.cost_table("Agent", report.agents, top))
    conversations = set(filter(has_given_name, {call.conversation for call in calls}))
    if len(conversations) > 1 and "conversation" not in asked_for:
        yield from _table(tables.cost_table("Conversation", report.conversations, top))


def _cache(report: Report, top: int) -> Parts:
    yield from _section("Prompt cache", tables.cache_sentences(report))
    yield from _table(tables.miss_table(report.misses, top, tables.advice_for_misses(report)))


def _time(report: Report, top: int | None) -> Parts:
    if all(breakdown.name != "model" for breakdown in report.by):
        yield from _table(on_call.latency_table(report.models, top or _ROWS))
    yield from _table(tables.tool_table(report.tools, top or _ROWS))
    sentences = on_call.time_sentences(report.time)
    if sentences:
        yield ""
        yield from map(Text, sentences)
    if report.time.traces > _SLOWEST:
        yield from _table(on_call.slowest_table(report.time, top or _SLOWEST))


def _table(table: Table) -> Parts:
    if table.rows:
        yield from ("", drawn(table))


def _section(heading: str, sentences: list[str]) -> Parts:
    if sentences:
        yield from ("", Text(heading, "bold"))
        yield from map(Text, sentences)


def drawn(table: Table) -> RenderableType:
    grid = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    first, *others = table.headings
    grid.add_column(Text(first), overflow="fold", min_width=16, max_width=_WIDEST_LABEL)
    for heading in others:
        grid.add_column(heading, justify="right", no_wrap=True)
    for label, *figures in table.rows:
        name, line_break, remark = label.partition("\n")
        grid.add_row(Text.assemble(name, line_break, (remark, "dim")), *map(Text, figures))
    return grid
