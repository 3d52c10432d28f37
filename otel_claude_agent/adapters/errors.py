"""What a chat model raises. The SDK's own exception, if there was one, is the `__cause__`."""

from typing import ClassVar


class UnsupportedFeatureError(ValueError):
    """The adapter cannot honour a parameter. Nothing was sent."""


class SessionStateError(RuntimeError):
    """The session is busy with another call, or it or the adapter is closed. Nothing was sent."""


class ChatModelError(Exception):
    """A call failed after it had started."""

    type: ClassVar[str] = "api_error"

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


class RequestRejectedError(ChatModelError):
    """The API will not take the request as it stands."""

    type = "invalid_request_error"


class AuthenticationError(RequestRejectedError):
    """There are no credentials, or the API refused them."""

    type = "authentication_error"


class RateLimitError(ChatModelError):
    """The API was still limiting requests after the last retry."""

    type = "rate_limit_error"


class ChatTimeoutError(ChatModelError, TimeoutError):
    """The call took longer than its `timeout`."""

    type = "timeout"


class TurnLimitError(ChatModelError):
    """The model still wanted tools after `max_turns` calls."""

    type = "max_turns"


class AgentProcessError(ChatModelError):
    """The Claude CLI did not start, or died."""

    type = "agent_process_error"


class McpServerError(ChatModelError):
    """An MCP server did not start, or died."""

    type = "mcp_server_error"


def error_for_status(status_code: int | None, message: str) -> ChatModelError:
    if status_code == 429:
        return RateLimitError(message, status_code)
    if status_code in (401, 403):
        return AuthenticationError(message, status_code)
    if status_code and 400 <= status_code < 500:
        return RequestRejectedError(message, status_code)
    return ChatModelError(message, status_code)
