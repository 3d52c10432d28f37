"""The on-call questions in words and rows: why slow, why failing, and how near the rate limit.

They are the same for the terminal and the page. Every cell is safe to print.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from otel_claude_agent.analysis.failures import BURST_NS, ErrorKind
from otel_claude_agent.analysis.groups import Breakdown, Group
from otel_claude_agent.analysis.latency import TimeSpent, TimeSplit
from otel_claude_agent.analysis.rate_limits import INPUT_TOKENS, OUTPUT_TOKENS, REQUESTS, TOKENS, LimitUse
from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import NOTHING, counted, duration, joined, listed, percent, visible
from otel_claude_agent.render.table import Table, shares_of, shown_groups
from otel_claude_agent.runs.grouping import ROUTE
from otel_claude_agent.spans.attribute_values import UNKNOWN

NEAR_THE_LIMIT = 0.8
"""From this share of a rate limit on, an ordinary burst can use up the rest."""
MUCH_OF_THE_TIME = 0.25
"""A tool, or waiting to retry, needs attention from this share of the time on."""
SLOW_MS = 1000
"""A tool whose p95 is below this is not slow, whatever its share of the time."""

_ERRORS_NAMED = 3
_FEWEST_IN_A_BURST = 3
_RAMP_LIMIT = "ramp_limit_exceeded"
_PEAK_HEADINGS = {REQUESTS: "Req/min", INPUT_TOKENS: "In/min", OUTPUT_TOKENS: "Out/min", TOKENS: "Tokens/min"}
_EARLY_STOPS = {
    "max_tokens": "cut off at max_tokens",
    "model_context_window_exceeded": "cut off by the context window",
    "refusal": "refused",
}


class Alert(NamedTuple):
    """Something that needs attention."""

    text: str
    step: int | None = None
    """Where to see it."""


def alerts(report: Report) -> list[Alert]:
    """What needs attention, the most urgent first. Empty for a healthy run."""
    errors = sorted(report.errors, key=lambda kind: not kind.is_spend_cap)
    found = [_error_alert(kind, report) for kind in errors[:_ERRORS_NAMED]]
    found += _limit_alerts(report)
    found += _time_alerts(report)
    for stop in report.early_stops:
        replies = counted(stop.calls, "reply was", "replies were")
        found.append(Alert(f"{replies} {_EARLY_STOPS[stop.reason]}.", stop.first_step))
    failing = sorted((tool for tool in report.tools if tool.errors), key=lambda tool: -tool.errors)
    if failing:
        tools = listed([f"{visible(tool.name)} {tool.errors:,} of {tool.calls:,}" for tool in failing], 3)
        found.append(Alert(f"Tool calls failed: {tools}."))
    return found


def _error_alert(kind: ErrorKind, report: Report) -> Alert:
    counts = (
        kind.calls and f"{counted(kind.calls, 'call')} failed",
        kind.retries and f"{counted(kind.retries, 'attempt was', 'attempts were')} retried",
    )
    text = f"{error_name(kind)}: {' and '.join(count for count in counts if count)}{_burst(kind, report)}."
    if kind.is_spend_cap:
        text += " This is the monthly spend cap and no rate limit, so retrying does not help."
    elif kind.error_code == _RAMP_LIMIT:
        text += " Usage grew too fast: raise it more gradually."
    return Alert(text, kind.first_step)


def _burst(kind: ErrorKind, report: Report) -> str:
    """When the errors came, if most came together in a run that is much longer than that."""
    burst, traces = kind.burst(), report.run.traces
    is_long_run = traces[-1].start_ns - traces[0].start_ns > BURST_NS
    if not is_long_run or burst.total < _FEWEST_IN_A_BURST or 2 * burst.total <= len(kind.times_ns):
        return ""
    how_many = "all" if burst.total == len(kind.times_ns) else f"{burst.total:,.0f} of them"
    length = duration((burst.last_ns - burst.first_ns) / 1e6)
    return f", {how_many} within {length} at {_minute(burst.first_ns)}"


def limits_worth_showing(report: Report) -> list[LimitUse]:
    """Those that a response named. If none did and yet a call was throttled, all."""
    is_throttled = any(kind.is_rate_limit for kind in report.errors)
    if not is_throttled and not any(call.rate_limit for call in report.run.calls):
        return []
    return [row for row in report.rate_limits if row.tightest] or report.rate_limits


def _limit_alerts(report: Report) -> Iterator[Alert]:
    """The limits that were nearly full. If a 429 named none, the busiest minute of input."""
    limits = limits_worth_showing(report)
    rows = [row for row in limits if (row.share_used or 0) >= NEAR_THE_LIMIT]
    if not rows and any(kind.is_rate_limit for kind in report.errors):
        inputs = [row for row in limits if row.name in (INPUT_TOKENS, TOKENS)]
        rows = sorted(inputs, key=lambda row: -row.peak_per_minute)[:1]
    for row in rows[:_ERRORS_NAMED]:
        text = f"The busiest minute of {visible(row.model)} had {row.peak_per_minute:,} {_limit_name(row)}"
        if row.tightest and row.share_used is not None:
            text = (
                f"{visible(row.model)} used {percent(row.share_used)} of its limit of "
                f"{row.tightest.limit:,} {_limit_name(row)} a minute. "
                f"This run's busiest minute had {row.peak_per_minute:,}"
            )
        text += f", at {_minute(row.peak.first_ns)}"
        user = row.main_user(report.telling_keys, report.run.calls)
        if user:
            text += f", {percent(user.share)} from {place_name({user.key: user.value})}"
        yield Alert(f"{text}.")


def _time_alerts(report: Report) -> Iterator[Alert]:
    total = report.time.total
    whole_ms = total.whole_ns / 1e6
    tool = max(report.tools, key=lambda tool: tool.own_ms, default=None)
    if tool and tool.latency.p95 >= SLOW_MS:
        # Calls that ran side by side may add up to more than the time that tools had.
        share = min(tool.own_ms, total.tool_ns / 1e6) / whole_ms
        if share >= MUCH_OF_THE_TIME:
            times = f"p50 {duration(tool.latency.p50)}, p95 {duration(tool.latency.p95)}"
            text = f"The tool {visible(tool.name)} took {percent(share)} of the time: {times}."
            yield Alert(text, tool.slowest_step)
    if total.retry_wait_ns and total.retry_wait_ns >= total.whole_ns * MUCH_OF_THE_TIME:
        yield Alert(f"Waiting to retry took {percent(total.retry_wait_ns / total.whole_ns)} of the time.")


def place_name(where: Mapping[str, str]) -> str:
    """As in `customer=acme on /rag`. Empty for all calls."""
    words = {ROUTE: "on", "site": "at"}
    if len(where) == 1 and (key := next(iter(where))) in words:
        return visible(where[key])
    return " ".join(
        f"{words[key]} {visible(value)}" if key in words else f"{visible(key)}={visible(value)}"
        for key, value in where.items()
    )


def latency_table(breakdown: Breakdown, top: int | None) -> Table:
    """With a column for the first chunk if any call was streamed."""
    groups = [group for group in shown_groups(breakdown, top) if group.latency]
    has_streams = any(group.latency and group.latency.first_chunk for group in groups)
    headings = [f"Latency by {visible(breakdown.name)}", "p50", "p95", "p99"]
    if has_streams:
        headings += ["1st chunk p50", "p95"]
    rows = [(visible(group.name), *_latency_cells(group))[: len(headings)] for group in groups]
    return Table(headings, rows, shares_of([group.latency.whole.p95 for group in groups if group.latency]))


def _latency_cells(group: Group) -> list[str]:
    assert group.latency is not None
    whole, first_chunk = group.latency.whole, group.latency.first_chunk
    first = map(duration, (first_chunk.p50, first_chunk.p95)) if first_chunk else (NOTHING, NOTHING)
    return [*map(duration, (whole.p50, whole.p95, whole.p99)), *first]


def load_table(breakdown: Breakdown, top: int | None) -> Table:
    """Each group's failures, and its peaks as the rate limits count them."""
    groups = shown_groups(breakdown, top)
    limits = [name for name in _PEAK_HEADINGS if any(name in group.peaks_per_minute for group in groups)]
    rows = [
        (
            visible(group.name),
            f"{group.spend.errors:,}",
            f"{group.spend.retries:,}",
            *(f"{group.peaks_per_minute.get(name, 0):,}" for name in limits),
        )
        for group in groups
    ]
    peaks = (_PEAK_HEADINGS[name] for name in limits)
    return Table((f"Peaks by {visible(breakdown.name)}", "Failed", "Retries", *peaks), rows)


