"""One call of the Messages API, from its first attempt to the end of its span."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from time import time_ns
from typing import Any

from opentelemetry import context as otel_context

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import Arguments, Keywords
from otel_claude_agent.core.records import Failure, ModelRequest, SentRequest
from otel_claude_agent.integrations.anthropic_sdk.clients import ClientProfile
from otel_claude_agent.spans import names
from otel_claude_agent.tracing import awaited_tools
from otel_claude_agent.tracing.operations import ModelCall
from otel_claude_agent.tracing.origin import Origin
from otel_claude_agent.wire.messages import read_message

MESSAGES_URLS = frozenset(("/v1/messages", "/v1/messages?beta=true"))

_EXCHANGE_KEY = otel_context.create_key("otel-claude-exchange")


class Exchange:
    __slots__ = ("call", "context", "earlier_hops", "profile", "request_id", "response", "retries")

    def __init__(self, profile: ClientProfile, options: Any, keywords: Keywords, origin: Origin) -> None:
        params = fields_of(options.json_data)
        if options.extra_json:
            params = {**params, **options.extra_json}
        origin = awaited_tools.settle(params.get("messages"), origin)
        model = params.get("model")
        request = ModelRequest(
            model if type(model) is str else text_of(model),
            params,
            profile.endpoint,
            keywords.get("stream", False),
        )
        self.profile = profile
        self.call = call = ModelCall(request, origin, None, profile.tracer, profile.conversation_id)
        self.context = call.context()
        self.response: Any = None
        """The last HTTP response that succeeded."""
        self.earlier_hops: tuple[Any, ...] = ()
        """Those before it. A middleware may make several requests for one call."""
        self.request_id: str | None = None
        self.retries = 0
        if call.observed:
            self.context = otel_context.set_value(_EXCHANGE_KEY, self, self.context)
        if profile.header_writer is not None:
            keywords["call"] = profile.header_writer

    def received(self, response: Any) -> None:
        headers = response.headers
        self.request_id = headers.get("request-id") or headers.get("x-amzn-requestid")
        if response.status_code >= 300:
            return
        if self.response is not None:
            self.earlier_hops += (self.response,)
        self.response = response
        request, sent = self.call.request, response.request
        self.call.record.sent = SentRequest(
            sent.content,
            request.params,
            request.model or "",
            self.profile.cache_scope,
            sent.headers.get("anthropic-beta"),
            self.call.start_ns,
            time_ns(),
            credential=self.profile.credential,
        )

    def let_go(self) -> None:
        """Hold nothing that the program may drop, nor anything that holds us."""
        self.response = self.context = None  # type: ignore[assignment]
        self.earlier_hops = ()

    def finish(
        self,
        message: Mapping[str, Any],
        failure: Failure | None = None,
        first_chunk_ns: int | None = None,
    ) -> None:
        call = self.call
        try:
            if self.earlier_hops:
                message = with_earlier_hops(message, self.earlier_hops)
            response = read_message(message)
            if response.stop_reason == "tool_use" and not call.request.stream:
                for block in response.content:
                    awaited_tools.expect(call, block)
        except Exception:
            record_fault()
            response = read_message({})
        response.request_id, response.retries = self.request_id, self.retries
        response.first_chunk_ns = first_chunk_ns
        self.let_go()
        call.finish(response, failure)

    @guarded
    def fail(self, error: BaseException) -> None:
        if not self.call.observed:
            return
        self.request_id = text_of(getattr(error, "request_id", None)) or self.request_id
        # `parse` can refuse an answer that has been paid for.
        self.finish(read_body(self.response), Failure.of(error))


def _current(options: Any) -> Exchange | None:
    exchange: Exchange | None = otel_context.get_current().get(_EXCHANGE_KEY)  # type: ignore[assignment]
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
        exchange.retries += 1
        attributes = {names.RETRY_ATTEMPT: exchange.retries}
        if (refusal := keywords.get("response")) is not None:
            attributes[names.STATUS_CODE] = refusal.status_code
        exchange.call.add_event(names.RETRY_EVENT, attributes)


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
    return [{**entry, "model": entry.get("model") or message.get("model")} for entry in entries]
