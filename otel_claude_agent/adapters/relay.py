"""Stands between the integrations and an adapter's listeners for one call."""

from collections.abc import Iterable

from otel_claude_agent.adapters.reply import Charge
from otel_claude_agent.genai.listeners import ChatModelListener, notify
from otel_claude_agent.genai.records import Failure, ModelRequest, ModelResponse, ToolRequest, ToolResult
from otel_claude_agent.genai.runtime import runtime


class Relay(ChatModelListener):
    """Notes what was billed, and sees to it that the failure of the call is reported exactly once.

    An error is held back until it is known whether the call goes on. If it does not, the listeners get the
    exception that the caller gets: a timeout, say, where the integration saw only a cancellation.
    """

    def __init__(self, listeners: Iterable[ChatModelListener]) -> None:
        self.charges: list[Charge] = []
        self._listeners = [listener for listener in listeners if listener not in runtime.listeners]
        self._held: Failure | None = None

    def on_request(self, request: ModelRequest) -> None:
        self._release()
        notify(self._listeners, "on_request", request)

    def on_response(self, response: ModelResponse) -> None:
        if response.usage is not None:
            self.charges.append(Charge(response.usage, response.cost_usd))
        notify(self._listeners, "on_response", response)

    def on_error(self, error: Failure) -> None:
        self._release()
        self._held = error

    def on_tool_call(self, call: ToolRequest) -> None:
        notify(self._listeners, "on_tool_call", call)

    def on_tool_result(self, result: ToolResult) -> None:
        notify(self._listeners, "on_tool_result", result)

    def end(self, failure: Failure | None) -> None:
        if failure is not None:
            if self._held is None:
                # No integration saw it, so the listeners of the whole process have not heard of it either.
                notify(runtime.listeners, "on_error", failure)
            self._held = failure
        self._release()
        self._listeners = []

    def _release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            notify(self._listeners, "on_error", held)
