"""An invocation with its place in a trace, and the steps that it makes."""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import blake2b

from msgspec import Struct

from otel_claude_agent.core.records import AgentRecord, AgentTotals, Record
from otel_claude_agent.core.steps import Step, StepEvent
from otel_claude_agent.importers.transcripts.calls import Call, Invocation
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import TRANSCRIPT_SCOPE
from otel_claude_agent.spans.attributes import describe_end, describe_start, identity_of

_RESOURCE = {"service.name": "claude-code"}


class PlacedInvocation(Struct):
    """An agent's span and all directly below it. The ids are the same at every reading."""

    source: str
    """The path that led to its file."""
    invocation: Invocation
    agent_type: str | None
    calls: list[Call]
    trace_id: str
    span_id: str
    parent_id: str | None

    def agent_step(self) -> Step:
        calls = self.calls
        start_ns = min(self.invocation.start_ns, calls[0].record.start_ns)
        agent = AgentRecord(AgentTotals(self.agent_type), start_ns=start_ns, failure=calls[-1].record.failure)
        agent.end_ns = max(
            [each.end_ns or each.start_ns for call in calls for each in (call.record, *call.tools)]
        )
        return self._step_of(agent, self.span_id, self.parent_id, self.invocation.events)

    def call_step(self, number: int) -> Step:
        call = self.calls[number]
        step = self._step_of(call.record, self.span_id_of(number), self.span_id, call.retries)
        if call.is_partial:
            step.attributes[names.USAGE_PARTIAL] = True
        return step

    def tool_steps(self, number: int) -> Iterator[Step]:
        for place, tool in enumerate(self.calls[number].tools, 1):
            yield self._step_of(tool, self.span_id_of(number, place), self.span_id, [])

    def span_id_of(self, call: int, tool: int = 0) -> str:
        """Of the call at that index, or of its first, second or later tool."""
        return f"{(int(self.span_id, 16) + (call + 1 << 24) + tool) % 2**64:016x}"

    def _step_of(self, record: Record, span_id: str, parent_id: str | None, events: list[StepEvent]) -> Step:
        session = self.invocation.session
        record.conversation_id, record.labels = session, self.invocation.labels
        name, kind, attributes = identity_of(record)
        describe_start(record, attributes)
        describe_end(record, attributes)
        attributes.pop(names.PROCESS_ID, None)  # That is the reader's process, not the CLI's.
        attributes[names.RUN_ID] = attributes["session.id"] = session
        failure = record.failure
        return Step(
            name,
            self.trace_id,
            span_id,
            parent_id,
            record.start_ns,
            record.end_ns or record.start_ns,
            attributes,
            failed=failure is not None,
            status_message=failure.message if failure else None,
            events=events,
            kind=kind,
            scope=TRANSCRIPT_SCOPE,
            resource=_RESOURCE,
        )


def id_from(key: str, size_bytes: int) -> str:
    return blake2b(key.encode(errors="replace"), digest_size=size_bytes).hexdigest()
