"""The totals of a run. Tokens and dollars come from chat steps alone."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from otel_claude_agent.genai import names
from otel_claude_agent.genai.step import Step
from otel_claude_agent.views.busy_time import BusyTime
from otel_claude_agent.views.spend import Spend


class Summary:
    """Not safe for threads. Memory is bounded unless `exact_time` is set, as steps out of order need."""

    def __init__(self, *, exact_time: bool = False) -> None:
        self.spend = Spend()
        self.tool_calls = 0
        self.tool_errors = 0
        self._busy = BusyTime(exact=exact_time)

    @property
    def model_calls(self) -> int:
        return self.spend.calls

    def add(self, step: Step) -> None:
        operation = step.attributes.get(names.OPERATION)
        spend = Spend.of(step) if operation == names.CHAT else None
        self.count(operation, step.start_ns, step.end_ns or step.start_ns, step.failed, spend)

    def count(self, operation: object, start_ns: int, end_ns: int, failed: bool, spend: Spend | None) -> None:
        """`add`, for a step of which no more than this was kept."""
        if spend is not None:
            self.spend.add(spend)
        elif operation == names.EXECUTE_TOOL:
            self.tool_calls += 1
            self.tool_errors += failed
        elif operation != names.INVOKE_AGENT:
            return
        self._busy.add(start_ns, end_ns)

    def as_json(self) -> dict[str, Any]:
        return {
            "toolCalls": self.tool_calls,
            "toolErrors": self.tool_errors,
            "totalDurationMs": round(self._busy.total_ns() / 1e6, 3),
            **self.spend.as_json(),
        }

    def state(self) -> dict[str, Any]:
        return {
            "spend": asdict(self.spend),
            "tool_calls": self.tool_calls,
            "tool_errors": self.tool_errors,
            "busy": self._busy.state(),
        }

    def add_state(self, state: dict[str, Any]) -> None:
        """Add the totals of another summary, as its `state` gave them."""
        self.spend.add(Spend(**state["spend"]))
        self.tool_calls += state["tool_calls"]
        self.tool_errors += state["tool_errors"]
        self._busy.add_state(state["busy"])
