"""Collect the events of one block of code."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

from otel_claude_agent import integrations
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.records import CallRecord, Consumer, Record
from otel_claude_agent.core.steps import Step, StepEvent
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.instrumentor import nested_options, open_tracing
from otel_claude_agent.render.json_text import dump_step
from otel_claude_agent.render.text import TextTrace, summary_line
from otel_claude_agent.runs.event_types import Event
from otel_claude_agent.runs.events import Shown, end_event, note_event, start_event
from otel_claude_agent.runs.summary import Summary, SummaryJson
from otel_claude_agent.spans import names
from otel_claude_agent.spans.gaps import Gap
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.origin import Scope, current_scope

if TYPE_CHECKING:
    from otel_claude_agent.render.notebook import SavedRun


class _Collector(Consumer):
    wants_order = True

    def __init__(self, args: bool, results: bool) -> None:
        self.wants_arguments, self.wants_results = args, results
        self.events: list[Event] = []
        self.steps: list[Step] = []
        self.running_calls: set[Record | str] = set()
        """A child's are known by their span's id."""
        self.catch_up: Callable[[], None] = lambda: None
        """Brings in what child processes have sent."""
        self.gaps: Sequence[Gap] = ()
        """What the replay around the block cannot know."""

    def started(self, record: Record) -> None:
        if isinstance(record, CallRecord):
            self.running_calls.add(record)
        self._keep(start_event(record.step, self._shown()))

    def noted(self, record: Record, event: StepEvent) -> None:
        self._keep(note_event(record.step, event))

    def ended(self, record: Record) -> None:
        self._end(record, record.step)

    def take_from_child(self, message: Message) -> None:
        moment, step = message.moment, message.step
        if step.scope != names.SCOPE:
            return
        if moment is Moment.STARTED:
            if step.attributes.get(names.OPERATION) == names.CHAT:
                self.running_calls.add(step.span_id)
            self._keep(start_event(step, self._shown()))
        elif moment is Moment.NOTED:
            self._keep(note_event(step, step.events[-1]))
        elif moment is Moment.ENDED:
            self._end(step.span_id, step)

    def _end(self, call: Record | str, step: Step) -> None:
        self.running_calls.discard(call)
        self.steps.append(step)
        self._keep(end_event(step, self._shown()))

    def _shown(self) -> Shown:
        has_content = owner.current().content.on_spans
        return Shown(self.wants_arguments, self.wants_results or has_content, has_content)

    def _keep(self, event: Event | None) -> None:
        if event:
            self.events.append(event)


class TraceContext:
    """Traces the calls made in its block, by this thread or task and by the tasks that it starts.

    It needs neither `instrument()` nor a tracer provider, and works with `with` and with `async with`.
    """

    def __init__(self, *, include_args: bool = True, include_results: bool = False) -> None:
        self._collector = _Collector(include_args, include_results)

    def __enter__(self) -> Self:
        integrations.install(keep=True)
        self._outer = current_scope.get()
        outer = self._outer or Scope()
        current_scope.set(outer._replace(collectors=(*outer.collectors, self._collector)))
        return self

    def __exit__(self, *exc_info: object) -> None:
        current_scope.set(self._outer)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()

    @contextlib.contextmanager
    def whole_process(self) -> Iterator[Self]:
        """In place of `with`, to trace the calls of every thread and task meanwhile."""
        options = nested_options()
        options = dataclasses.replace(options, consumers=(*options.consumers, self._collector))
        # What came before must not colour its cache verdicts.
        with open_tracing(options, shares_memory=False):
            yield self

    @property
    def events(self) -> list[Event]:
        """The events so far, as in the JSON trace."""
        return list(self._collected().events)

    @property
    def summary(self) -> SummaryJson:
        """The totals so far, as in the JSON trace."""
        return self._summary().as_json()

    def assert_cost_below(self, usd: float) -> None:
        """Raise `AssertionError` unless the calls so far are known to have cost less than that.

        So it also fails if there was no call, or if one is unpriced, incomplete or still running.
        """
        __tracebackhide__ = True  # For pytest.
        if not usd > 0:
            raise InputError(f"the limit must be a number of dollars above 0, not {usd!r}")
        summary = self._summary()
        spend = summary.spend
        if self._collector.running_calls:
            problem = "a call is still running, so its cost is not known: read or close its stream first"
        elif not (spend.priced_calls or spend.unpriced_calls or spend.partial_calls):
            problem = "every Claude call failed" if spend.calls else "no Claude call was made"
        elif spend.cost_usd >= usd:
            problem = f"the calls cost ${spend.cost_usd:.6g}, which is not below ${usd:g}"
        elif spend.unpriced_calls:
            problem = "a call's model has no known price, so the cost is not known: give one in a price file"
        elif spend.gaps:
            problem = f"the cost is not known, since it leaves out {summary.gaps[0].what}"
        elif spend.is_incomplete:
            problem = "a call ended before its usage was counted, so the cost is not known"
        else:
            return
        raise AssertionError(f"{problem}\n\n{self._as_run()}" if spend.calls else problem)

    def _repr_html_(self) -> str:
        return self._as_run()._repr_html_()

    def _collected(self) -> _Collector:
        self._collector.catch_up()
        return self._collector

    def _as_run(self) -> SavedRun:
        from otel_claude_agent.render.notebook import SavedRun

        return SavedRun.of(tuple(self._collected().steps))

    def _summary(self) -> Summary:
        summary = Summary(exact_time=True)
        for step in tuple(self._collected().steps):
            summary.add(step)
        for gap in self._collector.gaps:
            summary.add_gap(gap)
        return summary

    def format(self, trace_format: str = "text") -> str:
        match trace_format:
            case "text":
                lines = map(TextTrace().lines, self.events)
                return "\n".join([*lines, "", summary_line(self.summary)]).lstrip("\n")
            case "json":
                return json.dumps({"trace": {"events": self.events, "summary": self.summary}})
            case "spans":
                return "\n".join(map(dump_step, self._collected().steps))
        raise InputError(f"the trace format must be text, json or spans, not {trace_format!r}")
