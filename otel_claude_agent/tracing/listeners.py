"""Callbacks for a program that wants the records themselves."""

from collections.abc import Iterable

from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.records import (
    AgentRecord,
    CallRecord,
    Consumer,
    Failure,
    ModelRequest,
    ModelResponse,
    Record,
    ToolRecord,
    ToolRequest,
    ToolResult,
)


class ChatModelListener:
    """The base class for a program's callbacks on model calls and tool calls.

    Override what you need. Each method runs where the event is seen, so keep it quick.
    """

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
    """Call one method of each listener. An exception in one is logged, and reaches nobody."""
    for listener in listeners:
        try:
            getattr(listener, method)(record)
        except Exception as error:
            warn_once(f"{type(listener).__name__}.{method} raised {type(error).__name__}; the call went on")


class Listeners(Consumer):
    """The consumer that calls the program's listeners."""

    wants_reply = True

    def __init__(self, listeners: tuple[ChatModelListener, ...]) -> None:
        self._listeners = listeners

    def started(self, record: Record) -> None:
        if isinstance(record, CallRecord):
            notify(self._listeners, "on_request", record.request)
        elif isinstance(record, ToolRecord):
            notify(self._listeners, "on_tool_call", record.request)

    def ended(self, record: Record) -> None:
        if isinstance(record, ToolRecord):
            notify(
                self._listeners, "on_tool_result", ToolResult(record.request, record.result, record.failure)
            )
        elif record.failure is None:
            if isinstance(record, CallRecord):
                notify(self._listeners, "on_response", record.response)
        # An agent that failed because its last call did is not reported again.
        elif not (isinstance(record, AgentRecord) and record.totals.last_call_failed):
            notify(self._listeners, "on_error", record.failure)
