"""An operation as its watchers see it: a step, with details that never go on the span."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace

from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.genai import names
from otel_claude_agent.genai.step import LocalDetails, Step, StepEvent, Watcher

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
