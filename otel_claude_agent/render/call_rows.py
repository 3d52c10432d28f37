"""A run's model calls as users get them: as dicts for Python, and as the columns of `report --csv`."""

from __future__ import annotations

from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.events import timestamp
from otel_claude_agent.runs.summary import Spend, SpendJson


class CallJson(SpendJson):
    """One model call. It has the keys of the summary too, so that its columns add up to the totals."""

    step: int | None
    timestamp: str
    model: str
    durationMs: float
    firstChunkMs: float | None
    stopReason: str | None
    error: str | None
    statusCode: int | None
    cacheOutcome: str | None
    cacheCause: str | None
    requestId: str | None
    site: str | None
    agent: str
    conversation: str | None
    traceId: str


def call_as_json(call: CallRow) -> CallJson:
    return {
        "step": call.step,
        "timestamp": timestamp(call.start_ns),
        "model": call.model,
        "durationMs": round(call.latency_ms, 3),
        "firstChunkMs": None if call.first_chunk_ms is None else round(call.first_chunk_ms, 3),
        **Spend.of([call]).as_json(),
        "stopReason": call.stop_reason,
        "error": call.error,
        "statusCode": call.status_code,
        "cacheOutcome": call.cache_outcome,
        "cacheCause": call.cause,
        "requestId": call.request_id,
        "site": call.site,
        "agent": call.agent,
        "conversation": call.conversation,
        "traceId": call.trace_id,
    }
