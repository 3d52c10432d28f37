"""The life of one span: started once, ended exactly once, and reported to whoever is watching."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Mapping
from time import time_ns
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation import _SPAN_KEY

from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.genai import names, signals
from otel_claude_agent.genai.origin import OPERATION_KEY, Origin
from otel_claude_agent.genai.records import Failure
from otel_claude_agent.genai.runtime import runtime
from otel_claude_agent.genai.scrubbing import Scrubber
from otel_claude_agent.genai.shortcuts import starter_for
from otel_claude_agent.genai.shortcuts.attributes import write_attributes

if TYPE_CHECKING:
    from otel_claude_agent.genai.agent_run import AgentRun
    from otel_claude_agent.genai.step import Watcher
    from otel_claude_agent.genai.watched import Watched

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
        from otel_claude_agent.genai.watched import Watched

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
