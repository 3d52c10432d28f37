"""What if independent calls that nobody waits for went through the Batch API?"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import pairwise

from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.jobs import NEARLY_ALL, Lines
from otel_claude_agent.analysis.what_ifs.what_if import Kind, WhatIf
from otel_claude_agent.core.records import ANTHROPIC
from otel_claude_agent.core.wording import counted
from otel_claude_agent.pricing.prices import BATCH_FACTOR
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans import names

LONGEST_PAUSE_NS = 5 * 10**9
"""A job sends its next call at once. Longer pauses mean that calls come when people ask for them."""

_CODE = 'client.messages.batches.create(requests=[{"custom_id": key, "params": params}, ...])'
_CHECK = "Answers may take 24 hours."
_CACHE_CHECK = " Cache hits are not certain in a batch."


def batch(bill: FixedBill, jobs: Lines, awaited: Callable[[], Container[CallRow]]) -> Iterator[WhatIf]:
    """`awaited` finds the calls that a server's request or a tool waits for."""
    calls: list[CallRow] = []
    for job in jobs:
        if _has_batch_api(job[0]) and _is_back_to_back(job):
            waited_for = awaited()
            free = [call for call in job if _is_unhurried(call) and call not in waited_for]
            if len(free) >= len(job) * NEARLY_ALL:
                calls += free
    if not calls:
        return

    def saved_by(call: CallRow) -> float:
        return call.rates.cost(bill.usage_of(call)) * call.price_factor * (1 - BATCH_FACTOR)

    yield WhatIf(
        Kind.BATCH,
        f"Send {counted(len(calls), 'independent call')} through the Batch API.",
        _CODE,
        _CHECK + (_CACHE_CHECK if bill.usage_of(calls[-1]).cache_read_tokens else ""),
        bill.saving(calls, saved_by),
    )


def awaited_calls(traces: Iterable[Trace]) -> set[CallRow]:
    """The calls below a server's span or a tool's, or below a span that was not saved and may be either."""
    calls: set[CallRow] = set()
    for trace in traces:
        waiting: set[Node] = set()
        for node in trace.nodes:
            is_awaited = node.parent in waiting if node.parent else node.parent_id is not None
            if is_awaited and node.call:
                calls.add(node.call)
            is_server = node.is_remote and node.operation is None and not node.is_repeat
            if is_awaited or is_server or node.operation == names.EXECUTE_TOOL:
                waiting.add(node)
    return calls


def _has_batch_api(call: CallRow) -> bool:
    """The clouds have none. A gateway to one of them shows in the model's id."""
    return call.provider == ANTHROPIC and call.model.startswith("claude-")


def _is_back_to_back(job: Sequence[CallRow]) -> bool:
    pauses = sum(later.start_ns - earlier.end_ns > LONGEST_PAUSE_NS for earlier, later in pairwise(job))
    return pauses <= len(job) * (1 - NEARLY_ALL)


def _is_unhurried(call: CallRow) -> bool:
    usage = call.usage
    return not call.is_streamed and usage.speed != "fast" and usage.service_tier in (None, "standard")
