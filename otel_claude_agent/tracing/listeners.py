"""Callbacks for a program that wants the records themselves."""

from collections.abc import Iterable

from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.records import Failure, ModelRequest, ModelResponse, ToolRequest, ToolResult


class ChatModelListener:
    """Override what you need. Each method runs where the event is seen, so keep it quick."""

    def on_request(self, request: ModelRequest) -> None:
        """A model call begins."""

    def on_response(self, response: ModelResponse) -> None:
        """A model call ended without an error."""

    def on_error(self, error: Failure) -> None:
        """A model call or an agent's turn failed."""

    def on_tool_call(self, call: ToolRequest) -> None:
        """A tool begins."""

    def on_tool_result(self, result: ToolResult) -> None:
        """A tool ended; `result.failure` says whether it failed."""


def notify(listeners: Iterable[ChatModelListener], method: str, record: object) -> None:
    for listener in listeners:
        try:
            getattr(listener, method)(record)
        except Exception as error:
            warn_once(f"{type(listener).__name__}.{method} raised {type(error).__name__}; the call went on")
