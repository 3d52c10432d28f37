"""The life of one span: started once, ended exactly once, and reported to whoever is watching."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from time import time_ns
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, Tracer
from opentelemetry.trace.propagation import _SPAN_KEY

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.records import (
    Endpoint,
    Failure,
    ModelRequest,
    ModelResponse,
    ToolRequest,
    ToolResult,
)
from otel_claude_agent.core.steps import LocalDetails, Step, StepEvent, Watcher
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.genai.shortcuts import starter_for
from otel_claude_agent.genai.shortcuts.attributes import write_attributes
from otel_claude_agent.pricing.prices import Tariff, tariff_of_call
from otel_claude_agent.spans import content, names, signals
from otel_claude_agent.spans.attributes import (
    describe_cache_fault,
    describe_request,
    describe_response,
    describe_usage,
)
from otel_claude_agent.spans.content import excerpt_of_change, tool_output
from otel_claude_agent.spans.masking import Scrubber
from otel_claude_agent.tracing.listeners import notify
from otel_claude_agent.tracing.origin import OPERATION_KEY, Origin
from otel_claude_agent.tracing.owner import runtime

if TYPE_CHECKING:
    from otel_claude_agent.core.records import Verdict
    from otel_claude_agent.core.steps import Watcher

_ERROR_TEXT_BUDGET = 4000

_open: dict[Operation, bool] = {}
_any_started = False

if hasattr(os, "register_at_fork"):
    # What was open at the fork is the parent's to end.
    os.register_at_fork(after_in_child=_open.clear)


class Operation:
    """`observed` is false when no span, metric, watcher or listener would see it; then it needs no more work.

    Attributes gather in `attributes` and go to the span in one call, at its end.
    """

    __slots__ = (
        "_origin",
        "_signals",
        "agent",
        "attributes",
        "listeners",
        "observed",
        "on_abandon",
        "recording",
        "span",
        "start_ns",
        "watched",
    )

    def __init__(
        self,
        name: str,
        kind: trace.SpanKind,
        identity: dict[str, Any],
        origin: Origin,
        start_ns: int | None,
        tracer: trace.Tracer | None,
        conversation_id: str | None,
    ) -> None:
        parent: Operation | None = origin.context.get(OPERATION_KEY)  # type: ignore[assignment]
        self.agent: AgentRun | None = None
        """The agent that this works for."""
        if parent is not None:
            self.agent = parent.agent_of_children()
            conversation_id = conversation_id or parent.conversation_id
        if conversation_id:
            identity = {**identity, names.CONVERSATION_ID: conversation_id}
        self._origin = origin
        self.start_ns = start_ns = start_ns or time_ns()
        tracer = tracer or runtime.tracer
        self.span = starter_for(type(tracer))(tracer, name, origin.context, kind, identity, None, start_ns)
        self.recording = self.span.is_recording()
        watchers, self.listeners = runtime.watchers, runtime.listeners
        if scope := origin.scope:
            watchers += scope.watchers
            self.listeners += tuple(each for each in scope.listeners if each not in runtime.listeners)
        self._signals = signals.current()
        self.observed = self.recording or bool(watchers or self.listeners or self._signals)
        self.attributes: dict[str, Any] = identity.copy()
        self.on_abandon: Callable[[Failure | None], object] | None = None
        """Ends it with what is known so far, should the process end first."""
        self.watched: Watched | None = self._watch(watchers, name, parent) if watchers else None
        if self.observed:
            _open[self] = True
        if not _any_started:
            _note_first_start()

    @property
    def is_open(self) -> bool:
        return self in _open

    @property
    def conversation_id(self) -> str | None:
        return self.attributes.get(names.CONVERSATION_ID)

    def agent_of_children(self) -> AgentRun | None:
        return self.agent

    def context(self) -> Context:
        """The OpenTelemetry context in which this is the current span."""
        return Context({**self._origin.context, _SPAN_KEY: self.span, OPERATION_KEY: self})

    def as_parent(self) -> Origin:
        return Origin(self.context(), self._origin.scope)

    def as_sibling(self) -> Origin:
        return self._origin

    def add_event(self, name: str, attributes: Mapping[str, Any], time: int | None = None) -> None:
        """Note something that happened meanwhile. The attributes must hold no content."""
        if not self.is_open:
            return
        time = time or time_ns()
        self.span.add_event(name, attributes, time)
        if self.watched:
            self.watched.happened(name, time, attributes)

    def abandon(self, failure: Failure | None) -> None:
        if self.on_abandon:
            self.on_abandon(failure)
        if self._claim_end():
            self._end(failure or Failure("process_exit"), None)

    def _watch(self, watchers: tuple[Watcher, ...], name: str, parent: Operation | None) -> Watched:

        own, span_above = (
            self.span.get_span_context(),
            trace.get_current_span(self._origin.context).get_span_context(),
        )
        above = parent.watched if parent else None
        return Watched(
            watchers, name, self.attributes, self.start_ns, own, span_above, above, self.agent is not None
        )

    def _claim_end(self) -> bool:
        """True for the first caller alone, in whichever thread."""
        return _open.pop(self, False)

    def _end(self, failure: Failure | None, end_ns: int | None) -> None:
        end_ns = max(end_ns or time_ns(), self.start_ns)
        self.on_abandon = None
        if self.agent:
            self.agent.last_child_end_ns = end_ns
        error_text = None
        try:
            if failure is not None:
                error_text = self._describe_failure(failure)
            if self.recording:
                only_on_events = runtime.content_on_events and not runtime.content_on_spans
                write_attributes(
                    self.span, signals.without_content(self.attributes) if only_on_events else self.attributes
                )
        except Exception:
            record_fault()
        try:
            self.span.end(end_ns)
        except Exception:
            record_fault()
        try:
            if self._signals:
                self._signals.report(self, error_text, end_ns)
        except Exception:
            record_fault()
        if self.watched:
            self.watched.ended(end_ns, failure is not None, error_text)

    def _describe_failure(self, failure: Failure) -> str | None:
        self.attributes[names.ERROR_TYPE] = failure.type
        if failure.status_code:
            self.attributes[names.STATUS_CODE] = failure.status_code
        text = Scrubber(_ERROR_TEXT_BUDGET).text(failure.message) if failure.message else None
        # Error messages quote prompts and arguments, so they count as content.
        self.span.set_status(trace.StatusCode.ERROR, text if runtime.content_on_spans else None)
        return text


def abandon_open_operations(failure: Failure | None = None) -> None:
    """End whatever is still running, innermost first."""
    for operation in reversed(list(_open)):
        guarded(operation.abandon)(failure)


def any_started() -> bool:
    return _any_started


def _note_first_start() -> None:
    global _any_started
    _any_started = True
    # Registered this late so that it runs before the provider's own exit handler.
    atexit.register(abandon_open_operations)


_local_ids = itertools.count(1)


class Watched:
    __slots__ = ("_watchers", "local", "step", "wants_results")

    def __init__(
        self,
        watchers: tuple[Watcher, ...],
        name: str,
        attributes: Mapping[str, Any],
        start_ns: int,
        own: trace.SpanContext,
        span_above: trace.SpanContext,
        above: Watched | None,
        works_for_agent: bool,
    ) -> None:
        if own.is_valid and own.span_id != span_above.span_id:
            trace_id, span_id = f"{own.trace_id:032x}", f"{own.span_id:016x}"
        else:
            # There is no provider, and so there are no ids.
            span_id = f"{os.getpid():08x}{next(_local_ids):08x}"
            trace_id = above.step.trace_id if above else span_id * 2
        parent_id = (
            above.step.span_id if above else f"{span_above.span_id:016x}" if span_above.is_valid else None
        )
        is_subagent = works_for_agent and attributes[names.OPERATION] == names.INVOKE_AGENT
        depth = (above.step.depth if above else 0) + is_subagent
        self._watchers = watchers
        self.wants_results = any(watcher.wants_results for watcher in watchers)
        self.local = LocalDetails()
        self.step: Step = Step(
            name, trace_id, span_id, parent_id, start_ns, None, attributes, depth=depth, local=self.local
        )

    def started(self) -> None:
        self._tell("step_started")

    def happened(self, name: str, time_ns: int, attributes: Mapping[str, Any]) -> None:
        event = StepEvent(name, time_ns, attributes)
        self.step.events = (*self.step.events, event)
        self._tell("step_event", event)

    def ended(self, end_ns: int, failed: bool, error_text: str | None) -> None:
        self.step.end_ns, self.step.failed, self.local.error = end_ns, failed, error_text
        self._tell("step_ended")

    def shed(self) -> None:
        """Keep only what the steps below will need."""
        self.step = dataclasses.replace(self.step, attributes={})

    def _tell(self, method: str, *details: object) -> None:
        for watcher in self._watchers:
            try:
                getattr(watcher, method)(self.step, *details)
            except Exception:
                record_fault()


class AgentRun(Operation):
    """It carries no token counts, so that a sum over all spans is right."""

    __slots__ = (
        "_child_reported_error",
        "cost_usd",
        "last_child_end_ns",
        "model_calls",
        "name",
        "tool_calls",
        "unpriced_calls",
    )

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
        known = {names.OPERATION: names.INVOKE_AGENT, names.AGENT_NAME: name, names.REQUEST_MODEL: model}
        identity = {key: value for key, value in known.items() if value}
        span_name = f"{names.INVOKE_AGENT} {name}" if name else names.INVOKE_AGENT
        super().__init__(span_name, SpanKind.INTERNAL, identity, origin, start_ns, tracer, conversation_id)
        self.name = name
        self.cost_usd: float | None = None
        self.last_child_end_ns = self.model_calls = self.tool_calls = self.unpriced_calls = 0
        self._child_reported_error = False
        if self.observed and prompt and runtime.captures_content:
            messages = {"messages": [{"role": "user", "content": prompt}]}
            self.attributes.update(guarded(content.request_content)(messages) or {})
        if self.watched:
            self.watched.started()

    def agent_of_children(self) -> AgentRun:
        return self

    def count_model_call(self, response: ModelResponse, failure: Failure | None, *, seen: bool) -> None:
        """The count is this agent's alone; the cost is also that of every agent above."""
        self.model_calls += seen
        self._child_reported_error = failure is not None
        agent: AgentRun | None = self
        while agent:
            if response.cost_usd is not None:
                agent.cost_usd = (agent.cost_usd or 0.0) + response.cost_usd
            elif response.usage is not None:
                agent.unpriced_calls += 1
            agent = agent.agent

    def finish(
        self,
        failure: Failure | None = None,
        end_ns: int | None = None,
        answer: Sequence[Any] | str | None = None,
    ) -> None:
        if not self._claim_end():
            return
        if answer and runtime.captures_content:
            self.attributes.update(guarded(content.response_content)(answer, None) or {})
        self._end(failure, end_ns)
        if failure and not self._child_reported_error:
            notify(self.listeners, "on_error", failure)

    def _end(self, failure: Failure | None, end_ns: int | None) -> None:
        if self.cost_usd is not None:
            self.attributes[names.TOTAL_COST] = self.cost_usd
        if self.unpriced_calls:
            self.attributes[names.UNPRICED_CALLS] = self.unpriced_calls
        super()._end(failure, end_ns)


