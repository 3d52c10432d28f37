"""Calls that are known by their route: those of the clients that see no more than HTTP does."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from otel_claude_agent.control.requests import Account
from otel_claude_agent.control.review import origin_of_call
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.records import (
    ANTHROPIC,
    BEDROCK,
    FOUNDRY,
    VERTEX,
    Endpoint,
    ModelRequest,
    ModelResponse,
)
from otel_claude_agent.integrations.bodies import Body
from otel_claude_agent.integrations.exchange import Exchange, account_of
from otel_claude_agent.spans import names
from otel_claude_agent.tracing.operations import ModelCall
from otel_claude_agent.tracing.origin import Origin
from otel_claude_agent.wire.breakpoints import NewBreakpoint, with_breakpoints
from otel_claude_agent.wire.formats import compact_body, request_of
from otel_claude_agent.wire.lifetimes import may_hide_writes
from otel_claude_agent.wire.reported import Header
from otel_claude_agent.wire.routes import CHAT_COMPLETIONS, MESSAGES, Route, is_claude_call

_PROVIDER_HOSTS = (
    (re.compile(r"(?:^|\.)bedrock[\w.-]*\.(?:amazonaws\.com|api\.aws)$"), BEDROCK),
    (re.compile(r"aiplatform[\w.-]*\.googleapis\.com$"), VERTEX),
    (re.compile(r"\.(?:services\.ai|openai)\.azure\.com$"), FOUNDRY),
)
_AWS_KEY_ID = re.compile(r"AWS4-\S+ Credential=([^/]*)")


class WireRequest(NamedTuple):
    """A request as its client is about to send it."""

    route: Route
    url: str
    header: Header
    body: Mapping[str, Any]
    """In the route's own format."""
    content: bytes = b""
    """The same as JSON, where the client has made that."""


class RoutedExchange(Exchange):
    """A call that is known by its route, in any of the wire formats."""

    __slots__ = ("_base_url", "_content", "_request_header", "wire_request")

    def __init__(self, wire_request: WireRequest, model: str, origin: Origin) -> None:
        route = wire_request.route
        params = request_of(route.format, wire_request.body)
        endpoint, self._base_url = _destination_of(route, wire_request.url)
        self.wire_request = wire_request
        """The program's own request."""
        self._content, self._request_header = wire_request.content, wire_request.header
        is_stream = route.is_stream or params.get("stream") is True
        account = _account_of(self._base_url, route, wire_request.header)
        super().__init__(ModelRequest(model, params, endpoint, is_stream), account, origin)

    @property
    def format(self) -> str:
        return self.wire_request.route.format

    def request_header(self, name: str) -> str | None:
        return self._request_header(name)

    def changed_request(self, breakpoints: Sequence[NewBreakpoint]) -> WireRequest:
        """A copy of the request with those breakpoints, which the span follows from now on."""
        body = with_breakpoints(self.format, self.wire_request.body, breakpoints)
        content = compact_body(body) if self.wire_request.content else b""
        self.call.request.params, self._content = request_of(self.format, body), content
        return self.wire_request._replace(body=body, content=content)

    def undo_change(self) -> None:
        self.call.request.params = request_of(self.format, self.wire_request.body)
        self._content = self.wire_request.content

    def sent_with(self, header: Header) -> None:
        """The request's headers, for a client that makes them only as it signs."""
        self._request_header = header
        self.account = _account_of(self._base_url, self.wire_request.route, header)

    def received(self, status: int, header: Header) -> None:
        """The response has begun."""
        self.note_headers(header)
        # The report needs these to choose its advice.
        if self.format != MESSAGES:
            self.call.record.extra[names.REQUEST_FORMAT] = self.format
        if not self.can_change:
            self.call.record.extra[names.REQUEST_READ_ONLY] = True
        if status < 300:
            is_as_sent = self.format == MESSAGES and self._content
            body = self._content if is_as_sent else compact_body(self.call.request.params)
            self.answered(body, self._request_header, header)

    def _read(self, message: Mapping[str, Any]) -> ModelResponse:
        response = super()._read(message)
        # Converse, unlike a gateway, leaves the count out only when it is 0.
        if response.usage and self.format == CHAT_COMPLETIONS:
            reported = fields_of(message.get("usage"))
            response.usage.has_guessed_writes |= may_hide_writes(reported, self.call.request.params)
        return response

    def body_of(self, status: int, header: Header) -> Body:
        """The response has begun, and the call ends with its body."""
        self.received(status, header)
        return self.follow_body(status, header)


def model_to_trace(wire_request: WireRequest) -> str | None:
    """None unless it is Claude."""
    model = wire_request.route.model or text_of(wire_request.body.get("model")) or ""
    return model if is_claude_call(wire_request.route, model, wire_request.body) else None


def origin_unless_followed() -> Origin | None:
    """Where the call starts from. None if nobody wants it, or if an integration above follows it already."""
    origin = origin_of_call()
    return None if origin is None or isinstance(origin.operation, ModelCall) else origin


@functools.lru_cache(maxsize=64)
def _destination_of(route: Route, address: str) -> tuple[Endpoint, str]:
    """With the base URL, less any password."""
    url = urlsplit(address)
    port = url.port or (80 if url.scheme == "http" else 443)
    endpoint = Endpoint(_provider_of(route, url.hostname or ""), url.hostname, port)
    return endpoint, f"{url.scheme}://{url.netloc.rpartition('@')[2]}{route.base_path}"


def _provider_of(route: Route, host: str) -> str:
    if route.is_bedrock or route.is_vertex:
        return BEDROCK if route.is_bedrock else VERTEX
    return next((provider for pattern, provider in _PROVIDER_HOSTS if pattern.search(host)), ANTHROPIC)


def _account_of(base_url: str, route: Route, header: Header) -> Account:
    authorization = header("authorization") or ""
    if signed := _AWS_KEY_ID.match(authorization):
        return account_of(base_url, signed[1], "")
    if route.is_vertex:
        # The path names the project, and the token changes every hour.
        return account_of(base_url, "", "")
    key = header("x-api-key") or header("api-key") or authorization.removeprefix("Bearer ")
    return account_of(base_url, key, key)
