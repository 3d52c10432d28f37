"""One call of the SDK to the Messages API, with its attempts and what a middleware adds."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import Arguments, Keywords
from otel_claude_agent.core.records import Failure, ModelRequest
from otel_claude_agent.integrations.anthropic_sdk.clients import ClientProfile
from otel_claude_agent.integrations.exchange import Exchange
from otel_claude_agent.integrations.wrappers import sdk_exchange
from otel_claude_agent.tracing.origin import Origin

MESSAGES_URLS = frozenset(("/v1/messages", "/v1/messages?beta=true"))


class SdkExchange(Exchange):
    __slots__ = ("_current", "earlier_hops", "profile", "response")

    def __init__(self, profile: ClientProfile, options: Any, keywords: Keywords, origin: Origin) -> None:
        params = fields_of(options.json_data)
        if options.extra_json:
            params = {**params, **options.extra_json}
        request = ModelRequest(
            text_of(params.get("model")), params, profile.endpoint, keywords.get("stream", False)
        )
        Exchange.__init__(self, request, origin, profile.tracer, profile.conversation_id)
        self.profile = profile
        self.response: Any = None
        """The last HTTP response that succeeded."""
        self.earlier_hops: tuple[Any, ...] = ()
        """Those before it. A middleware may make several requests for one call."""
        if profile.header_writer is not None:
            keywords["call"] = profile.header_writer

    def __enter__(self) -> None:
        Exchange.__enter__(self)
        self._current = sdk_exchange.set(self if self.call.observed else None)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if kind is not GeneratorExit:
            sdk_exchange.reset(self._current)
        del self._current
        Exchange.__exit__(self, kind, error, traceback)

    def received(self, response: Any) -> None:
        header = response.headers.get
        self.note_request_id(header)
        if response.status_code >= 300:
            return
        if self.response is not None:
            self.earlier_hops += (self.response,)
        self.response = response
        self.answered(response.request.content, self.profile.account, response.request.headers.get, header)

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


def _current(options: Any) -> SdkExchange | None:
    exchange: SdkExchange | None = sdk_exchange.get()
    # A middleware may call other endpoints meanwhile.
    return exchange if exchange and "max_tokens" in fields_of(options.json_data) else None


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
        exchange.retrying(getattr(keywords.get("response"), "status_code", None))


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