CacheJudge = Callable[[Usage, Tariff | None], "Verdict | None"]


class ModelCall(Operation):
    __slots__ = ("_heads_loop", "chunks", "request")

    def __init__(
        self,
        request: ModelRequest,
        origin: Origin,
        start_ns: int | None = None,
        tracer: Tracer | None = None,
        conversation_id: str | None = None,
    ) -> None:
        name, identity = _identity(request.model, request.endpoint)
        Operation.__init__(self, name, SpanKind.CLIENT, identity, origin, start_ns, tracer, conversation_id)
        self.request = request
        self._heads_loop = False
        self.chunks = 0
        """How many deltas a stream brought, from its first output on."""
        if not self.observed:
            return
        try:
            describe_request(request, self.attributes)
            if runtime.captures_content:
                self.attributes.update(content.request_content(request.params))
        except Exception:
            record_fault()
        if self.watched:
            self.watched.started()
        if self.listeners:
            notify(self.listeners, "on_request", request)

    def finish(
        self,
        response: ModelResponse,
        failure: Failure | None = None,
        end_ns: int | None = None,
        judge_cache: CacheJudge | None = None,
    ) -> None:
        """End the span, and fill in the response's cost and cache verdict. Only the first call counts."""
        if not self._claim_end():
            return
        end_ns = end_ns or time_ns()
        try:
            self._describe(response, failure, judge_cache)
        except Exception:
            record_fault()
        if self.agent:
            self.agent.count_model_call(response, failure, seen=self.request.source is None)
        self._end(failure, end_ns)
        if self.listeners:
            notify(self.listeners, "on_error" if failure else "on_response", failure or response)
        if self._heads_loop:
            self._shed()

    def as_head_of_loop(self) -> Origin:
        """The parent for a loop that has no other. It may be kept for long, so it will hold no content."""
        self._heads_loop = True
        context = trace.set_span_in_context(
            trace.NonRecordingSpan(self.span.get_span_context()), self.context()
        )
        return Origin(context, self._origin.scope)

    def _shed(self) -> None:
        self.request = ModelRequest(self.request.model, {})
        self.span = trace.NonRecordingSpan(self.span.get_span_context())
        self.attributes = signals.without_content(self.attributes)
        if self.watched:
            self.watched.shed()

    def _describe(
        self, response: ModelResponse, failure: Failure | None, judge_cache: CacheJudge | None
    ) -> None:
        attributes = self.attributes
        finish_reason = describe_response(response, failure, self.start_ns, attributes)
        if runtime.captures_content and response.content:
            attributes.update(content.response_content(response.content, finish_reason))
        usage = response.usage
        if usage is None:
            return
        describe_usage(usage, attributes)
        provider, host, _ = self.request.endpoint
        tariff = tariff_of_call(provider, host, self.request.model, response.model)
        if tariff is not None and (cost := tariff.cost(usage)) is not None:
            attributes[names.COST] = response.cost_usd = cost
        if judge_cache is not None and (verdict := judge_cache(usage, tariff)) is not None:
            response.cache = verdict
            attributes[names.CACHE_OUTCOME] = verdict.outcome
            if verdict.cause:
                describe_cache_fault(verdict, attributes)
                if self.watched and runtime.content_on_spans:
                    self.watched.local.changed_text = excerpt_of_change(verdict)


