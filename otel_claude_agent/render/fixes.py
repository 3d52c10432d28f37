"""The fixes of a report, as the terminal shows them and in the words that the page shares."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from otel_claude_agent.analysis.fixes import Fix
from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import at_least, before_and_after, joined, listed, money, visible

_NAMED_LINES = 3
_INDENT, _CODE_INDENT = 3, 5


def place_of(fix: Fix) -> str | None:
    """As in `at llm.py:12, called from orders.py:40`."""
    if not fix.sites:
        return None
    called_from = f", called from {named_lines(fix.callers)}" if fix.callers else ""
    return f"at {named_lines(fix.sites)}{called_from}"


def named_lines(lines: list[str]) -> str:
    return listed([visible(line, 200) for line in lines], _NAMED_LINES)


def place_and_saving(fix: Fix, is_incomplete: bool) -> str:
    """`is_incomplete` if some calls of the run are missing from its bill."""
    saving = f"saves {'about ' * fix.is_extrapolated}{money(fix.saves_usd)}"
    bill_after = f"bill after {at_least(money(fix.bill_after_usd), is_incomplete)}"
    return joined((place_of(fix), saving, bill_after, fix.evidence))


def auto_cache_sentence(report: Report) -> str | None:
    """None unless the flag would pay."""
    estimate, spend = report.auto_cache, report.run.summary.spend
    if estimate is None:
        return None
    bill = before_and_after(spend.cost_usd, estimate.bill_after_usd, True, spend.is_incomplete)
    return f"Or change nothing, and start the app with otel-claude run --auto-cache: {bill}"


def fix_list(report: Report) -> Iterator[RenderableType]:
    """Each fix as a title, what to do, and then the place and the saving."""
    yield from ("", Text("What to fix, in this order", "bold"))
    for number, fix in enumerate(report.fixes, 1):
        yield Text(f"{number}. {fix.title}", "bold")
        if fix.instructions:
            yield indented_text(visible(fix.instructions, 1000))
        if fix.code:
            yield indented_code(fix.code)
        yield indented_text(place_and_saving(fix, report.run.summary.spend.is_incomplete), "dim")


def indented_text(text: str, style: str = "") -> RenderableType:
    return Padding(Text(text, style), (0, 0, 0, _INDENT), expand=False)


def indented_code(code: str) -> RenderableType:
    return Padding(Text(code, "cyan"), (0, 0, 0, _CODE_INDENT), expand=False)
