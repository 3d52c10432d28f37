"""The live trace: a line for each event as it happens, or a list of them for later, and then the summary."""

from __future__ import annotations

import json
import threading
from collections import deque
from typing import TypedDict

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.steps import Step
from otel_claude_agent.export.destination import Destination
from otel_claude_agent.export.destinations import Destinations
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.export.stderr import Stderr
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.render.best_fix import BestFixLine
from otel_claude_agent.render.json_text import dump_step
from otel_claude_agent.render.text import TextTrace, summary_line, wants_colour
from otel_claude_agent.runs.event_types import Event
from otel_claude_agent.runs.events import Shown, end_event, note_event, start_event
from otel_claude_agent.runs.summary import Summary, SummaryJson
from otel_claude_agent.spans import names

MAX_KEPT_EVENTS = 200_000
"""A JSON trace is held in memory until the end. Past this, it keeps the newest events."""


def event_of(moment: Moment, step: Step, shown: Shown) -> Event | None:
    if moment is Moment.NOTED:
        return note_event(step, step.events[-1])
    if moment is Moment.STARTED:
        return start_event(step, shown)
    return end_event(step, shown) if moment is Moment.ENDED else None


class TraceJson(TypedDict):
    """A whole trace, as users get it."""

    events: list[Event]
    summary: SummaryJson


class _Tally:
    def __init__(self) -> None:
        self.summary = Summary()
        self.events: deque[Event] = deque(maxlen=MAX_KEPT_EVENTS)


def add_live_trace(destinations: Destinations, *, prints_document: bool = True) -> LiveTrace | None:
    """Add the live trace to the destinations, if their settings ask for it."""
    settings = destinations.settings
    if not settings.trace:
        return None
    live_trace = LiveTrace(settings.trace_format, destinations.stderr, settings.prices, prints_document)
    destinations.add(live_trace)
    return live_trace


class LiveTrace(Destination):
    """The destination of `--trace`. Without `prints_document`, the caller takes the JSON trace itself."""

    def __init__(self, trace_format: str, stderr: Stderr, prices: str | None, prints_document: bool) -> None:
        self._format = trace_format
        self._stderr = stderr
        self._prices = Prices(prices) if prices else None
        self._has_colour = not stderr.is_replaced and wants_colour(2)
        self._prints_document = prints_document
        self._is_forked = False
        self._start_counting()

    def start_afresh(self) -> None:
        self._is_forked = True  # The summary is the parent's to print.
        self._start_counting()

    def _start_counting(self) -> None:
        self._best_fix = BestFixLine(self._prices) if self._format == "text" else None
        self._text = TextTrace(self._has_colour)
        self._own, self._served = _Tally(), _Tally()
        self._has_steps = self._has_several_processes = False
        # Reentrant, because the garbage collector can end a span at any moment.
        self._counting = threading.RLock()

    def take(self, message: Message, encoded: bytes, *, from_child: bool) -> None:
        step, is_aloud = message.step, message.stderr == self._stderr.identity
        if self._format == "spans":
            if is_aloud and message.moment is Moment.ENDED:
                self._stderr.print(dump_step(step), may_be_skipped=True)
            return
        if step.scope != names.SCOPE:
            return
        self._has_several_processes |= from_child
        tally = self._served if from_child and step.kind == "SERVER" else self._own
        if message.moment is Moment.ENDED:
            self._has_steps = True
            with self._counting:
                tally.summary.add(step)
                if self._best_fix:
                    guarded(self._best_fix.add)(step)
        # The sender has left out the results and the content that are not to be shown.
        if event := event_of(message.moment, step, Shown(message.shows_arguments, True, True)):
            if self._format == "json":
                tally.events.append(event)
            elif is_aloud:
                self._stderr.print(self._text.lines(event), may_be_skipped=True)

    def document(self) -> dict[str, TraceJson]:
        """The JSON trace."""
        summary, events = Summary(), list(self._own.events)
        summary.merge(self._own.summary)
        # Where the run called tools itself, the calls that its MCP servers served are those same calls.
        if not summary.tool_calls:
            summary.merge(self._served.summary)
            events += self._served.events
        if self._has_several_processes:
            events.sort(key=lambda event: event["timestamp"])
        return {"trace": {"events": events, "summary": summary.as_json()}}

    def conclude(self, deadline: float) -> None:
        """Print the last lines of the text trace."""
        if self._best_fix is None or not self._has_steps or self._is_forked:
            return
        lines = (
            summary_line(self.document()["trace"]["summary"], self._has_colour),
            guarded(self._best_fix.line)(self._has_colour),
        )
        self._stderr.print("\n" + "\n".join(filter(None, lines)))

    def last_line(self) -> str | None:
        if self._format == "json" and self._prints_document and not self._is_forked:
            return json.dumps(self.document())
        return None
