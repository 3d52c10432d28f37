"""The life of a model call, a tool call or an agent's run: it starts once and ends once."""

from __future__ import annotations

import atexit
import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from opentelemetry.context import Context
from opentelemetry.trace import NoOpTracer, Tracer

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.records import (
    AgentRecord,
    AgentTotals,
    CallRecord,
    Consumer,
    Failure,
    ModelRequest,
    ModelResponse,
    Record,
    ToolRecord,
    ToolRequest,
)
from otel_claude_agent.core.steps import StepEvent
from otel_claude_agent.spans import names
from otel_claude_agent.spans.writer import details_of, is_read_by_program, put_above, start_span
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.call_assessor import CallAssessor
from otel_claude_agent.tracing.call_site import call_site
from otel_claude_agent.tracing.labels import from_baggage
from otel_claude_agent.tracing.origin import Origin, SpanAncestry

if TYPE_CHECKING:
    from otel_claude_agent.cache.counters import UnseenHistory

R = TypeVar("R", bound=Record)

TOOL_ERROR = "tool_error"
_NO_TRACER = NoOpTracer()
_MICROSECOND = 1000
_MAX_OPEN_LOOPS = 1000
_IDLE_LOOP_NS = 3600 * 10**9

_open: dict[Operation[Any], bool] = {}
"""The operations that are running. Whoever removes one from here ends it."""
_loops: dict[HandWrittenLoop, bool] = {}
"""The hand-written loops that are open, the oldest first."""

if hasattr(os, "register_at_fork"):
    # What was open at the fork is the parent's to end.
    os.register_at_fork(after_in_child=_open.clear)
    os.register_at_fork(after_in_child=_loops.clear)


class Operation(Generic[R]):
    """A model call, a tool call or an agent's run, while it runs. It tells its audience of its record."""

    on_abandon: Callable[[Failure | None], object] | None = None
    """Ends it with what is known so far, should the process end first."""

    def __init__(
        self, record: R, origin: Origin, tracer: Tracer | None, totals: AgentTotals | None = None
    ) -> None:
        """`tracer` is that of a client with a provider of its own. `totals` are given for an agent."""
        above, tracing = origin.ancestry, owner.current()
        self.record = record
        self.origin = origin
        self.agent = above.agent if above else None
        """The totals of the agent that this works for."""
        self.audience = origin.audience_within(tracing)
        try:
            self._take_from_surroundings(above)
        except Exception:
            record_fault()
        start_span(record, (tracer or tracing.tracer()) if origin.is_traced else _NO_TRACER, origin.context)
        step = record.step
        if totals:
            totals.span_id = step.span_id
        if self.agent:
            details_of(record).agent_id = self.agent.span_id
        if above:
            step.depth = above.depth + bool(totals and self.agent)
            if step.parent_id is None:
                step.trace_id, step.parent_id = above.trace_id, above.span_id
        self.observed = len(self.audience.consumers) > 1 or record.span.is_recording() or not origin.is_traced
        """False if the sampler dropped its span and only the span's writer listens. It needs no work then."""
        self.ancestry = SpanAncestry(
            step.trace_id,
            step.span_id,
            step.depth,
            totals or self.agent,
            record.conversation_id,
            record.site,
            self if self.observed else None,
        )

    @property
    def start_ns(self) -> int:
        return self.record.start_ns

    @property
    def is_open(self) -> bool:
        return self in _open

    def as_parent(self) -> Origin:
        """The origin for operations that start inside this one."""
        return self.origin.inside(self.record.span, self.ancestry)

    def context(self) -> Context:
        """The OpenTelemetry context in which this is the current span."""
        return self.origin.context_inside(self.record.span, self.ancestry)

    def set_conversation(self, conversation_id: str) -> None:
        self.record.conversation_id = self.ancestry.conversation_id = conversation_id

    def add_event(self, name: str, attributes: Mapping[str, Any], time: int | None = None) -> None:
        """Note something that happened meanwhile. The attributes must hold no content."""
        if self.is_open:
            self.audience.noted(self.record, StepEvent(name, time or time_ns(), dict(attributes)))

    def abandon(self, failure: Failure | None) -> None:
        """End it although it is not done, as when the process exits."""
        if self.on_abandon:
            self.on_abandon(failure)
        if self._claim_end():
            self._end(failure or Failure("process_exit"), None)

    def _take_from_surroundings(self, above: SpanAncestry | None) -> None:
        """The record's labels, conversation and call site."""
        record, origin = self.record, self.origin
        if origin.labels:
            record.labels = origin.labels.attributes
        conversation_id = above.conversation_id if above else None
        carried = from_baggage(origin.context) if origin.context else None
        if carried:
            in_baggage = carried.pop(names.CONVERSATION_ID, None)
            # The steps of an agent belong to its conversation, whatever the baggage says.
            if in_baggage and not (self.agent and conversation_id):
                conversation_id = in_baggage
            record.labels = {**record.labels, **carried}
        record.conversation_id = record.conversation_id or conversation_id
        record.site = call_site((above and above.site) or (origin.scope.site if origin.scope else None))

    def _begin(self) -> None:
        if self.observed:
            _open[self] = True
            _end_at_exit()
            self._tell_of_start()

    def _tell_of_start(self) -> None:
        self.audience.started(self.record)

    def _claim_end(self) -> bool:
        """True for the first caller alone, in whichever thread."""
        return _open.pop(self, False)

    def _end(self, failure: Failure | None, end_ns: int | None) -> None:
        record = self.record
        if not end_ns:
            end_ns = time_ns()
        elif self.agent:
            # Jaeger's critical path passes over a step that ends on the microsecond at which the next begins.
            end_ns -= _MICROSECOND
        record.failure = failure
        record.end_ns = self.ancestry.end_ns = max(end_ns, record.start_ns)
        self.on_abandon = self.ancestry.running = None
        if self.agent:
            self.agent.last_child_end_ns = max(self.agent.last_child_end_ns, record.end_ns)
        self.audience.ended(record)


