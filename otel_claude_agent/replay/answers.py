"""A recording as the HTTP response that the request's route would give."""

from __future__ import annotations

from collections.abc import Iterator

from otel_claude_agent.core.usage import Usage
from otel_claude_agent.integrations.redirecting import DISCONNECTED, NO_ANSWER_HEADER
from otel_claude_agent.loopback import formats, streams
from otel_claude_agent.loopback.messages import Rejection
from otel_claude_agent.loopback.server import Response
from otel_claude_agent.replay.recording import Json, RecordedError, Recording, usage_as_json
from otel_claude_agent.wire.routes import Route

_NO_RETRY = {"x-should-retry": "false"}
_RETRY_AT_ONCE = {"x-should-retry": "true", "retry-after-ms": "1"}
_UNAVAILABLE = 503
_SAID_AT_THE_END = ("stop_sequence", "stop_details", "container")
NOT_ON_TAPE = 412
"""No client tries again after this status."""


def refusal(message: str, route: Route | None, status: int = NOT_ON_TAPE) -> Response:
    """The replay's own error, for a request that it cannot answer."""
    return formats.refusal_of(Rejection(status, "replay_error", f"otel-claude: {message}", _NO_RETRY), route)


def failed_attempt(status: int | None, route: Route) -> Response:
    """The error of an attempt that the client retried. Only its status was recorded."""
    kinds = {429: "ThrottlingException" if route.is_bedrock else "rate_limit_error", 529: "overloaded_error"}
    kind = kinds.get(status, "api_error") if status else DISCONNECTED
    return failure(
        RecordedError(kind, "This attempt failed when it was recorded.", status), route, _RETRY_AT_ONCE
    )


def failure(error: RecordedError, route: Route, retry: dict[str, str] | None = None) -> Response:
    """A recorded error. The client decides whether to try again as it did before, and does not wait."""
    headers = {
        **(retry or {"retry-after-ms": "1"}),
        **({} if error.status else {NO_ANSWER_HEADER: error.type}),
    }
    message = error.message or "This call got no answer when it was recorded."
    return formats.refusal_of(Rejection(error.status or _UNAVAILABLE, error.type, message, headers), route)


def success(given: Recording, route: Route, request: Json) -> Response:
    """A recorded answer. `given` has the answer and the usage as they are to be sent."""
    answer = given.answer or {}
    content = [
        {"signature": "", **block} if block["type"] == "thinking" else block for block in answer["content"]
    ]
    message = {
        "type": "message",
        "role": "assistant",
        "stop_reason": None,
        "stop_sequence": None,
        **answer,
        "content": content,
        "usage": {**usage_as_json(Usage(output_tokens=0)), **(given.usage or {})},
    }
    response = formats.response_of(route, request, message, _events(message, given))
    # In one write, since nothing is waited for between the events.
    response.body = response.body if isinstance(response.body, bytes) else b"".join(response.body)
    return response


def _events(message: Json, given: Recording) -> Iterator[Json]:
    """The message as a stream. One that broke, or that the program left, stops where it did then."""
    start, *blocks, ending, stop = streams.stream_events(message)
    if given.usage_at_start:
        start["message"]["usage"] = {**given.usage_at_start, "output_tokens": 1}
        ending["usage"] = message["usage"]
    ending["delta"] |= {name: message[name] for name in _SAID_AT_THE_END if name in message}
    yield from (start, *blocks)
    if message["stop_reason"]:
        yield from (ending, stop)
    elif given.error:
        yield formats.error_of(given.error.type, given.error.message)
