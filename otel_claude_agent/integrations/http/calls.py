"""One HTTP request to Claude. A client that tries again sends another, which is a call of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.patching import CallArguments
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.records import Failure
from otel_claude_agent.integrations.bodies import headers_of, tap_httpx_response
from otel_claude_agent.integrations.exchange import sdk_http_clients
from otel_claude_agent.integrations.http.native_call import waiting_call
from otel_claude_agent.integrations.routed import (
    RoutedExchange,
    WireRequest,
    model_to_trace,
    origin_unless_followed,
)
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.origin import Origin, Parent
from otel_claude_agent.wire.breakpoints import NewBreakpoint
from otel_claude_agent.wire.errors import failure_of
from otel_claude_agent.wire.framing import parse_json
from otel_claude_agent.wire.reported import Header
from otel_claude_agent.wire.routes import CHAT_COMPLETIONS, Route

_REMEMBERED_FAILURES = 256
_HEADERS_BOUND_TO_THE_BODY = (
    "x-amz-date",
    "x-amz-content-sha256",
    "content-md5",
    "content-digest",
    "digest",
    "signature",
)
"""A request with one of these is signed or has a checksum, so its body has to stay as it is."""


class _Unanswered(Recent[int, Parent]):
    """Where each request that failed hung, by a hash of its body, so that the next try hangs there too."""

    def __init__(self) -> None:
        super().__init__(_REMEMBERED_FAILURES)


class HttpExchange(RoutedExchange):
    """One HTTP request to Claude, whose client has made its body and headers already."""

    __slots__ = ()

    def __init__(self, wire_request: WireRequest, model: str, origin: Origin) -> None:
        unanswered = owner.current().memory(_Unanswered)
        if unanswered and (parent := unanswered.take(hash(wire_request.content))) and not origin.parent:
            origin = origin.under(parent)
        super().__init__(wire_request, model, origin)

    def received(self, status: int, header: Header) -> None:
        super().received(status, header)
        if status >= 300:
            self._note_unanswered()

    def fail(self, error: BaseException) -> None:
        self._note_unanswered()
        super().fail(error)

    def _note_unanswered(self) -> None:
        if parent := self.call.origin.parent:
            owner.current().memory(_Unanswered).put(hash(self.wire_request.content), parent)


class HttpxExchange(HttpExchange):
    """A request through httpx or httpx2, in whose place a changed copy can be sent."""

    __slots__ = ("_replaced",)

    def __init__(self, wire_request: WireRequest, model: str, origin: Origin) -> None:
        super().__init__(wire_request, model, origin)
        self._replaced: Any = None
        """The program's own `Request`, while a changed one is sent."""

    @property
    def can_change(self) -> bool:
        is_signed = any(map(self.wire_request.header, _HEADERS_BOUND_TO_THE_BODY))
        return self.format != CHAT_COMPLETIONS and not is_signed

    def change(self, breakpoints: Sequence[NewBreakpoint], arguments: CallArguments) -> CallArguments:
        args, kwargs = arguments
        own = args[0] if args else kwargs["request"]
        headers = own.headers.copy()
        headers.pop("content-length", None)
        content = self.changed_request(breakpoints).content
        changed = type(own)(own.method, own.url, headers=headers, content=content, extensions=own.extensions)
        self._replaced = own
        return (changed,), {name: value for name, value in kwargs.items() if name != "request"}

    def undo_change(self) -> None:
        super().undo_change()
        self._replaced = None

    def rejection_in(self, outcome: object) -> Failure | None:
        # A hook of the program's may have raised for the status.
        response = getattr(outcome, "response", None) if isinstance(outcome, Exception) else outcome
        status = getattr(response, "status_code", None)
        return None if status is None else failure_of(status, getattr(response, "headers", {}).get, None)

    def follow_response(self, response: Any) -> None:
        if self._replaced is not None and not response.history:
            response.request, self._replaced = self._replaced, None
        tap_httpx_response(response, self.body_of(response.status_code, headers_of(response)))


E = TypeVar("E", bound=HttpExchange)


def begin(kind: type[E], route: Route, url: str, header: Header, content: bytes) -> E | None:
    """None if it is not ours to follow."""
    origin = origin_unless_followed()
    if origin is None:
        return None
    wire_request = WireRequest(route, url, header, fields_of(parse_json(content)), content)
    model = model_to_trace(wire_request)
    return None if model is None else kind(wire_request, model, origin)


def begin_httpx(client: Any, request: Any, route: Route) -> HttpxExchange | None:
    header = request.headers.get
    # A program may share that client with others. The `openai` SDK sends the same header.
    if client in sdk_http_clients and route.format != CHAT_COMPLETIONS and header("x-stainless-lang"):
        return None
    # With a client or TLS settings of the program's, LiteLLM's extension hands its request to httpx.
    if waiting_call():
        return None
    return begin(HttpxExchange, route, str(request.url), header, request.content)


def header_in(pairs: Iterable[tuple[str, str]]) -> Header:
    return {name.lower(): value for name, value in pairs}.get