class ModelCall(Operation[CallRecord]):
    """One call to a model. An integration starts it, fills its record, and finishes it."""

    def __init__(
        self,
        request: ModelRequest,
        origin: Origin,
        start_ns: int | None = None,
        tracer: Tracer | None = None,
        conversation_id: str | None = None,
    ) -> None:
        record = CallRecord(request, start_ns=start_ns or time_ns(), conversation_id=conversation_id)
        super().__init__(record, origin, tracer)
        self.tracer = tracer
        self._prices = owner.current().options.prices
        self.asks_for_tools = False
        self.counters: UnseenHistory | None = None
        """The conversation that it continues, should its request not be seen."""
        self._begin()

    @property
    def request(self) -> ModelRequest:
        return self.record.request

    @property
    def wants_reply(self) -> bool:
        """Whether a stream's text is worth putting together."""
        return self.audience.wants_reply

    @guarded
    def progress(self, response: ModelResponse) -> None:
        """Tell of the usage so far, which is all that will be known if the process is killed."""
        if self.is_open and self.audience.wants_progress:
            self.record.response = response
            self._prices.price(self.record)
            self.audience.progressed(self.record)

    def finish(
        self, response: ModelResponse, failure: Failure | None = None, end_ns: int | None = None
    ) -> None:
        """End it, and see to its cost and its cache verdict. Only the first call counts."""
        if not self._claim_end():
            return
        end_ns = end_ns or time_ns()
        self.record.response, self.record.failure = response, failure
        try:
            self._assess()
        except Exception:
            record_fault()
        if response.cache and response.cache.cause:
            self.record.is_shown_live = self.audience.wants_order
        if self.agent:
            self.agent.add_call(self.record, lacks_usage=names.USAGE_PARTIAL in self.record.extra)
        self._end(failure, end_ns)
        if self.agent and not self.asks_for_tools:
            self._end_loop()

    def _end_loop(self) -> None:
        """A hand-written loop ends with the call that asks for no tool."""
        loop = self.origin.operation
        may_be_tried_again = self.record.failure is not None and self.record.sent is None
        if isinstance(loop, HandWrittenLoop) and not may_be_tried_again:
            loop.end()

    def _assess(self) -> None:
        record = self.record
        owner.current().memory(CallAssessor).assess(
            record,
            self.counters.id if self.counters else None,
            self._prices,
            here=self.audience.wants_assessment or is_read_by_program(record.span),
            by_the_run=self.audience.assesses_calls,
        )
        if record.is_assessed_elsewhere and self.agent:
            self._prices.price(record)  # For the agent's total.


