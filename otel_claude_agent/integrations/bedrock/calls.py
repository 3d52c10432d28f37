"""One call of a botocore client to Claude, with all its attempts."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opentelemetry import context as otel_context

from otel_claude_agent.control.requests import Account
from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.fields import code_of, fields_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import CallArguments
from otel_claude_agent.core.records import Failure
from otel_claude_agent.integrations.bedrock.payloads import operation_and_parameters, peek
from otel_claude_agent.integrations.bedrock.results import tap_event_stream, tap_streaming_body
from otel_claude_agent.integrations.exchange import account_of
from otel_claude_agent.integrations.routed import (
    RoutedExchange,
    WireRequest,
    model_to_trace,
    origin_unless_followed,
)
from otel_claude_agent.wire import converse
from otel_claude_agent.wire.breakpoints import NewBreakpoint
from otel_claude_agent.wire.errors import failure_of
from otel_claude_agent.wire.framing import parse_json
from otel_claude_agent.wire.reported import Header
from otel_claude_agent.wire.routes import CONVERSE, Route

_EXCHANGE_KEY = otel_context.create_key("otel-claude-bedrock-exchange")
_heard: weakref.WeakSet[Any] = weakref.WeakSet()
"""The clients' emitters that have our handlers. Registering inspects a signature, which is slow."""


class _Attempt(NamedTuple):
    """How one attempt of a call ended."""

    failure: Failure | None
    header: Header
    end_ns: int


class BedrockExchange(RoutedExchange):
    """A call of Converse or InvokeModel."""

    __slots__ = ("_last_attempt", "_secret")

    @guarded
    def watch(self, client: Any) -> None:
        self._last_attempt: _Attempt | None = None
        credentials = fields_of(getattr(getattr(client, "_request_signer", None), "_credentials", None))
        # Not through its property, which may fetch new credentials.
        self._secret = text_of(credentials.get("secret_key") or credentials.get("_secret_key")) or ""
        key_id = text_of(credentials.get("access_key") or credentials.get("_access_key")) or ""
        self.account = account_of(self._base_url, key_id, self._secret)
        self.context = otel_context.set_value(_EXCHANGE_KEY, self, self.context)
        if client.meta.events in _heard:
            return
        for event, handler in (("before-send", _note_attempt), ("response-received", _note_outcome)):
            client.meta.events.register(f"{event}.bedrock-runtime", handler, f"otel-claude-{event}")
        _heard.add(client.meta.events)

    @property
    def can_change(self) -> bool:
        # A file that could not be read has left no body.
        return bool(self.wire_request.body)

    def change(self, breakpoints: Sequence[NewBreakpoint], arguments: CallArguments) -> CallArguments:
        operation, parameters = operation_and_parameters(*arguments[0], **arguments[1])
        changed = self.changed_request(breakpoints)
        parameters = changed.body if self.format == CONVERSE else {**parameters, "body": changed.content}
        return (operation, parameters), {}

    def undo_change(self) -> None:
        super().undo_change()
        self._last_attempt = None

    def rejection_in(self, outcome: object) -> Failure | None:
        if not isinstance(outcome, Exception):
            return None
        failure = _failure_raised(outcome)
        if type(outcome).__name__ == "ParamValidationError":
            # An old botocore knows no `cachePoint`, and rejects it before the endpoint can.
            failure.status_code = 400
        return failure

    def attempting(self, request: Any) -> None:
        """`request` is signed, and about to be sent."""
        if last := self._last_attempt:
            # botocore tells nobody how long it is going to wait, so the retry is noted afterwards.
            self.retrying(last.failure, last.header, (time_ns() - last.end_ns) / 1e9, last.end_ns)
        self.sent_with({name.lower(): _text(value) for name, value in request.headers.items()}.get)
        self.account = Account(self.account.scope, self.account.credential or self._secret)

    def attempt_ended(self, response: Mapping[str, Any], error: BaseException | None) -> None:
        """`response` is botocore's dict of the status, the headers and the body, and empty after an error."""
        header, status = fields_of(response.get("headers")).get, response.get("status_code")
        failure = None if error is None else Failure.of(error)
        if status is not None and status >= 300:
            self.note_headers(header)
            # Bedrock names the error in a header, which comes before the body's own name for it.
            failure = failure_of(status, header, None)
        self._last_attempt = _Attempt(failure, header, time_ns())

    def fail(self, error: BaseException) -> None:
        self.request_id = _metadata_of(error).get("RequestId") or self.request_id
        self.finish({}, _failure_raised(error))

    def follow_result(self, result: Mapping[str, Any]) -> None:
        header = fields_of(fields_of(result.get("ResponseMetadata")).get("HTTPHeaders")).get
        if self.call.request.stream:
            tap_event_stream(result.get("stream", result.get("body")), self.body_of(200, header))
        elif "body" in result:
            tap_streaming_body(result["body"], self.body_of(200, header), header("content-length"))
        else:
            self.received(200, header)
            self.finish(converse.message_of(result))


def begin(client: Any, route: Route, parameters: Mapping[str, Any]) -> BedrockExchange | None:
    origin = origin_unless_followed()
    if origin is None or client.meta.service_model.service_name != "bedrock-runtime":
        return None
    content = b"" if route.format == CONVERSE else peek(parameters.get("body"))
    body = parameters if route.format == CONVERSE else fields_of(parse_json(content))
    wire_request = WireRequest(route, client.meta.endpoint_url, lambda name: None, body, content)
    if (model := model_to_trace(wire_request)) is None:
        return None
    exchange = BedrockExchange(wire_request, model, origin)
    exchange.watch(client)
    return exchange


def _metadata_of(error: BaseException) -> Mapping[str, Any]:
    return fields_of(fields_of(getattr(error, "response", None)).get("ResponseMetadata"))


def _failure_raised(error: BaseException) -> Failure:
    """Named by Bedrock's error code, where botocore's exception has one."""
    failure, response = Failure.of(error), fields_of(getattr(error, "response", None))
    failure.type = code_of(fields_of(response.get("Error")).get("Code")) or failure.type
    failure.status_code = _metadata_of(error).get("HTTPStatusCode")
    return failure


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


@guarded
def _note_attempt(request: Any, **_: Any) -> None:
    if exchange := _current():
        exchange.attempting(request)


@guarded
def _note_outcome(response_dict: Any = None, exception: BaseException | None = None, **_: Any) -> None:
    if exchange := _current():
        exchange.attempt_ended(fields_of(response_dict), exception)


def _current() -> BedrockExchange | None:
    return otel_context.get_value(_EXCHANGE_KEY)  # type: ignore[return-value]
