"""A run's bill, tools and cache in words and rows, the same for the terminal and the page."""

from collections import defaultdict
from collections.abc import Mapping

from otel_claude_agent.analysis.bill import Bill, PromptChange
from otel_claude_agent.analysis.cache_use import Miss
from otel_claude_agent.analysis.coverage import Obstacle
from otel_claude_agent.analysis.groups import Breakdown
from otel_claude_agent.analysis.latency import ToolUse
from otel_claude_agent.analysis.lifetimes import ONE_HOUR, LifetimeCosts
from otel_claude_agent.analysis.parts import CostlyBlock, Part
from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import (
    NOTHING,
    at_least,
    before_and_after,
    cache_fault,
    counted,
    dollars,
    duration,
    joined,
    listed,
    money,
    part_name,
    percent,
    total_cost,
    visible,
)
from otel_claude_agent.render.table import Table, shares_of, shown_groups
from otel_claude_agent.runs.summary import Spend

_DEFINITIONS, _OUTPUTS = "tool_definitions", ("output", "thinking")
_OBSTACLES = {
    Obstacle.NO_USAGE: "their usage is not known",
    Obstacle.UNPRICED: "their rates are not known",
    Obstacle.TRANSCRIPT: "the transcripts do not hold their requests",
    Obstacle.NO_FINGERPRINTS: "their spans have no prompt fingerprints",
    Obstacle.NO_REQUEST_FINGERPRINT: "their spans do not tell which requests were duplicates",
}
_LOOPS = 5
_LARGE_BLOCK_TOKENS, _COSTLY_SHARE = 2000, 0.01


def cost_table(heading: str, breakdown: Breakdown, top: int | None) -> Table:
    """The rows past the `top` are added up: at the end, or in a table by time at the start."""
    shown = shown_groups(breakdown, top)
    rows = [_group_row(group.name, group.spend) for group in shown]
    shares = shares_of([group.spend.cost_usd for group in shown])
    left_out = len(breakdown.groups) - len(shown)
    if left_out and breakdown.is_by_time:
        earlier = Spend.total(group.spend for group in breakdown.groups[:left_out])
        rows.insert(0, _group_row(f"{left_out:,} earlier", earlier))
        shares.insert(0, 0)
    elif left_out:
        more = Spend.total(group.spend for group in breakdown.groups[len(shown) :])
        rows.append(_group_row(f"{left_out:,} more", more))
    return Table((heading, "Calls", "In", "Cached", "Out", "Cost"), rows, shares)


def unlabelled_notes(breakdown: Breakdown) -> list[str]:
    return [
        f"{percent(share)} of the cost has no value for {visible(key)}, so the other rows may be too low. "
        "Labels do not follow a call into another thread by themselves."
        for key, share in breakdown.unlabelled().items()
    ]


def fixes_outcome(report: Report) -> str:
    if not report.fixes:
        return _why_no_fix(report)
    is_estimate, spend = any(fix.is_extrapolated for fix in report.fixes), report.run.summary.spend
    bill = before_and_after(spend.cost_usd, report.fixes[-1].bill_after_usd, is_estimate, spend.is_incomplete)
    return f"With every fix{', from a sample of the calls' * is_estimate}: {bill}"


def _why_no_fix(report: Report) -> str:
    coverage = report.coverage
    if report.has_nothing_to_fix:
        return (
            f"Nothing to fix in {counted(coverage.judged_calls, 'call')}. Looked at: caching, batches, "
            "duplicates, cheaper models, thinking, large tool results, unused tools and images."
        )
    if coverage.has_gaps:
        return "No fix was found, but the run is incomplete, so there may be one."
    if coverage.is_complete:
        return "No change to the caching that was tried would cut this bill."
    unjudged = sum(coverage.unjudged_calls.values())
    if not unjudged:
        return "No call was billed, so there is nothing to judge."
    reasons = [_OBSTACLES[obstacle] for obstacle in coverage.unjudged_calls]
    return (
        f"No fix was found, but {unjudged:,} of {counted(unjudged + coverage.judged_calls, 'call')} "
        f"could not be judged in full: {'; '.join(reasons)}."
    )


def ranked_parts(report: Report) -> list[Part]:
    """Costliest first, with the definitions of all tools as one part."""
    parts = [part for part in report.parts if part.kind != _DEFINITIONS]
    tools = [part for part in report.parts if part.kind == _DEFINITIONS]
    if tools:
        parts.append(_sum_of(tools, _DEFINITIONS))
    return sorted(parts, key=lambda part: -part.cost_usd)


