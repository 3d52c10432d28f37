"""Reports and tables for rich to print. Text goes in as `Text`, so that nothing in it is markup."""

from collections.abc import Iterator

from rich import box
from rich import table as rich_table
from rich.console import RenderableType
from rich.text import Text

from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import counted, joined
from otel_claude_agent.render.tables import (
    Table,
    cache_sentences,
    caveats,
    findings,
    fix_table,
    fixes_outcome,
    group_tables,
    miss_table,
    part_table,
    tool_table,
)
from otel_claude_agent.render.text import summary_parts

_WIDEST_LABEL = 80


def report_parts(report: Report, top: int) -> Iterator[RenderableType]:
    yield from overview_parts(report, top)
    for table in (*group_tables(report, top), tool_table(report.tools, top)):
        if table.rows:
            yield from ("", drawn(table))
    if sentences := cache_sentences(report):
        yield from ("", Text("Prompt cache", "bold"))
        yield from map(Text, sentences)
    if report.misses:
        # A miss's own advice was not tried against the run, so it is only for runs that can have no fixes.
        yield from ("", drawn(miss_table(report.misses, top, with_advice=not report.has_prompts)))


def overview_parts(report: Report, top: int) -> Iterator[RenderableType]:
    """The totals, the fixes, and what filled the bill."""
    parts, runs = summary_parts(report.summary), len(report.run.run_ids)
    sizes = runs > 1 and counted(runs, "run"), counted(len(report.run.traces), "trace")
    yield Text(joined((*sizes, *parts[:3])), "bold")
    yield Text(joined(parts[3:]), "bold")
    yield from (Text(caveat, "yellow") for caveat in caveats(report))
    if report.fixes:
        yield from ("", drawn(fix_table(report)), Text(fixes_outcome(report), "bold green"))
    elif report.has_prompts:
        yield from ("", Text(fixes_outcome(report)))
    if (table := part_table(report, top)).rows:
        yield from ("", drawn(table))
    if found := findings(report):
        yield from ("", Text("Worth a look", "bold"))
        yield from map(Text, found)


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
