"""The overview's lists: what needs attention, what to fix, the what-ifs, and what is worth a look."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from otel_claude_agent.analysis.fixes import Fix
from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import at_least, counted, dollars, joined, listed, money, visible
from otel_claude_agent.render import on_call, tables
from otel_claude_agent.render.fixes import named_lines, place_of
from otel_claude_agent.render.page.filters import list_address, step_address
from otel_claude_agent.render.what_ifs import saving_of

_FINDINGS_OF_A_KIND = 5


class Lead(NamedTuple):
    """An item of one of those lists."""

    text: str
    step: int | None = None
    address: str | None = None
    explanation: str = ""
    code: str = ""
    remark: str = ""
    figure: str = ""
    figure_remark: str = ""
    tag: str = ""


def alerts(report: Report) -> list[Lead]:
    return [Lead(alert.text, alert.step, step_address(alert.step)) for alert in on_call.alerts(report)]


def fixes(report: Report) -> list[Lead]:
    is_incomplete = report.run.summary.spend.is_incomplete
    steps = [_step_to_see(fix, report) for fix in report.fixes]
    return [
        Lead(
            fix.title,
            step,
            step_address(step),
            explanation=visible(fix.instructions, 1000),
            code=fix.code or "",
            remark=joined((place_of(fix), fix.evidence)),
            figure=f"saves {'about ' * fix.is_extrapolated}{money(fix.saves_usd)}",
            figure_remark=f"Bill after {at_least(money(fix.bill_after_usd), is_incomplete)}",
        )
        for fix, step in zip(report.fixes, steps, strict=True)
    ]


def _step_to_see(fix: Fix, report: Report) -> int | None:
    """The first call of its lines that missed the cache for its cause, or else their first call."""
    causes, sites = set(fix.causes), set(fix.sites)
    missed = (call for call in report.run.calls if call.cause in causes and (call.site in sites or not sites))
    return next((call.step for call in missed), fix.first_step)


def what_ifs(report: Report) -> list[Lead]:
    return [
        Lead(
            what_if.advice,
            what_if.first_step,
            step_address(what_if.first_step),
            explanation=f"Check: {what_if.check}",
            code=what_if.code,
            remark=f"at {named_lines(what_if.sites)}" if what_if.sites else "",
            figure=f"saves {saving_of(what_if, report)}",
        )
        for what_if in report.what_ifs
    ]


def findings(report: Report) -> list[Lead]:
    paid_failures = [Lead(text, tag="Wasted") for text in tables.paid_failures(report)]
    return [*_large_blocks(report), *_loops(report), *_unused_tools(report), *paid_failures]


def _large_blocks(report: Report) -> Iterator[Lead]:
    for block in tables.large_blocks(report.bill)[:_FINDINGS_OF_A_KIND]:
        part, step = block.part, block.first_call.step
        name = f"a result of {visible(part.name)}" if part.name else f"{block.location} ({part.kind})"
        yield Lead(
            f"{part.tokens:,.0f} tokens in {name}",
            step,
            step_address(step, block=block.location),
            remark="sent once" if part.calls == 1 else f"sent {part.calls:,} times",
            figure=dollars(part.cost_usd),
            tag="Large",
        )


def _loops(report: Report) -> Iterator[Lead]:
    for loop in report.bill.repeated_calls[:_FINDINGS_OF_A_KIND]:
        facets = {"tool": loop.name, "conversation": loop.first_call.conversation}
        yield Lead(
            f"{visible(loop.name or 'A tool')} was called {loop.times:,} times with the same arguments",
            address=list_address(*((key, value) for key, value in facets.items() if value)),
            remark=f"from step {loop.first_call.step}",
            figure=dollars(loop.cost_usd),
            tag="Loop",
        )


def _unused_tools(report: Report) -> Iterator[Lead]:
    tools = report.bill.unused_tools
    if tools:
        yield Lead(
            f"{counted(len(tools), 'tool')} offered and never called",
            remark=visible(listed([tool.name for tool in tools], 8), 400),
            figure=dollars(sum(tool.cost_usd for tool in tools)),
            tag="Unused",
        )