def part_table(report: Report, top: int) -> Table:
    parts = ranked_parts(report)
    named = [(part_name(part.kind, part.name), part) for part in parts[:top]]
    rest = parts[top:]
    if rest:
        named.append((f"{len(rest):,} more", _sum_of(rest, "")))
    spend = report.run.summary.spend
    rows = [
        (
            name,
            at_least(f"{part.tokens:,.0f}", spend.partial_calls and part.kind in _OUTPUTS),
            f"{part.calls:,}" if part.kind else "",
            at_least(
                dollars(part.cost_usd),
                spend.unpriced_calls or (spend.partial_calls and part.kind in _OUTPUTS),
            ),
            percent(part.cost_usd / spend.cost_usd),
        )
        for name, part in (named if spend.cost_usd > 0 else ())
    ]
    shares = shares_of([part.cost_usd for part in parts[:top]])
    return Table(("What filled the bill", "Tokens", "Calls", "Cost", "Share"), rows, shares)


def large_blocks(bill: Bill) -> list[CostlyBlock]:
    return [
        block
        for block in bill.costly_blocks
        if block.part.tokens >= _LARGE_BLOCK_TOKENS and block.part.cost_usd > bill.cost_usd * _COSTLY_SHARE
    ]


def findings(report: Report) -> list[str]:
    """The single blocks that cost most, the calls that a loop repeated, unused tools and paid failures."""
    bill, found = report.bill, []
    large: dict[tuple[str, str | None], list[CostlyBlock]] = defaultdict(list)
    for block in large_blocks(bill):
        large[block.part.kind, block.part.name].append(block)
    for block, *others in large.values():
        part = block.part
        what = visible(part.name) if part.name else f"{visible(block.location)} ({part.kind})"
        sent = "once" if part.calls == 1 else f"{part.calls:,} times"
        figures = f"{part.tokens:,.0f} tokens, sent {sent}, {money(part.cost_usd)}"
        more = (
            f" More of its kind: step {listed([each.first_call.step for each in others])}." if others else ""
        )
        found.append(f"{what}, step {block.first_call.step}: {figures}.{more}")
    for loop in bill.repeated_calls[:_LOOPS]:
        found.append(
            f"{visible(loop.name or 'A tool')} was called {loop.times:,} times with the same arguments, "
            f"from step {loop.first_call.step}: {money(loop.cost_usd)}."
        )
    unused = bill.unused_tools
    if unused:
        whole, tools = _sum_of(unused, _DEFINITIONS), [visible(tool.name or "", 40) for tool in unused]
        found.append(
            f"{counted(len(unused), 'tool was', 'tools were')} offered and never called "
            f"({listed(tools, 8)}): "
            f"{whole.tokens:,.0f} tokens, {money(whole.cost_usd)}."
        )
    return found + paid_failures(report)


def paid_failures(report: Report) -> list[str]:
    paid = report.paid_failures
    if paid is None:
        return []
    calls = counted(paid.calls, "call failed or was", "calls failed or were")
    cost = (
        f"{'at least ' * paid.is_incomplete}{money(paid.cost_usd)}" if paid.cost_usd else "an unknown amount"
    )
    return [f"{calls} abandoned, and still cost {cost}, from step {paid.first_step}."]


def prompt_change(change: PromptChange) -> str:
    added = f"{counted(change.added_blocks, 'block')} added ({change.added_tokens:,} tokens)"
    if change.location is None:
        return (
            f"It only grew: {added}." if change.added_blocks else "Nothing: the same prompt was sent again."
        )
    removed = f"{change.removed_blocks:,} removed ({change.removed_tokens:,} tokens)"
    return f"The first difference is at {visible(change.location)}: {added}, {removed}."


def _sum_of(parts: list[Part], kind: str) -> Part:
    tokens, cost = sum(part.tokens for part in parts), sum(part.cost_usd for part in parts)
    return Part(kind, None, tokens, max(part.calls for part in parts), cost)


def tool_table(tools: list[ToolUse], top: int) -> Table:
    rows = [
        (visible(tool.name), f"{tool.calls:,}", f"{tool.errors:,}", *map(duration, tool.latency))
        for tool in tools[:top]
    ]
    rest = tools[top:]
    if rest:
        calls, errors = sum(tool.calls for tool in rest), sum(tool.errors for tool in rest)
        rows.append((f"{len(rest):,} more", f"{calls:,}", f"{errors:,}", "", "", "", ""))
    shares = shares_of([tool.calls for tool in tools[:top]])
    return Table(("Tool", "Calls", "Errors", "p50", "p95", "p99", "Max"), rows, shares)


