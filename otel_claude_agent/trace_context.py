"""Collect the events of one block of code."""

from __future__ import annotations

import json
from typing import Any, Self

from otel_claude_agent import integrations
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.steps import Step
from otel_claude_agent.export.console import Event, LocalTrace
from otel_claude_agent.render.text import TextTrace, summary_line
from otel_claude_agent.tracing.origin import Scope, current_scope


class _Collector(LocalTrace):
    def __init__(self, args: bool, results: bool) -> None:
        self.events: list[Event] = []
        self.steps: list[Step] = []
        super().__init__(self.events.append, args=args, results=results)

    def step_ended(self, step: Step) -> None:
        self.steps.append(step)
        super().step_ended(step)


class TraceContext:
    """Traces the calls made in its block, by this thread or task and by the tasks that it starts.

    It needs neither `instrument()` nor a tracer provider, and works with `with` and with `async with`.
    """

    def __init__(self, *, include_args: bool = True, include_results: bool = False) -> None:
        self._collector = _Collector(include_args, include_results)

    def __enter__(self) -> Self:
        integrations.install()
        self._outer = current_scope.get()
        outer = self._outer or Scope()
        current_scope.set(outer._replace(watchers=(*outer.watchers, self._collector)))
        return self

    def __exit__(self, *exc_info: object) -> None:
        current_scope.set(self._outer)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()

    @property
    def events(self) -> list[Event]:
        """The events so far, as in the JSON trace."""
        return list(self._collector.events)

    @property
    def summary(self) -> dict[str, Any]:
        """The totals so far, as in the JSON trace."""
        return self._collector.summary.as_json()

    def format(self, trace_format: str = "text") -> str:
        match trace_format:
            case "text":
                lines = map(TextTrace().lines, self.events)
                return "\n".join([*lines, "", summary_line(self.summary)]).lstrip("\n")
            case "json":
                return json.dumps({"trace": {"events": self.events, "summary": self.summary}})
            case "spans":
                from otel_claude_agent.render.json_text import dump_step

                return "\n".join(map(dump_step, self._collector.steps))
        raise InputError(f"the trace format must be text, json or spans, not {trace_format!r}")