class ToolCall(Operation[ToolRecord]):
    """One run of a tool.

    `is_served` if this process runs it for another. `is_only_shown` if a framework has made its span.
    """

    def __init__(
        self,
        request: ToolRequest,
        origin: Origin,
        start_ns: int | None = None,
        tracer: Tracer | None = None,
        conversation_id: str | None = None,
        *,
        is_served: bool = False,
        is_only_shown: bool = False,
    ) -> None:
        record = ToolRecord(
            request, is_served=is_served, start_ns=start_ns or time_ns(), conversation_id=conversation_id
        )
        super().__init__(record, origin, _NO_TRACER if is_only_shown else tracer)
        details_of(record).is_only_shown = is_only_shown
        self.has_function = False
        """Whether a `traced_tool` function is already running as this call."""
        record.wants_arguments = self.audience.wants_arguments
        record.wants_results = self.audience.wants_results
        if self.agent:
            self.agent.tool_calls += 1
            record.agent_name = self.agent.name
        self._begin()

    @property
    def request(self) -> ToolRequest:
        return self.record.request

    def finish(self, result: Any = None, failure: Failure | None = None, end_ns: int | None = None) -> None:
        if self._claim_end():
            self.record.result = result
            self._end(failure, end_ns)


class AgentRun(Operation[AgentRecord]):
    """One turn of an agent, a subagent, or a tool loop. It adds up the calls that start inside it."""

    def __init__(
        self,
        origin: Origin,
        *,
        name: str | None = None,
        model: str | None = None,
        prompt: Sequence[Any] | str | None = None,
        start_ns: int | None = None,
        tracer: Tracer | None = None,
        conversation_id: str | None = None,
    ) -> None:
        above = origin.ancestry.agent if origin.ancestry else None
        if name is None and above is None and origin.labels:
            name = text_of(origin.labels.attributes.get(names.AGENT_LABEL))
        self.totals = AgentTotals(name, above)
        record = AgentRecord(
            self.totals,
            model,
            prompt,
            inferred=isinstance(self, HandWrittenLoop),
            start_ns=start_ns or time_ns(),
            conversation_id=conversation_id,
        )
        super().__init__(record, origin, tracer, self.totals)
        if not record.inferred:
            self._begin()

    def finish(
        self,
        failure: Failure | None = None,
        end_ns: int | None = None,
        answer: Sequence[Any] | str | None = None,
    ) -> None:
        if self._claim_end():
            self.record.answer = answer
            self._end(failure, end_ns)


class HandWrittenLoop(AgentRun):
    """An agent for a tool loop with no span around it. It begins when its first call asks for a tool."""

    def __init__(self, first: ModelCall) -> None:
        conversation_id = first.record.conversation_id
        # Under that call, since nothing else puts a span into its trace.
        super().__init__(
            first.as_parent(),
            model=first.request.model,
            start_ns=first.start_ns,
            tracer=first.tracer,
            conversation_id=conversation_id,
        )
        put_above(self.record, first.record)
        self._begin()
        first.agent = first.ancestry.agent = self.totals
        details_of(first.record).agent_id = self.totals.span_id
        first.origin = self.as_parent()
        # It may wait long for its tools, and must not hold the first request meanwhile.
        self.origin = Origin(Context(), None)
        self.on_abandon = lambda failure: self.end()
        _loops[self] = True
        for oldest in list(itertools.islice(_loops, 2)):
            is_idle = time_ns() - max(oldest.start_ns, oldest.totals.last_child_end_ns) > _IDLE_LOOP_NS
            if is_idle or len(_loops) > _MAX_OPEN_LOOPS:
                oldest.end()

    def end(self) -> None:
        """At its last step, whether that was an answer or a tool call that was never answered."""
        _loops.pop(self, None)
        self.finish(None, self.totals.last_child_end_ns or None)


def end_loops(*, opened_since: int) -> None:
    """End the hand-written loops that began at that time or later."""
    for loop in list(_loops):
        if loop.start_ns >= opened_since:
            loop.end()


def reported_failure(content: Any, kind: str = TOOL_ERROR) -> Failure:
    """The failure of a tool whose result says `is_error`."""
    texts = (text_of(fields_of(block).get("text")) for block in list_of(content))
    return Failure(kind, text_of(content) or "\n".join(filter(None, texts)))


def abandon_open_operations(heard_by: Callable[[Consumer], bool] = lambda consumer: True) -> None:
    """End what is still running, innermost first."""
    for operation in reversed(list(_open)):
        if any(map(heard_by, operation.audience.consumers)):
            guarded(operation.abandon)(None)


@functools.cache
def _end_at_exit() -> None:
    # Registered at the first span, so that it runs before the provider's own exit handler.
    atexit.register(abandon_open_operations)