def advice_for_misses(report: Report) -> Mapping[str, str]:
    """A miss's own advice was not tried against the run, so it gives way to whatever was."""
    if report.has_prompts:
        return {}
    return {
        miss.cause: miss.fix
        for miss in report.misses
        if miss.fix and not (miss.cause == "expired" and report.bill.lifetimes)
    }


def miss_table(misses: list[Miss], top: int, advice: Mapping[str, str]) -> Table:
    """A miss's cell has a second line if there is advice for its cause."""
    rows = []
    for miss in misses[:top]:
        fix = f"\nfix: {advice[miss.cause]}" if miss.cause in advice else ""
        rows.append(
            _miss_row(cache_fault(miss.cause, miss.location, miss.offset) + fix, miss.spend, miss.first_step)
        )
    rest = misses[top:]
    if rest:
        rows.append(_miss_row(f"{len(rest):,} more", Spend.total(miss.spend for miss in rest), ""))
    shares = shares_of([miss.spend.lost_usd for miss in misses[:top]])
    return Table(("Cache miss", "First step", "Calls", "Lost"), rows, shares)


def cache_sentences(report: Report) -> list[str]:
    cache, spend = report.cache, report.run.summary.spend
    if spend.cache_hit_rate is None:
        return []
    counts = f"{spend.cache_read_tokens:,} read, {spend.cache_write_tokens:,} written"
    sentences = [f"Hit rate {percent(spend.cache_hit_rate)} of input tokens: {counts}."]
    if cache.write_premium_usd:
        net = cache.net_saved_usd
        sentences.append(
            f"{'Saved' if net >= 0 else 'Caching cost'} {dollars(abs(net))} net: reads saved "
            f"{dollars(cache.saved_usd)}, writes cost {dollars(cache.write_premium_usd)} extra."
        )
    elif cache.saved_usd:
        sentences.append(f"Reads saved {dollars(cache.saved_usd)}.")
    if cache.unknown_calls:
        sentences.append(
            f"The savings of {counted(cache.unknown_calls, 'call')} at unknown rates are left out."
        )
    if cache.outcomes:
        outcomes = joined(f"{visible(name)} {count:,}" for name, count in cache.outcomes.items())
        sentences.append(f"Outcomes: {outcomes}.")
    else:
        sentences.append("These spans carry no cache verdict, so misses are not listed.")
    if report.bill.lifetimes:
        sentences.append(_lifetime_sentence(report.bill.lifetimes))
    return sentences


def _lifetime_sentence(costs: LifetimeCosts) -> str:
    short = "5-minute", costs.five_minutes_usd
    long = "1-hour", costs.one_hour_usd
    (cheaper, least), (dearer, most) = (long, short) if costs.cheaper == ONE_HOUR else (short, long)
    return (
        f"The {cheaper} lifetime is cheaper for these sessions: about {dollars(least)}, "
        f"against {dollars(most)} with the {dearer} one. "
        f"They had {counted(costs.pauses, 'pause')} of 5 to 60 minutes."
    )


def caveats(report: Report) -> list[str]:
    found = [
        f"This run is incomplete: its totals leave out {visible(gap.what, 1000)}."
        for gap in report.run.summary.gaps
    ]
    unpriced = [visible(model.name) for model in report.models.groups if model.spend.unpriced_calls]
    if unpriced:
        found.append(
            f"No price is known for calls to {listed(unpriced)}. "
            "Costs marked + leave them out; --prices adds rates."
        )
    partial = report.summary["partialCalls"]
    if partial:
        found.append(
            f"The output of {counted(partial, 'call')} is not known{_why_partial(report)}. "
            "Figures marked + leave it out."
        )
    return found


def _why_partial(report: Report) -> str:
    of_transcripts = {call.sized_prompt is not None for call in report.run.calls if call.is_partial}
    unsaved = "Claude Code saved them before their output was counted"
    if True not in of_transcripts:
        return ", as when a stream is left early"
    return f": a stream was left early, or {unsaved}" if False in of_transcripts else f": {unsaved}"


def _group_row(name: str, spend: Spend) -> tuple[str, ...]:
    totals = spend.as_json()
    return (
        visible(name),
        f"{totals['modelCalls']:,}",
        f"{totals['tokensIn']:,}",
        NOTHING if totals["cacheHitRate"] is None else percent(totals["cacheHitRate"]),
        at_least(f"{totals['tokensOut']:,}", totals["partialCalls"]),
        total_cost(totals, brief=True) or NOTHING,
    )


def _miss_row(label: str, spend: Spend, step: object) -> tuple[str, ...]:
    lost = {"costUsd": spend.lost_usd if spend.priced_calls else None, "unpricedCalls": spend.unpriced_calls}
    return label, str(step), f"{spend.calls:,}", total_cost(lost, brief=True) or NOTHING
