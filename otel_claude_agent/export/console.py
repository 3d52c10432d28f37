"""The local trace: a line for each event as it happens, or a list of them for later."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from otel_claude_agent.core.steps import Step, StepEvent
from otel_claude_agent.export.ledger import Share
from otel_claude_agent.export.stderr import Stderr
from otel_claude_agent.render.text import TextTrace
from otel_claude_agent.runs.events import Shown, end_event, note_event, start_event
from otel_claude_agent.runs.summary import Summary
from otel_claude_agent.spans import names
from otel_claude_agent.tracing.owner import runtime

MAX_KEPT_EVENTS = 200_000
"""A JSON trace is held in memory until the end. Past this, it keeps the newest events."""

Event = dict[str, Any]


class LocalTrace:
    """Watches steps and keeps their totals. Their events go to `output`, if there is one."""

    def __init__(
        self, output: Callable[[Event], object] | None, *, args: bool = True, results: bool = False
    ) -> None:
        self._output = output
        self._args = args
        self.wants_results = results
        self.start_afresh()

    def start_afresh(self) -> None:
        self.summary = Summary()
        self.last_trace_id: str | None = None
        self._serves_mcp = False
        # Reentrant, because the garbage collector can end a span at any moment.
        self._counting = threading.RLock()

    def share(self, events: Iterable[Event]) -> Share:
        if self.last_trace_id is None:
            return {}
        only_serves = self._serves_mcp and not self.summary.model_calls
        return {"summary": self.summary.state(), "events": list(events), "only_serves": only_serves}

    @property
    def _shown(self) -> Shown:
        return Shown(self._args, self.wants_results or runtime.content_on_spans, runtime.content_on_spans)

    def step_started(self, step: Step) -> None:
        if self._output and (event := start_event(step, self._shown)):
            self._output(event)

    def step_event(self, step: Step, event: StepEvent) -> None:
        if self._output and (note := note_event(step, event)):
            self._output(note)

    def step_ended(self, step: Step) -> None:
        with self._counting:
            self.summary.add(step)
        self.last_trace_id = step.trace_id
        self._serves_mcp |= names.MCP_METHOD in step.attributes
        if self._output and (event := end_event(step, self._shown)):
            self._output(event)


def output_for(trace_format: str, stderr: Stderr, store: deque[Event]) -> Callable[[Event], None] | None:
    if trace_format == "text":
        text = TextTrace(stderr.has_colour)
        return lambda event: stderr.print(text.lines(event))
    return store.append if trace_format == "json" else None


def event_store() -> deque[Event]:
    return deque(maxlen=MAX_KEPT_EVENTS)