@functools.lru_cache(maxsize=256)
def _identity(model: str | None, endpoint: Endpoint) -> tuple[str, dict[str, Any]]:
    """The name, and the attributes that a sampler may decide on."""
    attributes = {
        names.OPERATION: names.CHAT,
        names.PROVIDER: endpoint.provider,
        names.REQUEST_MODEL: model,
        names.SERVER_ADDRESS: endpoint.address,
        names.SERVER_PORT: endpoint.port,
    }
    name = f"{names.CHAT} {model}" if model else names.CHAT
    return name, {key: value for key, value in attributes.items() if value}


TOOL_ERROR = "tool_error"


def reported_failure(content: Any, kind: str = TOOL_ERROR) -> Failure:
    """The failure of a tool whose result says `is_error`."""
    texts = (text_of(fields_of(block).get("text")) for block in list_of(content))
    return Failure(kind, text_of(content) or "\n".join(filter(None, texts)))


class ToolCall(Operation):
    __slots__ = ("has_function", "request")

    def __init__(
        self,
        request: ToolRequest,
        origin: Origin,
        start_ns: int | None = None,
        tracer: Tracer | None = None,
        conversation_id: str | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> None:
        identity = {
            names.OPERATION: names.EXECUTE_TOOL,
            names.TOOL_NAME: request.name,
            names.TOOL_TYPE: request.type,
        }
        name = f"{names.EXECUTE_TOOL} {request.name}"
        Operation.__init__(self, name, kind, identity, origin, start_ns, tracer, conversation_id)
        self.request = request
        self.has_function = False
        """Whether a `traced_tool` function is already running as this call."""
        if not self.observed:
            return
        if request.call_id:
            self.attributes[names.TOOL_CALL_ID] = request.call_id
        if request.inferred:
            self.attributes[names.TOOL_INFERRED] = True
        if self.agent:
            self.agent.tool_calls += 1
            if self.agent.name:
                self.attributes[names.AGENT_NAME] = self.agent.name
        if runtime.content_on_spans and request.description:
            self._scrub(names.TOOL_DESCRIPTION, request.description, _as_given)
        if self.watched or runtime.content_on_spans:
            arguments = self._scrub(names.TOOL_ARGUMENTS, request.arguments, _as_given)
            if self.watched:
                self.watched.local.arguments = arguments
                self.watched.started()
        if self.listeners:
            notify(self.listeners, "on_tool_call", request)

    def finish(self, result: Any = None, failure: Failure | None = None, end_ns: int | None = None) -> None:
        if not self._claim_end():
            return
        if failure is None and (runtime.content_on_spans or (self.watched and self.watched.wants_results)):
            safe_result = self._scrub(names.TOOL_RESULT, result, tool_output)
            if self.watched:
                self.watched.local.result = safe_result
        self._end(failure, end_ns)
        if self.listeners:
            notify(self.listeners, "on_tool_result", ToolResult(self.request, result, failure))

    def _scrub(self, name: str, value: Any, convert: Callable[[Any, Scrubber], Any]) -> Any:
        """A safe copy, which also goes on the span if content is captured."""
        scrubber = Scrubber()
        try:
            safe = convert(value, scrubber)
        except Exception:
            record_fault()
            return None
        if runtime.content_on_spans and safe is not None:
            self.attributes[name] = safe
            if scrubber.cut:
                self.attributes[names.CONTENT_TRUNCATED] = True
        return safe


def _as_given(value: Any, scrubber: Scrubber) -> Any:
    return scrubber.value(value)
