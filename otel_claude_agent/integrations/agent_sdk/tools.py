"""What the agents of one turn share, and their tool calls. The CLI does not say when a tool starts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from otel_claude_agent.core.records import Endpoint, Failure, ToolRequest
from otel_claude_agent.tracing.operations import AgentRun, ToolCall
from otel_claude_agent.wire.cli_totals import CliTotals


@dataclass(slots=True)
class TurnState:
    endpoint: Endpoint
    totals: CliTotals
    on_abandon: Callable[[Failure | None], object]
    model: str | None = None
    """The one that the main agent asks for."""
    message_ids: set[str] = field(default_factory=set)
    """With `tools`, what has been seen: most things come twice, as a frame and in a transcript."""
    tools: dict[str, AskedTool] = field(default_factory=dict)


_RUN_SIDE_BY_SIDE = frozenset(
    ("Agent", "Task", "Read", "Glob", "Grep", "WebFetch", "WebSearch", "ToolSearch")
)


@dataclass(slots=True)
class AskedTool:
    request: ToolRequest
    queue: ToolQueue
    asked_ns: int
    start_ns: int | None = None
    """None while it waits for the tools before it."""
    span: ToolCall | None = None
    end_ns: int | None = None
    failure: Failure | None = None


class ToolQueue:
    def __init__(self, run: AgentRun, state: TurnState) -> None:
        self.unfinished: dict[str, AskedTool] = {}
        self._run = run
        self._state = state

    def on_asked(self, request: ToolRequest, at: int) -> AskedTool:
        call_id = request.call_id or ""
        if (tool := self._state.tools.get(call_id)) is None:
            tool = self._state.tools[call_id] = self.unfinished[call_id] = AskedTool(request, self, at)
            self._advance(at)
        return tool

    def open_spans(self) -> None:
        for tool in self.unfinished.values():
            if tool.start_ns is not None:
                self.span_of(tool, tool.start_ns)

    def span_of(self, tool: AskedTool, seen_running_ns: int) -> ToolCall:
        if tool.span is None:
            tool.start_ns = max(tool.start_ns or seen_running_ns, self._run.start_ns)
            tool.span = ToolCall(tool.request, self._run.as_parent(), tool.start_ns)
            tool.span.on_abandon = self._state.on_abandon
        return tool.span

    def on_result(self, tool: AskedTool, block: Mapping[str, Any], failure: Failure | None, at: int) -> None:
        # One that overtakes the tools before it has run beside them.
        beside = next(iter(self.unfinished.values())).start_ns or 0
        self._finish(tool, max(tool.asked_ns, beside), block.get("content"), failure, at)
        self._advance(at)

    def finish_all(self, failure: Failure, at: int) -> None:
        for tool in list(self.unfinished.values()):
            self._finish(tool, at, None, failure, at)

    def _finish(self, tool: AskedTool, start_ns: int, result: Any, failure: Failure | None, at: int) -> None:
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
