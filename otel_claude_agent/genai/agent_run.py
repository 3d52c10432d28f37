"""The `invoke_agent` span: one turn of an agent, a subagent, or a run of a tool loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opentelemetry.trace import SpanKind, Tracer

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.genai import content, names
from otel_claude_agent.genai.listeners import notify
from otel_claude_agent.genai.operation import Operation
from otel_claude_agent.genai.origin import Origin
from otel_claude_agent.genai.records import Failure, ModelResponse
from otel_claude_agent.genai.runtime import runtime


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
