"""Reports and tables for rich to print. Text goes in as `Text`, so that nothing in it is markup."""

from collections.abc import Iterator

from rich import box
from rich import table as rich_table
from rich.console import RenderableType
from rich.text import Text

from otel_claude_agent.render.tables import (
    Table,
    cache_sentences,
    caveats,
    group_tables,
    miss_table,
    tool_table,
)
from otel_claude_agent.render.text import summary_parts
from otel_claude_agent.runs.report import Report
from otel_claude_agent.runs.wording import counted, joined


def report_parts(report: Report, top: int) -> Iterator[RenderableType]:
    parts = summary_parts(report.summary)
    yield Text(joined((counted(len(report.run.traces), "trace"), *parts[:3])), "bold")
    yield Text(joined(parts[3:]), "bold")
    yield from (Text(caveat, "yellow") for caveat in caveats(report))
    for table in (*group_tables(report, top), tool_table(report.tools, top)):
        if table.rows:
            yield from ("", drawn(table))
    if sentences := cache_sentences(report):
        yield from ("", Text("Prompt cache", "bold"))
        yield from map(Text, sentences)
    if report.misses:
        yield from ("", drawn(miss_table(report.misses, top)))


def drawn(table: Table) -> RenderableType:
    grid = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    first, *others = table.headings
    grid.add_column(first, overflow="fold", min_width=16)
    for heading in others:
        grid.add_column(heading, justify="right", no_wrap=True)
    for label, *figures in table.rows:
        name, line_break, remark = label.partition("\n")
        grid.add_row(Text.assemble(name, line_break, (remark, "dim")), *map(Text, figures))
    return grid
