"""One call to Claude over any route, from its first attempt to the end of its span."""

from __future__ import annotations

import functools
import hashlib
import weakref
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.trace import Tracer

from otel_claude_agent.control.requests import Account
from otel_claude_agent.control.review import review_of
from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.fields import list_of
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import CallArguments
from otel_claude_agent.core.records import Failure, ModelRequest, ModelResponse, SentRequest
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.integrations.bodies import Body
from otel_claude_agent.spans import names
from otel_claude_agent.tracing import awaited_tools
from otel_claude_agent.tracing.operations import ModelCall
from otel_claude_agent.tracing.origin import Origin
from otel_claude_agent.wire.breakpoints import NewBreakpoint
from otel_claude_agent.wire.lifetimes import infer_lifetimes
from otel_claude_agent.wire.messages import read_message
from otel_claude_agent.wire.rate_limits import fullest_bucket
from otel_claude_agent.wire.reported import (
    CLOCK_OFFSET_HEADER,
    Header,
    cost_in_headers,
    is_from_gateway_cache,
)
from otel_claude_agent.wire.routes import MESSAGES
from otel_claude_agent.wire.streamed_message import StreamedMessage

sdk_http_clients: weakref.WeakSet[Any] = weakref.WeakSet()
"""The HTTP clients under the `anthropic` SDK, whose requests are that integration's to trace or to leave."""


@functools.lru_cache(maxsize=64)
def account_of(base_url: str, identity: str, credential: str) -> Account:
    """`identity` tells accounts apart. `credential` is a secret that stays the same between processes."""
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32]
    return Account((base_url.rstrip("/"), digest), credential)


def betas_of(params: Mapping[str, Any], request_header: Header) -> str | None:
    """The beta features that a request asks for, with commas between. Bedrock takes them in the body."""
    betas = request_header("anthropic-beta")
    if not betas and "anthropic_beta" in params:
        betas = ",".join(map(str, list_of(params["anthropic_beta"])))
    return betas or None


def _rate_limit_in(header: Header) -> dict[str, str | int]:
    bucket = fullest_bucket(header)
    if bucket is None:
        return {}
    return {
        names.RATE_LIMIT_NAME: bucket.name,
        names.RATE_LIMIT_LIMIT: bucket.limit,
        names.RATE_LIMIT_REMAINING: bucket.remaining,
    }