def time_shares(split: TimeSplit) -> list[tuple[str, float]]:
    """Of the model, the tools, waiting to retry and the rest: each in words, and as a share. Or else none."""
    if not split.whole_ns:
        return []
    shares = [time_ns / split.whole_ns for time_ns in _parts_of(split)]
    parts = zip(("model", "tools", "waiting to retry", "the rest"), shares, strict=True)
    return [(f"{name} {percent(share)}", share) for name, share in parts]


def time_sentences(spent: TimeSpent) -> list[str]:
    total = spent.total
    if not total.whole_ns:
        return []
    shares = joined(words for words, share in time_shares(total) if share)
    sentences = [f"Where the time went: {shares}"]
    if total.unknown_waits:
        retries = counted(total.unknown_waits, "retry", "retries")
        sentences.append(f"The wait before {retries} was not recorded, and counts as the model's time.")
    return sentences


def slowest_table(spent: TimeSpent, top: int) -> Table:
    slowest = spent.slowest[:top]
    rows = [
        (
            visible(slow.name),
            str(slow.first_step),
            *(
                duration(time_ns / 1e6) if time_ns else NOTHING
                for time_ns in (slow.split.whole_ns, *_parts_of(slow.split))
            ),
        )
        for slow in slowest
    ]
    headings = ("Slowest traces", "Step", "Time", "Model", "Tools", "Waiting", "Rest")
    return Table(headings, rows, shares_of([slow.split.whole_ns for slow in slowest]))


