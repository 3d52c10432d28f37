"""The what-ifs of a report, as the terminal shows them and in the words that the page shares."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from otel_claude_agent.analysis.report import Report
from otel_claude_agent.analysis.what_ifs.what_if import WhatIf
from otel_claude_agent.core.wording import joined, money, percent
from otel_claude_agent.render.fixes import indented_code, indented_text, named_lines

WHAT_IFS_HEADING = "What-ifs: these change the answers or their timing"


def saving_of(what_if: WhatIf, report: Report) -> str:
    """As in `$6.05 (50% of the bill)`."""
    share = percent(what_if.saves_usd / (what_if.saves_usd + what_if.bill_after_usd))
    bill = "the bill after the fixes" if report.fixes else "the bill"
    return f"{'about ' * what_if.is_extrapolated}{money(what_if.saves_usd)} ({share} of {bill})"


def what_if_list(report: Report) -> Iterator[RenderableType]:
    """Each as its advice, its code, what to check, and then the place and the saving."""
    if not report.what_ifs:
        return
    alone = ", and each is priced alone" if len(report.what_ifs) > 1 else ""
    yield from ("", Text(WHAT_IFS_HEADING + alone, "bold"))
    for what_if in report.what_ifs:
        sites = what_if.sites
        facts = joined((sites and f"at {named_lines(sites)}", f"saves {saving_of(what_if, report)}"))
        title = Table.grid(Column(width=3), Column(overflow="fold"))
        title.add_row("?", Text(what_if.advice, "bold"))
        yield title
        yield indented_code(what_if.code)
        yield indented_text(f"Check: {what_if.check}")
        yield indented_text(facts, "dim")
