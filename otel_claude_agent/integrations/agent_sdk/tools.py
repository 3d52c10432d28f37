"""The tool calls of one agent. The CLI does not say when a tool starts, so its queue is followed here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.integrations.agent_sdk.turn_state import Shared
from otel_claude_agent.tracing.operations import AgentRun, ToolCall

_RUN_SIDE_BY_SIDE = frozenset(
    ("Agent", "Task", "Read", "Glob", "Grep", "WebFetch", "WebSearch", "ToolSearch")
)


@dataclass(slots=True)
class Tool:
    request: ToolRequest
    queue: Tools
    asked_ns: int
    start_ns: int | None = None
    """None while it waits for the tools before it."""
    span: ToolCall | None = None
    end_ns: int | None = None
    failure: Failure | None = None


class Tools:
    def __init__(self, run: AgentRun, shared: Shared) -> None:
        self.unfinished: dict[str, Tool] = {}
        self._run = run
        self._shared = shared

    def on_asked(self, request: ToolRequest, at: int) -> Tool:
        call_id = request.call_id or ""
        if (tool := self._shared.tools.get(call_id)) is None:
            tool = self._shared.tools[call_id] = self.unfinished[call_id] = Tool(request, self, at)
            self._advance(at)
        return tool

    def open_spans(self) -> None:
        for tool in self.unfinished.values():
            if tool.start_ns is not None:
                self.span_of(tool, tool.start_ns)

    def span_of(self, tool: Tool, seen_running_ns: int) -> ToolCall:
        if tool.span is None:
            tool.start_ns = max(tool.start_ns or seen_running_ns, self._run.start_ns)
            tool.span = ToolCall(tool.request, self._run.as_parent(), tool.start_ns)
            tool.span.on_abandon = self._shared.on_abandon
        return tool.span

    def on_result(self, tool: Tool, block: Mapping[str, Any], failure: Failure | None, at: int) -> None:
        # One that overtakes the tools before it has run beside them.
        beside = next(iter(self.unfinished.values())).start_ns or 0
        self._finish(tool, max(tool.asked_ns, beside), block.get("content"), failure, at)
        self._advance(at)

    def finish_all(self, failure: Failure, at: int) -> None:
        for tool in list(self.unfinished.values()):
            self._finish(tool, at, None, failure, at)

    def _finish(self, tool: Tool, start_ns: int, result: Any, failure: Failure | None, at: int) -> None:
        del self.unfinished[tool.request.call_id or ""]
        tool.end_ns, tool.failure = at, failure
        self.span_of(tool, start_ns).finish(result, failure, at)

    def _advance(self, at: int) -> None:
        for position, tool in enumerate(self.unfinished.values()):
            shares = tool.request.name in _RUN_SIDE_BY_SIDE
            if tool.start_ns is None and (shares or not position):
                tool.start_ns = max(at, tool.asked_ns)
            if not shares:
                return
