"""One call of a botocore client to Claude, with all its attempts."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

from opentelemetry import context as otel_context

from otel_claude_agent.core.fields import code_of, fields_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import Failure
from otel_claude_agent.integrations.bedrock.results import tap_event_stream, tap_streaming_body
from otel_claude_agent.integrations.exchange import Account
from otel_claude_agent.integrations.outgoing import Outgoing, RoutedExchange, model_to_trace, untraced_origin
from otel_claude_agent.wire import converse
from otel_claude_agent.wire.framing import parse_json
from otel_claude_agent.wire.routes import CONVERSE, Route

_EXCHANGE_KEY = otel_context.create_key("otel-claude-bedrock-exchange")
_heard: weakref.WeakSet[Any] = weakref.WeakSet()
"""The clients' emitters that have our handlers. Registering inspects a signature, which is slow."""


class BedrockExchange(RoutedExchange):
    __slots__ = ("_attempts", "_last_status", "_secret")

    @guarded
    def watch(self, client: Any) -> None:
        self._attempts = 0
        self._last_status: int | None = None
        credentials = fields_of(getattr(getattr(client, "_request_signer", None), "_credentials", None))
        # Not through its property, which may fetch new credentials.
        self._secret = text_of(credentials.get("secret_key") or credentials.get("_secret_key")) or ""
        self.context = otel_context.set_value(_EXCHANGE_KEY, self, self.context)
        if client.meta.events in _heard:
            return
        for event, handler in (("before-send", _note_attempt), ("response-received", _note_outcome)):
            client.meta.events.register(f"{event}.bedrock-runtime", handler, f"otel-claude-{event}")
        _heard.add(client.meta.events)

    def attempting(self, request: Any) -> None:
        """`request` is signed, and about to be sent."""
        if self._attempts:
            self.retrying(self._last_status)
        self._attempts += 1
        self.sent_with({name.lower(): _text(value) for name, value in request.headers.items()}.get)
        self.account = Account(self.account.scope, self.account.credential or self._secret)

    def attempt_ended(self, status: int | None) -> None:
        self._last_status = status

    def fail(self, error: BaseException) -> None:
        failure, response = Failure.of(error), fields_of(getattr(error, "response", None))
        if metadata := fields_of(response.get("ResponseMetadata")):
            self.request_id, failure.status_code = metadata.get("RequestId"), metadata.get("HTTPStatusCode")
        failure.type = code_of(fields_of(response.get("Error")).get("Code")) or failure.type
        self.finish({}, failure)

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
    if (origin := untraced_origin()) is None or client.meta.service_model.service_name != "bedrock-runtime":
        return None
    content = b"" if route.format == CONVERSE else _peek(parameters.get("body"))
    body = parameters if route.format == CONVERSE else fields_of(parse_json(content))
    outgoing = Outgoing(route, client.meta.endpoint_url, lambda name: None, body, content)
    if (model := model_to_trace(outgoing)) is None:
        return None
    exchange = BedrockExchange(outgoing, model, origin)
    exchange.watch(client)
    return exchange


def _peek(body: Any) -> bytes:
    """A file is read only if it can be put back as it was."""
    if isinstance(body, str):
        return body.encode(errors="surrogatepass")
    if isinstance(body, (bytes, bytearray)):
        return bytes(body)
    try:
        position = body.tell()
        body.seek(position)
        content = body.read()
        body.seek(position)
    except (AttributeError, OSError, ValueError):
        return b""
    return _peek(content)


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


@guarded
def _note_attempt(request: Any, **_: Any) -> None:
    if exchange := _current():
        exchange.attempting(request)


@guarded
def _note_outcome(response_dict: Mapping[str, Any] | None = None, **_: Any) -> None:
    if exchange := _current():
        exchange.attempt_ended(fields_of(response_dict).get("status_code"))


def _current() -> BedrockExchange | None:
    return otel_context.get_value(_EXCHANGE_KEY)  # type: ignore[return-value]
