"""One call of the SDK to the Messages API, with its attempts and what a middleware adds."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import Arguments, CallArguments, Keywords
from otel_claude_agent.core.records import Failure, ModelRequest
from otel_claude_agent.integrations.anthropic_sdk.clients import ClientProfile
from otel_claude_agent.integrations.exchange import Exchange
from otel_claude_agent.integrations.wrappers import sdk_exchange
from otel_claude_agent.tracing.origin import Origin
from otel_claude_agent.wire.breakpoints import NewBreakpoint, with_breakpoints

MESSAGES_URLS = frozenset(("/v1/messages", "/v1/messages?beta=true"))


class SdkExchange(Exchange):
    """A call of the `anthropic` SDK, on any platform."""

    __slots__ = ("_current", "_own_headers", "_own_params", "_profile", "earlier_hops", "response")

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
        header = response.headers.get
        self.note_request_id(header)
        if response.status_code >= 300:
            return
        if self.response is not None:
            self.earlier_hops += (self.response,)
        self.response = response
        self.answered(response.request.content, response.request.headers.get, header)

    def let_go(self) -> None:
        self.response = self.context = None  # type: ignore[assignment]
        self.earlier_hops = ()

    def finish(self, message: Mapping[str, Any], failure: Failure | None = None) -> None:
        if self.earlier_hops:
            message = guarded(with_earlier_hops)(message, self.earlier_hops) or message
        Exchange.finish(self, message, failure)

    def fail(self, error: BaseException) -> None:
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
    except Exception:
        record_fault()
    return wrapped(*args, **kwargs)


def note_retry(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    _record_retry(kwargs)
    return wrapped(*args, **kwargs)


@guarded
def _record_retry(keywords: Keywords) -> None:
    if exchange := _current(keywords["options"]):
        exchange.retrying(Failure("", None, getattr(keywords.get("response"), "status_code", None)))


def read_body(response: Any) -> Mapping[str, Any]:
    """The JSON of a response that has been read. Nothing is read from the network."""
    with contextlib.suppress(AttributeError, ValueError, RuntimeError):
        return fields_of(json.loads(response.content))
    return {}


def with_earlier_hops(message: Mapping[str, Any], hops: tuple[Any, ...]) -> Mapping[str, Any]:
    """Add the other requests that a middleware made for this call, such as one that a model refused."""
    earlier = [each for body in map(read_body, hops) if body.get("usage") for each in _iterations(body)]
    own = _iterations(message)
    already_listed = len(own) > len(earlier) and all(
        listed.get(count) == hop.get(count)
        for listed, hop in zip(own, earlier, strict=False)
        for count in ("input_tokens", "output_tokens")
    )
    if already_listed:
        return message
    return {**message, "usage": {**fields_of(message.get("usage")), "iterations": earlier + own}}


def _iterations(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    usage = fields_of(message.get("usage"))
    entries = map(fields_of, list_of(usage.get("iterations")) or [usage])
    details = message.get("stop_details")
    return [
        {**entry, "model": entry.get("model") or message.get("model"), "stop_details": details}
        for entry in entries
    ]
