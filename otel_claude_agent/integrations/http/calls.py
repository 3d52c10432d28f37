"""One HTTP request to Claude. A client that tries again sends another, which is a call of its own."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.integrations.bodies import tap_httpx_response
from otel_claude_agent.integrations.exchange import sdk_http_clients
from otel_claude_agent.integrations.http.native_call import waiting_call
from otel_claude_agent.integrations.outgoing import Outgoing, RoutedExchange, model_to_trace, untraced_origin
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.origin import Origin, Parent
from otel_claude_agent.wire.framing import parse_json
from otel_claude_agent.wire.reported import Header
from otel_claude_agent.wire.routes import CHAT_COMPLETIONS, Route

_REMEMBERED_FAILURES = 256


class _Unanswered(Recent[int, Parent]):
    """Where each request that failed hung, by a hash of its body, so that the next try hangs there too."""

    def __init__(self) -> None:
        super().__init__(_REMEMBERED_FAILURES)


class HttpExchange(RoutedExchange):
    __slots__ = ()

    def __init__(self, outgoing: Outgoing, model: str, origin: Origin) -> None:
        unanswered = owner.current().memory(_Unanswered)
        if unanswered and (parent := unanswered.take(hash(outgoing.content))) and not origin.parent:
            origin = origin.under(parent)
        super().__init__(outgoing, model, origin)

    def received(self, status: int, header: Header) -> None:
        super().received(status, header)
        if status >= 300:
            self._note_unanswered()

    def fail(self, error: BaseException) -> None:
        self._note_unanswered()
        super().fail(error)

    def follow_httpx(self, response: Any) -> None:
        tap_httpx_response(response, self.body_of(response.status_code, response.headers.get))

    def _note_unanswered(self) -> None:
        if parent := self.call.origin.parent:
            owner.current().memory(_Unanswered).put(hash(self._content), parent)


def begin(route: Route, url: str, header: Header, content: bytes) -> HttpExchange | None:
    """None if it is not ours to trace."""
    if (origin := untraced_origin()) is None:
        return None
    outgoing = Outgoing(route, url, header, fields_of(parse_json(content)), content)
    model = model_to_trace(outgoing)
    return None if model is None else HttpExchange(outgoing, model, origin)


def begin_httpx(client: Any, request: Any, route: Route) -> HttpExchange | None:
    header = request.headers.get
    # A program may share that client with others. The `openai` SDK sends the same header.
    if client in sdk_http_clients and route.format != CHAT_COMPLETIONS and header("x-stainless-lang"):
        return None
    # With a client or TLS settings of the program's, LiteLLM's extension hands its request to httpx.
    if waiting_call():
        return None
    return begin(route, str(request.url), header, request.content)


def header_in(pairs: Iterable[tuple[str, str]]) -> Header:
    return {name.lower(): value for name, value in pairs}.get