class Exchange:
    """One call to Claude, from its first attempt to the end of its answer.

    Make the request inside `with exchange:`. Its span is current there, and an exception ends it.
    """

    __slots__ = (
        "_asked",
        "_cost_usd",
        "_is_from_gateway_cache",
        "_opening_usage",
        "_token",
        "account",
        "call",
        "context",
        "request_id",
        "retries",
        "review",
    )

    def __init__(
        self,
        request: ModelRequest,
        account: Account,
        origin: Origin,
        tracer: Tracer | None = None,
        conversation_id: str | None = None,
    ) -> None:
        if origin.is_traced:
            origin = awaited_tools.settle(request.params.get("messages"), origin)
        self.call = ModelCall(request, origin, None, tracer, conversation_id)
        self.account = account
        self.review = review_of(origin)
        """None unless a policy is on."""
        self.context = self.call.context()
        self.request_id: str | None = None
        self.retries = 0
        self._asked: tuple[awaited_tools.AwaitedTool, ...] = ()
        self._cost_usd: float | None = None
        self._is_from_gateway_cache = False
        self._opening_usage: Any = None

    def __enter__(self) -> None:
        self._token = otel_context.attach(self.context)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        # A coroutine that is collected gets this in some other context, where the token means nothing.
        if kind is not GeneratorExit:
            otel_context.detach(self._token)
        del self._token
        if error is not None and self.call.observed:
            guarded(self.fail)(error)

    @property
    def format(self) -> str:
        """How the request goes over the wire."""
        return MESSAGES

    @property
    def can_change(self) -> bool:
        """Whether the client can send another body in place of the program's."""
        return False

    def request_header(self, name: str) -> str | None:
        """A header of the request, as far as it is known before the request is signed."""
        raise NotImplementedError

    def change(self, breakpoints: Sequence[NewBreakpoint], arguments: CallArguments) -> CallArguments:
        """The client's arguments for a copy of the request with those breakpoints, which the span follows."""
        raise NotImplementedError

    def undo_change(self) -> None:
        """Follow the program's own request again."""
        raise NotImplementedError

    def rejection_in(self, outcome: object) -> Failure | None:
        """The failure, if what the client returned or raised is an error answer."""
        raise NotImplementedError

    def note_headers(self, header: Header) -> None:
        """A response has begun, whatever its status."""
        self.call.record.extra.update(_rate_limit_in(header))
        self.request_id = header("request-id") or header("x-amzn-requestid") or header("x-request-id")

    def answered(self, body: bytes, request_header: Header, header: Header) -> None:
        """An attempt succeeded. `body` is its request in the Messages API's form."""
        record, offset = self.call.record, header(CLOCK_OFFSET_HEADER)
        request = record.request
        self._cost_usd = cost_in_headers(header)
        self._is_from_gateway_cache = is_from_gateway_cache(header)
        record.sent = SentRequest(
            body,
            request.params,
            request.model or "",
            (*self.account.scope, request_header("anthropic-workspace-id") or ""),
            betas_of(request.params, request_header),
            record.start_ns,
            time_ns(),
            credential=self.account.credential,
            clock_offset_ns=int(offset) if offset and offset.isdecimal() else 0,
        )

    def retrying(
        self,
        failure: Failure | None,
        header: Header | None = None,
        wait_seconds: float | None = None,
        since_ns: int | None = None,
    ) -> None:
        """An attempt has failed, and another follows after a wait. That begins now, or at `since_ns`."""
        self.retries += 1
        attributes: dict[str, object] = {names.RETRY_ATTEMPT: self.retries}
        if failure is not None:
            attributes[names.STATUS_CODE] = failure.status_code
            attributes[names.ERROR_TYPE] = failure.type
            attributes[names.ERROR_CODE] = failure.error_code
        if header is not None:
            attributes.update(_rate_limit_in(header))
        if wait_seconds is not None:
            attributes[names.RETRY_DELAY_MS] = round(wait_seconds * 1000)
        known = {name: value for name, value in attributes.items() if value is not None}
        self.call.add_event(names.RETRY_EVENT, known, since_ns)

    def follow(self) -> StreamedMessage:
        """The program reads the answer later. The call ends when the message that this returns does."""
        self.let_go()
        message = StreamedMessage(self, self.call.wants_reply)
        self.call.on_abandon = message.end
        return message

    def follow_body(self, status: int, header: Header) -> Body:
        """The same for an answer that the program reads as bytes."""
        body = Body(self.follow(), self.format, self.call.request.stream, status, header)
        self.call.on_abandon = body.closed
        return body

    def opened(self, message: Mapping[str, Any]) -> None:
        self._opening_usage = message["usage"]
        self.call.progress(self._read(message))

    def block_ended(self, block: Mapping[str, Any]) -> None:
        # A program may run the tool now, while the stream is still open.
        if self.call.origin.is_traced and (tool := awaited_tools.expect(self.call, block)):
            self._asked += (tool,)

    def stream_ended(
        self, message: Mapping[str, Any], stream: StreamedMessage, failure: Failure | None, end_ns: int | None
    ) -> None:
        for tool in self._asked:
            tool.asked_ns = end_ns or time_ns()
        self.call.record.chunks = stream.chunks
        message = {**message, "usage_at_start": self._opening_usage}
        self._end(message, failure, stream.first_chunk_ns, end_ns)

    def finish(self, message: Mapping[str, Any], failure: Failure | None = None) -> None:
        """With an answer that came whole."""
        if message.get("stop_reason") == "tool_use" and self.call.origin.is_traced:
            for block in list_of(message.get("content")):
                awaited_tools.expect(self.call, block)
        self._end(message, failure, None, None)

    def fail(self, error: BaseException) -> None:
        self.finish({}, Failure.of(error))

    def let_go(self) -> None:
        """Hold nothing that the program may drop, nor anything that holds us."""
        self.context = None  # type: ignore[assignment]

    def _read(self, message: Mapping[str, Any]) -> ModelResponse:
        """The answer, set right by what the request and the headers say of its cost."""
        response, record = read_message(message), self.call.record
        if self._is_from_gateway_cache:
            record.extra[names.GATEWAY_CACHE_HIT] = True
            response.usage, response.reported_cost_usd = Usage(output_tokens=0), 0.0
        elif response.reported_cost_usd is None:
            response.reported_cost_usd = self._cost_usd
        usage = response.usage
        if usage is not None and usage.lacks_lifetimes:
            infer_lifetimes(usage, record.request.params)
        return response

    def _end(
        self,
        message: Mapping[str, Any],
        failure: Failure | None,
        first_chunk_ns: int | None,
        end_ns: int | None,
    ) -> None:
        try:
            response = self._read(message)
        except Exception:
            record_fault()
            response = read_message({})
        response.request_id, response.retries = self.request_id, self.retries
        response.first_chunk_ns = first_chunk_ns
        record = self.call.record
        if failure is not None and failure.error_code:
            record.extra[names.ERROR_CODE] = failure.error_code
        if response.usage is None and record.sent and (failure is None or first_chunk_ns):
            # It was billed, but the counts never came.
            record.extra[names.USAGE_PARTIAL] = True
        self.let_go()
        self.call.finish(response, failure, end_ns)
