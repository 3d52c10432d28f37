"""A message as the HTTP response that a route would give for it."""

import json
import secrets
from collections.abc import Iterable, Iterator

from otel_claude_agent.loopback import chat_completions, converse, streams
from otel_claude_agent.loopback.messages import Json, Rejection
from otel_claude_agent.loopback.server import Response
from otel_claude_agent.wire.routes import CHAT_COMPLETIONS, CONVERSE, Route

_AWS_STREAM = "application/vnd.amazon.eventstream"


def response_of(route: Route, request: Json, message: Json, events: Iterable[Json]) -> Response:
    """The response, whole or streamed as the request asks. `events` are in the Messages API's form."""
    headers = {
        "x-amzn-requestid" if route.is_bedrock else "request-id": message["id"].replace("msg_", "req_")
    }
    frames: Iterator[bytes]
    if route.is_stream:
        is_converse = route.format == CONVERSE
        frames = converse.frames_of(message, events) if is_converse else map(streams.bedrock_frame, events)
        return Response(frames, _AWS_STREAM, headers=headers)
    if request.get("stream"):
        if route.format == CHAT_COMPLETIONS:
            with_usage = bool((request.get("stream_options") or {}).get("include_usage"))
            frames = chat_completions.frames_of(message, events, with_usage)
        else:
            frames = map(streams.server_sent_event, events)
        return Response(frames, "text/event-stream", headers=headers)
    if route.format == CONVERSE:
        body = converse.body_of(message)
    elif route.format == CHAT_COMPLETIONS:
        body = chat_completions.body_of(message)
    else:
        body = message
        headers |= _token_headers(message["usage"]) if route.is_bedrock else {}
    return Response(json.dumps(body).encode(), headers=headers)


def refusal_of(rejection: Rejection, route: Route | None = None) -> Response:
    """An HTTP error, with the body and the headers that the route's own server would give it."""
    body, headers = (
        error_of(rejection.type, rejection.message),
        {"request-id": f"req_{secrets.token_hex(12)}"},
    )
    if rejection.error_code:
        body["error"]["details"] = {"error_code": rejection.error_code}
    if route and route.is_bedrock:
        body["message"] = rejection.message
        headers = {"x-amzn-requestid": headers["request-id"], "x-amzn-errortype": rejection.type}
    return Response(
        json.dumps(body).encode(), status=rejection.status, headers={**headers, **rejection.headers}
    )


def error_of(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


def _token_headers(usage: Json) -> dict[str, str]:
    counters = {
        "input": "input_tokens",
        "output": "output_tokens",
        "cache-read-input": "cache_read_input_tokens",
        "cache-write-input": "cache_creation_input_tokens",
    }
    return {f"x-amzn-bedrock-{name}-token-count": str(usage[counter]) for name, counter in counters.items()}
