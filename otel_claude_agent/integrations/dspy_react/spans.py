"""The span of a ReAct's run, and of each tool."""

from __future__ import annotations

from types import TracebackType
from typing import Any

from opentelemetry import context as otel_context

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.tracing import awaited_tools
from otel_claude_agent.tracing.operations import AgentRun
from otel_claude_agent.tracing.origin import traced_origin
from otel_claude_agent.tracing.traced_tool import RunningTool


class _React(AgentRun):
    """Its span is current for a block, and ends with it."""

    result: Any = None

    def __enter__(self) -> _React:
        self._token = otel_context.attach(self.context())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        # A coroutine that is collected gets this in some other context, where the token means nothing.
        if kind is not GeneratorExit:
            otel_context.detach(self._token)
        guarded(self.finish)(Failure.of(error) if error else None)


def start_agent(model: str) -> _React | None:
    origin = traced_origin()
    return None if origin is None else _React(origin, model=model)


def start_tool(name: str, arguments: dict[str, Any], *, only_in_an_agent: bool) -> RunningTool | None:
    origin = traced_origin()
    if origin is None or (only_in_an_agent and not isinstance(origin.operation, _React)):
        return None
    return RunningTool(awaited_tools.start_tool(ToolRequest(name, None, arguments), origin))
