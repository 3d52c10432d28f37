"""Tries every kind of what-if on a bill, and keeps those that save enough."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import cache

from otel_claude_agent.analysis.what_ifs.batch import batch
from otel_claude_agent.analysis.what_ifs.duplicates import duplicates
from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.images import images
from otel_claude_agent.analysis.what_ifs.jobs import jobs_among, own_lines
from otel_claude_agent.analysis.what_ifs.model import model
from otel_claude_agent.analysis.what_ifs.resizing import Prompts
from otel_claude_agent.analysis.what_ifs.thinking import thinking
from otel_claude_agent.analysis.what_ifs.tool_result import tool_result
from otel_claude_agent.analysis.what_ifs.unused_tools import unused_tools
from otel_claude_agent.analysis.what_ifs.what_if import WhatIf
from otel_claude_agent.runs.calls import CallRow


def find_what_ifs(bill: FixedBill, awaited: Callable[[], Container[CallRow]]) -> list[WhatIf]:
    """The greatest saving first. `awaited` finds the calls that a server's request or a tool waits for."""
    if not bill.cost_usd:
        return []
    lines = own_lines(bill.before.calls)
    jobs = jobs_among(lines, bill.before.calls)
    # A transcript is mostly of a person at work, with no app whose code could change.
    prompts = Prompts(fixed for fixed in bill.groups if fixed.group.calls[0].sized_prompt is None)
    tried = (
        *batch(bill, jobs, cache(awaited)),
        *duplicates(bill),
        *model(bill, jobs),
        *thinking(bill, lines, prompts),
        *tool_result(bill, prompts),
        *unused_tools(bill, prompts),
        *images(bill, prompts),
    )
    found = [what_if for what_if in tried if what_if.saves_usd >= bill.least_saving_usd]
    for what_if in found:
        # A saving that was scaled up from a sample may overshoot.
        what_if.saving = what_if.saving._replace(usd=min(what_if.saves_usd, bill.cost_usd))
        what_if.bill_after_usd = bill.cost_usd - what_if.saves_usd
    return sorted(found, key=lambda what_if: -what_if.saves_usd)
