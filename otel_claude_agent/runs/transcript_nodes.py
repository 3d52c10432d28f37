"""A transcript's calls and tools as nodes, without the spans that they would be.

Writing a span's attributes only to read them back takes as long as all the rest of a report. The nodes
are the same either way.
"""

from __future__ import annotations

from collections.abc import Iterator
from sys import intern
from typing import TYPE_CHECKING

from otel_claude_agent.runs.calls import CacheFault, CallRow
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import TRANSCRIPT_SCOPE, UNKNOWN

if TYPE_CHECKING:
    from otel_claude_agent.importers.transcripts.calls import Call
    from otel_claude_agent.importers.transcripts.steps import PlacedInvocation


def is_ordinary(call: Call) -> bool:
    """Whether `call_node` can make its node: it was answered at the first attempt, and has its price."""
    record = call.record
    return (
        call.rates is not None
        and record.response.cost_usd is not None
        and not (record.failure or call.retries)
    )


def call_node(placed: PlacedInvocation, number: int) -> Node:
    call, session = placed.calls[number], placed.invocation.session
    record, response = call.record, call.record.response
    usage, verdict = response.usage, response.cache
    assert usage is not None
    assert call.rates is not None
    row = CallRow(
        model=intern(response.model or record.request.model or UNKNOWN),
        start_ns=record.start_ns,
        end_ns=record.end_ns or record.start_ns,
        request_id=response.request_id,
        provider=record.request.endpoint.provider,
        stop_reason=response.stop_reason,
        usage=usage,
        tokens_in=usage.input_tokens,
        cost_usd=response.cost_usd or 0.0,
        is_partial=call.is_partial,
        is_estimated=response.is_cost_estimated,
        rates=call.rates,
    )
    if verdict:
        row.cache_outcome, row.encoded_prompt = verdict.outcome, verdict.prompt
        if verdict.cause:
            row.cache_fault = CacheFault(verdict.cause, verdict.location, verdict.offset)
            row.lost_usd = verdict.lost_usd or 0.0
    return Node(
        names.CHAT,
        row.model,
        placed.trace_id,
        placed.span_id_of(number),
        placed.span_id,
        row.start_ns,
        row.end_ns,
        error=None,
        conversation=session,
        run_id=session,
        tracer=TRANSCRIPT_SCOPE,
        is_remote=True,
        call=row,
        call_id=response.id,
    )


def tool_nodes(placed: PlacedInvocation, number: int) -> Iterator[Node]:
    session = placed.invocation.session
    for place, tool in enumerate(placed.calls[number].tools, 1):
        yield Node(
            names.EXECUTE_TOOL,
            intern(tool.request.name or UNKNOWN),
            placed.trace_id,
            placed.span_id_of(number, place),
            placed.span_id,
            tool.start_ns,
            tool.end_ns or tool.start_ns,
            error=tool.failure.type if tool.failure else None,
            conversation=session,
            run_id=session,
            tracer=TRANSCRIPT_SCOPE,
            is_remote=False,
            call_id=tool.request.call_id,
        )
