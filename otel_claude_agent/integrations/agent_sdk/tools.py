"""The tool calls of one agent. The CLI does not say when a tool starts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.spans.writer import SpanWriter
from otel_claude_agent.tracing.audience import Audience
from otel_claude_agent.tracing.operations import AgentRun, ToolCall

_RUN_SIDE_BY_SIDE = frozenset(
    ("Agent", "Task", "Read", "Glob", "Grep", "WebFetch", "WebSearch", "ToolSearch")
)


class AgentToolCall(ToolCall):
    """A tool call that an agent has asked for, and that may still wait for its turn.

    Its span opens at once, so that a kill cannot lose it. The other consumers hear of it at `announce`.
    """

    is_announced = False
    _unaware = Audience()

    def _tell_of_start(self) -> None:
        everyone = self.audience.consumers
        writers = [consumer for consumer in everyone if isinstance(consumer, SpanWriter)]
        self._unaware = Audience(*(consumer for consumer in everyone if consumer not in writers))
        Audience(*writers).started(self.record)
        for consumer in self._unaware.consumers:
            if consumer.wants_progress:
                guarded(consumer.progressed)(self.record)

    def announce(self) -> None:
        if not self.is_announced:
            self.is_announced = True
            self._unaware.started(self.record)


@dataclass(slots=True)
class AskedTool:
    """A tool call that an agent has asked for, with its span once it has one."""

    request: ToolRequest
    queue: ToolQueue
    asked_ns: int
    span: AgentToolCall | None = None
    """None while it waits for the tools before it."""
    end_ns: int | None = None
    failure: Failure | None = None

    @property
    def start_ns(self) -> int:
        return self.span.start_ns if self.span else self.asked_ns


class ToolQueue:
    """The unfinished tool calls of one agent, which are taken to start in the order of the CLI."""

    def __init__(self, run: AgentRun, known: dict[str, AskedTool]) -> None:
        """`known` has the tool calls of all the turn's agents, by id."""
        self.unfinished: dict[str, AskedTool] = {}
        self._run = run
        self._known = known

    def on_asked(self, request: ToolRequest, at: int) -> AskedTool:
        call_id = request.call_id or ""
        if (tool := self._known.get(call_id)) is None:
            tool = self._known[call_id] = self.unfinished[call_id] = AskedTool(request, self, at)
            self._advance(at)
        return tool

    def unannounced(self) -> list[str]:
        """Their names."""
        tools = self.unfinished.values()
        return [tool.request.name for tool in tools if not (tool.span and tool.span.is_announced)]

    def announce(self) -> None:
        for tool in self.unfinished.values():
            if tool.span:
                tool.span.announce()

    def span_of(self, tool: AskedTool, seen_running_ns: int) -> ToolCall:
        span = self._open(tool, seen_running_ns)
        span.announce()
        return span

    def on_result(self, tool: AskedTool, block: Mapping[str, Any], failure: Failure | None, at: int) -> None:
        # One that overtakes the tools before it has run beside them.
        beside = next(iter(self.unfinished.values())).start_ns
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
            if shares or not position:
                self._open(tool, max(at, tool.asked_ns))
            if not shares:
                return

    def _open(self, tool: AskedTool, start_ns: int) -> AgentToolCall:
        if tool.span is None:
            tool.span = AgentToolCall(tool.request, self._run.as_parent(), max(start_ns, self._run.start_ns))
            tool.span.on_abandon = self._run.on_abandon
        return tool.span
