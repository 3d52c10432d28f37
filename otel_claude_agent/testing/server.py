"""The scripted Messages API."""

from __future__ import annotations

import itertools
import json
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import unquote, urlsplit

from otel_claude_agent.loopback import formats, streams
from otel_claude_agent.loopback.messages import Json, Rejection, Request
from otel_claude_agent.loopback.server import LoopbackServer, Response
from otel_claude_agent.testing.environment import DUMMY_KEY
from otel_claude_agent.testing.prompt_cache import PromptCache, count_tokens
from otel_claude_agent.testing.refusals import why_refused
from otel_claude_agent.testing.script import Reply
from otel_claude_agent.wire.formats import request_of
from otel_claude_agent.wire.reported import CLOCK_OFFSET_HEADER
from otel_claude_agent.wire.routes import MESSAGES, route_of

if TYPE_CHECKING:
    import anthropic

Answer = Reply | Rejection | str


class ScriptedAPI:
    """Claude on loopback, answering from a script.

    It speaks the Messages API, also on the paths of Bedrock and Vertex, and Converse and chat completions.

    Answers are given in order; more can be queued with `script`. When none is left, `responder` is asked,
    and without one the request is rejected. Input is billed at four characters a token, through a model of
    the prompt cache in which nothing shorter than `minimum_cached_tokens` is kept. To count otherwise, pass
    `count_tokens`, which is given each block. Breakpoints that the API would refuse are refused here too.
    """

    def __init__(
        self,
        *answers: Answer,
        responder: Callable[[Request], Answer] | None = None,
        minimum_cached_tokens: int = 1024,
        count_tokens: Callable[[Json], int] = count_tokens,
    ) -> None:
        self.responder = responder
        self.requests: list[Request] = []
        """Every request for a message, in order of arrival."""
        self.cache = PromptCache(minimum_cached_tokens, count_tokens)
        self._threads = _Threads()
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
        route = route_of(request.path)
        if route is None:
            return self._pages.get(path) or formats.refusal_of(
                Rejection(404, "not_found_error", f"Nothing is at {path}.")
            )
        if route.format == MESSAGES:
            request.body.setdefault("model", route.model)
        request.prompt = {"model": route.model, **request_of(route.format, request.body)}
        self.requests.append(request)
        reason = why_refused(request.prompt, route)
        answer = Rejection(message=reason) if reason else self._next_answer(request)
        if isinstance(answer, Rejection):
            return formats.refusal_of(answer, route)
        message = request.message = self._bill(request, answer)
        time.sleep(answer.delay)
        response = formats.response_of(route, request.body, message, _paced_events(message, answer))
        response.headers = {**response.headers, **answer.headers}
        if self.cache.clock_offset:
            offset = str(round(self.cache.clock_offset * 1e9))
            response.headers = {**response.headers, CLOCK_OFFSET_HEADER: offset}
        return response

    def _next_answer(self, request: Request) -> Reply | Rejection:
        try:
            answer = self._answers.popleft()
        except IndexError:
            answer = self.responder(request) if self.responder else Rejection(message="The script has ended.")
        return Reply(answer) if isinstance(answer, str) else answer

    def _bill(self, request: Request, reply: Reply) -> Json:
        prompt = self._threads.whole_prompt(request.prompt)
        usage = self.cache.bill(prompt, _account_of(request.headers), reply.delay)
        usage["output_tokens"] = sum(map(self.cache.count_tokens, reply.content))
        if thoughts := [block for block in reply.content if block["type"] == "thinking"]:
            usage["output_tokens_details"] = {"thinking_tokens": sum(map(self.cache.count_tokens, thoughts))}
        message = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": request.prompt["model"],
            "content": reply.content,
            "stop_reason": reply.stop_reason,
            "stop_sequence": None,
            "usage": {**usage, "service_tier": "standard", **reply.usage},
            **reply.fields,
        }
        self._threads.keep(prompt, message)
        return message


def _paced_events(message: Json, reply: Reply) -> Iterator[Json]:
    for event in itertools.islice(streams.stream_events(message), reply.break_after):
        yield event
        if reply.event_delay:
            time.sleep(reply.event_delay)
    if reply.break_with:
        yield formats.error_of(reply.break_with, "The scripted stream failed.")


def _account_of(headers: Mapping[str, str]) -> str:
    """A key, a bearer token or an AWS access key, with the workspace."""
    token = headers.get("authorization", "").removeprefix("Bearer ")
    # The rest of a signature differs with each request.
    key = headers.get("x-api-key") or (token.partition("/")[0] if token.startswith("AWS4-") else token)
    return f"{key} {headers.get('anthropic-workspace-id', '')}"


class _Threads:
    """Conversations that the server holds, so that a request has only its new messages."""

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
