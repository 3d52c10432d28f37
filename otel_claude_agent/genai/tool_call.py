"""The `execute_tool` span: one call of a tool."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry.trace import SpanKind, Tracer

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.genai import names
from otel_claude_agent.genai.listeners import notify
from otel_claude_agent.genai.operation import Operation
from otel_claude_agent.genai.origin import Origin
from otel_claude_agent.genai.parts import tool_output
from otel_claude_agent.genai.records import Failure, ToolRequest, ToolResult
from otel_claude_agent.genai.runtime import runtime
from otel_claude_agent.genai.scrubbing import Scrubber

TOOL_ERROR = "tool_error"


def reported_failure(content: Any, kind: str = TOOL_ERROR) -> Failure:
    """The failure of a tool whose result says `is_error`."""
    texts = (text_of(fields_of(block).get("text")) for block in list_of(content))
    return Failure(kind, text_of(content) or "\n".join(filter(None, texts)))


class ToolCall(Operation):
    __slots__ = ("has_function", "request")

    def __init__(
        self,
        request: ToolRequest,
        origin: Origin,
        start_ns: int | None = None,
        tracer: Tracer | None = None,
        conversation_id: str | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> None:
        identity = {
            names.OPERATION: names.EXECUTE_TOOL,
            names.TOOL_NAME: request.name,
            names.TOOL_TYPE: request.type,
        }
        name = f"{names.EXECUTE_TOOL} {request.name}"
        Operation.__init__(self, name, kind, identity, origin, start_ns, tracer, conversation_id)
        self.request = request
        self.has_function = False
        """Whether a `traced_tool` function is already running as this call."""
        if not self.observed:
            return
        if request.call_id:
            self.attributes[names.TOOL_CALL_ID] = request.call_id
        if request.inferred:
            self.attributes[names.TOOL_INFERRED] = True
        if self.agent:
            self.agent.tool_calls += 1
            if self.agent.name:
                self.attributes[names.AGENT_NAME] = self.agent.name
        if runtime.content_on_spans and request.description:
            self._scrub(names.TOOL_DESCRIPTION, request.description, _as_given)
        if self.watched or runtime.content_on_spans:
            arguments = self._scrub(names.TOOL_ARGUMENTS, request.arguments, _as_given)
            if self.watched:
                self.watched.local.arguments = arguments
                self.watched.started()
        if self.listeners:
            notify(self.listeners, "on_tool_call", request)

    def finish(self, result: Any = None, failure: Failure | None = None, end_ns: int | None = None) -> None:
        if not self._claim_end():
            return
        if failure is None and (runtime.content_on_spans or (self.watched and self.watched.wants_results)):
            safe_result = self._scrub(names.TOOL_RESULT, result, tool_output)
            if self.watched:
                self.watched.local.result = safe_result
        self._end(failure, end_ns)
        if self.listeners:
            notify(self.listeners, "on_tool_result", ToolResult(self.request, result, failure))

    def _scrub(self, name: str, value: Any, convert: Callable[[Any, Scrubber], Any]) -> Any:
        """A safe copy, which also goes on the span if content is captured."""
        scrubber = Scrubber()
        try:
            safe = convert(value, scrubber)
        except Exception:
            record_fault()
            return None
        if runtime.content_on_spans and safe is not None:
            self.attributes[name] = safe
            if scrubber.cut:
                self.attributes[names.CONTENT_TRUNCATED] = True
        return safe


def _as_given(value: Any, scrubber: Scrubber) -> Any:
    return scrubber.value(value)
