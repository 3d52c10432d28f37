"""One call of the SDK to the Messages API, with its attempts and what a middleware adds."""

from __future__ import annotations

import contextlib
import copy
import json
import sys
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import Arguments, CallArguments, Keywords
from otel_claude_agent.core.records import Failure, ModelRequest
from otel_claude_agent.integrations.anthropic_sdk.clients import ClientProfile
from otel_claude_agent.integrations.anthropic_sdk.hops import StreamedHops, joining, with_earlier_hops
from otel_claude_agent.integrations.bodies import headers_of
from otel_claude_agent.integrations.exchange import Exchange
from otel_claude_agent.integrations.wrappers import sdk_exchange
from otel_claude_agent.tracing.origin import Origin
from otel_claude_agent.wire.breakpoints import NewBreakpoint, with_breakpoints
from otel_claude_agent.wire.errors import failure_of
from otel_claude_agent.wire.reported import Header
from otel_claude_agent.wire.streamed_message import StreamedMessage

MESSAGES_URLS = frozenset(("/v1/messages", "/v1/messages?beta=true"))


class SdkExchange(Exchange):
    """A call of the `anthropic` SDK, on any platform."""

    __slots__ = (
        "_current",
        "_failed_attempt",
        "_own_headers",
        "_own_params",
        "_profile",
        "_streamed_hops",
        "earlier_hops",
        "response",
    )

    def __init__(self, profile: ClientProfile, options: Any, keywords: Keywords, origin: Origin) -> None:
        params = fields_of(options.json_data)
        if options.extra_json:
            params = {**params, **options.extra_json}
        request = ModelRequest(
            text_of(params.get("model")), params, profile.endpoint, keywords.get("stream", False)
        )
        Exchange.__init__(self, request, profile.account, origin, profile.tracer, profile.conversation_id)
        self._profile, self._own_headers = profile, options.headers
        self.response: Any = None
        """The last HTTP response that succeeded."""
        self.earlier_hops: tuple[Any, ...] = ()
        """Those before it. A middleware may make several requests for one call."""
        self._streamed_hops: StreamedHops | None = None
        self._failed_attempt: tuple[Failure | None, Header | None] | None = None
        if profile.header_writer is not None and origin.is_traced:
            keywords["call"] = profile.header_writer

    def __enter__(self) -> None:
        Exchange.__enter__(self)
        self._current = sdk_exchange.set(self if self.call.observed else None)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if kind is not GeneratorExit:
            sdk_exchange.reset(self._current)
        del self._current
        Exchange.__exit__(self, kind, error, traceback)

    @property
    def can_change(self) -> bool:
        return True

    def request_header(self, name: str) -> str | None:
        defaults = getattr(self._profile.client(), "default_headers", {})
        given = (*defaults.items(), *fields_of(self._own_headers).items())
        return text_of({key.lower(): value for key, value in given}.get(name))

    def change(self, breakpoints: Sequence[NewBreakpoint], arguments: CallArguments) -> CallArguments:
        args, kwargs = arguments
        request, options = self.call.request, copy.copy(options_in(args, kwargs))
        changed = with_breakpoints(self.format, request.params, breakpoints)
        options.json_data = {name: changed[name] for name in fields_of(options.json_data)}
        if options.extra_json:
            options.extra_json = {name: changed[name] for name in options.extra_json}
        self._own_params, request.params = request.params, changed
        if len(args) > 1:
            return (args[0], options, *args[2:]), kwargs
        return args, {**kwargs, "options": options}

    def undo_change(self) -> None:
        self.call.request.params = self._own_params

    def rejection_in(self, outcome: object) -> Failure | None:
        return Failure.of(outcome) if isinstance(outcome, Exception) else None

    def received(self, response: Any) -> None:
        header = headers_of(response)
        self.note_headers(header)
        if response.status_code >= 300:
            return
        if self.response is not None:
            self.earlier_hops += (self.response,)
        self.response = response
        self.answered(response.request.content, response.request.headers.get, header)

    def attempt_failed(self, response: Any, error: BaseException | None) -> None:
        """`response` is None after a timeout or a lost connection. The SDK reads no stream's error body."""
        if response is None:
            self._failed_attempt = Failure.of(error) if error else None, None
        else:
            header = headers_of(response)
            self._failed_attempt = (
                failure_of(response.status_code, header, read_body(response) or None),
                header,
            )

    def waiting(self, seconds: float) -> None:
        """The SDK has decided how long to wait before it tries again."""
        attempt, self._failed_attempt = self._failed_attempt, None
        if attempt is not None:
            self.retrying(*attempt, seconds)

    def note_stream(self, response: Any) -> None:
        """The HTTP response whose body the program gets. If it is not the server's, a middleware made it."""
        if self.response is not None and response is not self.response and not self.response.is_closed:
            self._streamed_hops = StreamedHops(self.response, response)

    def stream_ended(
        self, message: Mapping[str, Any], stream: StreamedMessage, failure: Failure | None, end_ns: int | None
    ) -> None:
        hops, self._streamed_hops = self._streamed_hops, None
        if hops is not None:
            message = guarded(hops.completed)(message) or message
        Exchange.stream_ended(self, message, stream, failure, end_ns)

    def let_go(self) -> None:
        self.response = self.context = None  # type: ignore[assignment]
        self.earlier_hops = ()

    def finish(self, message: Mapping[str, Any], failure: Failure | None = None) -> None:
        if self.earlier_hops:
            message = guarded(with_earlier_hops)(message, list(map(read_body, self.earlier_hops))) or message
        Exchange.finish(self, message, failure)

    def fail(self, error: BaseException) -> None:
        if type(error).__module__.startswith("anthropic") and hasattr(error, "status_code"):
            guarded(self.note_headers)(error.response.headers.get)  # type: ignore[attr-defined]
        self.request_id = text_of(getattr(error, "request_id", None)) or self.request_id
        # `parse` can refuse an answer that has been paid for.
        self.finish(read_body(self.response), Failure.of(error))


def options_in(args: Arguments, kwargs: Keywords) -> Any:
    """The SDK's `FinalRequestOptions`, among the arguments of a client's `request`."""
    return args[1] if len(args) > 1 else kwargs.get("options")


def _current(options: Any) -> SdkExchange | None:
    exchange = sdk_exchange.get()
    # A middleware may call other endpoints meanwhile.
    is_model_call = "max_tokens" in fields_of(options.json_data)
    return exchange if isinstance(exchange, SdkExchange) and is_model_call else None


def note_response(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    try:
        if exchange := _current(kwargs["options"]):
            exchange.received(kwargs["response"])
        elif (hops := joining.get()) and kwargs["stream"]:
            hops.follow(kwargs["response"])
    except Exception:
        record_fault()
    return wrapped(*args, **kwargs)


def note_retry(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    """The SDK is about to wait. It asks itself for how long, which `note_wait` hears."""
    _note_failed_attempt(kwargs, sys.exception())
    return wrapped(*args, **kwargs)


def note_wait(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    seconds = wrapped(*args, **kwargs)
    exchange = sdk_exchange.get()
    if isinstance(exchange, SdkExchange):
        guarded(exchange.waiting)(seconds)
    return seconds


@guarded
def _note_failed_attempt(keywords: Keywords, error: BaseException | None) -> None:
    if exchange := _current(keywords["options"]):
        exchange.attempt_failed(keywords.get("response"), error)


def read_body(response: Any) -> Mapping[str, Any]:
    """The JSON of a response that has been read. Nothing is read from the network."""
    with contextlib.suppress(AttributeError, ValueError, RuntimeError):
        return fields_of(json.loads(response.content))
    return {}