def _parts_of(split: TimeSplit) -> tuple[int, int, int, int]:
    return split.model_ns, split.tool_ns, split.retry_wait_ns, split.other_ns


def error_table(errors: list[ErrorKind], top: int) -> Table:
    rows = [
        (error_name(kind), str(kind.first_step), f"{kind.calls:,}", f"{kind.retries:,}")
        for kind in errors[:top]
    ]
    rest = errors[top:]
    if rest:
        calls, retries = sum(kind.calls for kind in rest), sum(kind.retries for kind in rest)
        rows.append((f"{len(rest):,} more", "", f"{calls:,}", f"{retries:,}"))
    shares = shares_of([kind.calls + kind.retries for kind in errors[:top]])
    return Table(("Error", "First step", "Failed", "Retried"), rows, shares)


def error_name(kind: ErrorKind) -> str:
    codes = [str(status) for status in sorted(kind.status_codes) if str(status) != kind.type]
    if kind.error_code:
        codes.append(visible(kind.error_code))
    name = "Error not recorded" if kind.type == UNKNOWN else visible(kind.type)
    return name + (f" ({listed(codes)})" if codes else "")


def limit_table(limits: list[LimitUse], top: int) -> Table:
    rows = [
        (
            f"{visible(row.model)} {_limit_name(row)}",
            f"{row.peak_per_minute:,}",
            f"{row.tightest.limit:,}" if row.tightest else "?",
            f"{row.tightest.remaining:,}" if row.tightest else "?",
        )
        for row in limits[:top]
    ]
    shares = [row.share_used or 0 for row in limits[:top]]
    return Table(("Rate limit, a minute", "Peak", "Limit", "Least left"), rows, shares)


def _limit_name(row: LimitUse) -> str:
    return visible(row.name).replace("_", " ")


def _minute(time_ns: int) -> str:
    """In the form that `--since` takes."""
    return time.strftime("%Y-%m-%dT%H:%M", time.localtime(time_ns // 10**9))
