"""The scripted Messages API."""

from __future__ import annotations

import itertools
import json
import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import unquote, urlsplit

from otel_claude_agent.testing import wire
from otel_claude_agent.testing.environment import DUMMY_KEY
from otel_claude_agent.testing.http import LoopbackServer, Response
from otel_claude_agent.testing.prompt_cache import InvalidMarkersError, PromptCache, count_tokens
from otel_claude_agent.testing.script import Json, Rejection, Reply, Request

if TYPE_CHECKING:
    import anthropic

Answer = Reply | Rejection | str

_MESSAGES = re.compile(
    r"/v1/messages$"
    r"|/model/(?P<bedrock>.+)/invoke(?P<binary_stream>-with-response-stream)?$"
    r"|/models/(?P<vertex>.+):(?:rawPredict|streamRawPredict)$"
)


class ScriptedAPI:
    """A Messages API on loopback that answers from a script. It also serves the Bedrock and Vertex paths.

    Answers are given in order; more can be queued with `script`. When none is left, `responder` is asked,
    and without one the request is rejected. Input is billed at four characters a token, through a model of
    the prompt cache in which nothing shorter than `minimum_cached_tokens` is kept.
    """

    def __init__(
        self,
        *answers: Answer,
        responder: Callable[[Request], Answer] | None = None,
        minimum_cached_tokens: int = 1024,
    ) -> None:
        self.responder = responder
        self.requests: list[Request] = []
        """Every request for a message, in order of arrival."""
        self.cache = PromptCache(minimum_cached_tokens)
        self._threads = Threads()
        self._answers = deque(answers)
        self._pages: dict[str, Response] = {}
        self._server = LoopbackServer(self._respond)
        self.url = self._server.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def script(self, *answers: Answer) -> None:
        self._answers.extend(answers)

    def serve(self, path: str, body: Json | bytes, content_type: str = "application/json") -> None:
        """Give a fixed answer on another endpoint."""
        self._pages[path] = Response(
            body if isinstance(body, bytes) else json.dumps(body).encode(), content_type
        )

    def advance(self, seconds: float) -> None:
        """Move the cache's clock forward."""
        self.cache.clock_offset += seconds

    @property
    def billed(self) -> list[Json]:
        """The messages that were answered, each with its `id` and `usage`."""
        return [request.message for request in self.requests if request.message]

    def client(self, **options: Any) -> anthropic.Anthropic:
        import anthropic

        return anthropic.Anthropic(base_url=self.url, api_key=DUMMY_KEY, **options)

    def async_client(self, **options: Any) -> anthropic.AsyncAnthropic:
        import anthropic

        return anthropic.AsyncAnthropic(base_url=self.url, api_key=DUMMY_KEY, **options)

    def _respond(self, request: Request) -> Response:
        path = unquote(urlsplit(request.path).path)
        route = _MESSAGES.search(path)
        if route is None:
            return self._pages.get(path) or _refuse(
                Rejection(404, "not_found_error", f"Nothing is at {path}.")
            )
        request.body.setdefault("model", route["bedrock"] or route["vertex"])
        self.requests.append(request)
        answer = self._next_answer(request)
        if isinstance(answer, Rejection):
            return _refuse(answer)
        try:
            message = request.message = self._bill(request, answer)
        except InvalidMarkersError as error:
            return _refuse(Rejection(message=str(error)))
        time.sleep(answer.delay)
        headers = {"request-id": message["id"].replace("msg_", "req_")}
        if route["binary_stream"]:
            frames = map(wire.bedrock_frame, _paced_events(message, answer))
            return Response(frames, "application/vnd.amazon.eventstream", headers=headers)
        if request.body.get("stream"):
            frames = map(wire.server_sent_event, _paced_events(message, answer))
            return Response(frames, "text/event-stream", headers=headers)
        return Response(json.dumps(message).encode(), headers=headers)

    def _next_answer(self, request: Request) -> Reply | Rejection:
        try:
            answer = self._answers.popleft()
        except IndexError:
            answer = self.responder(request) if self.responder else Rejection(message="The script has ended.")
        return Reply(answer) if isinstance(answer, str) else answer

    def _bill(self, request: Request, reply: Reply) -> Json:
        prompt = self._threads.whole_prompt(request.body)
        usage = self.cache.bill(prompt, request.headers.get("x-api-key", ""), reply.delay)
        usage["output_tokens"] = sum(map(count_tokens, reply.content))
        if thoughts := [block for block in reply.content if block["type"] == "thinking"]:
            usage["output_tokens_details"] = {"thinking_tokens": sum(map(count_tokens, thoughts))}
        message = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": reply.content,
            "stop_reason": reply.stop_reason,
            "stop_sequence": None,
            "usage": {**usage, "service_tier": "standard", **reply.usage},
            **reply.fields,
        }
        self._threads.keep(prompt, message)
        return message


def _paced_events(message: Json, reply: Reply) -> Iterator[Json]:
    for event in itertools.islice(wire.stream_events(message), reply.break_after):
        yield event
        if reply.event_delay:
            time.sleep(reply.event_delay)
    if reply.break_with:
        yield _error(reply.break_with, "The scripted stream failed.")


def _refuse(rejection: Rejection) -> Response:
    body = json.dumps(_error(rejection.type, rejection.message)).encode()
    headers = {"request-id": f"req_{secrets.token_hex(12)}", **rejection.headers}
    return Response(body, status=rejection.status, headers=headers)


def _error(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


class Threads:
    def __init__(self) -> None:
        self._after_message: dict[str, Json] = {}

    def whole_prompt(self, body: Json) -> Json:
        earlier = self._after_message.get((body.get("thread") or {}).get("previous_message_id", ""))
        if earlier is None:
            return body
        return {**earlier, **body, "messages": [*earlier["messages"], *body["messages"]]}

    def keep(self, prompt: Json, message: Json) -> None:
        if prompt.get("thread"):
            reply = {"role": "assistant", "content": message["content"]}
            self._after_message[message["id"]] = {
                **prompt,
                "messages": [*map(_unmarked, prompt["messages"]), reply],
            }


def _unmarked(message: Json) -> Json:
    if isinstance(message["content"], str):
        return message
    return {**message, "content": [{**block, "cache_control": None} for block in message["content"]]}
