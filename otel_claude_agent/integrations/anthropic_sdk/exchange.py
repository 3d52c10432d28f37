"""One call of the Messages API, from its first attempt to the end of its span."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from time import time_ns
from typing import TYPE_CHECKING, Any

from opentelemetry import context as otel_context

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import Arguments, Keywords
from otel_claude_agent.core.records import Failure, ModelRequest, SentRequest
from otel_claude_agent.integrations.anthropic_sdk.bodies import read_body, with_earlier_hops
from otel_claude_agent.integrations.anthropic_sdk.clients import ClientProfile
from otel_claude_agent.integrations.anthropic_sdk.headers import header
from otel_claude_agent.spans import names
from otel_claude_agent.tracing import awaited_tools
from otel_claude_agent.tracing.operations import ModelCall
from otel_claude_agent.tracing.origin import Origin
from otel_claude_agent.wire.messages import read_message

if TYPE_CHECKING:
    from otel_claude_agent.cache.history import RequestHistory
    from otel_claude_agent.core.records import Verdict
    from otel_claude_agent.core.usage import Usage
    from otel_claude_agent.pricing.prices import Tariff

MESSAGES_URLS = frozenset(("/v1/messages", "/v1/messages?beta=true"))

_EXCHANGE_KEY = otel_context.create_key("otel-claude-exchange")


@functools.cache
def request_history() -> RequestHistory:
    from otel_claude_agent.cache.history import RequestHistory

    return RequestHistory()


class Exchange:
    __slots__ = ("_sent", "call", "context", "earlier_hops", "profile", "request_id", "response", "retries")

    def __init__(self, profile: ClientProfile, options: Any, keywords: Keywords, origin: Origin) -> None:
        params = fields_of(options.json_data)
        if options.extra_json:
            params = {**params, **options.extra_json}
        if awaited_tools.awaited:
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
        self._sent: SentRequest | None = None
        if call.observed:
            dict.__setitem__(self.context, _EXCHANGE_KEY, self)
        if profile.header_writer is not None:
            keywords["call"] = profile.header_writer

    def received(self, response: Any) -> None:
        headers = response.headers
        self.request_id = header(headers, b"request-id") or header(headers, b"x-amzn-requestid")
        if response.status_code >= 300:
            return
        if self.response is not None:
            self.earlier_hops += (self.response,)
        self.response = response
        request, sent = self.call.request, response.request
        self._sent = SentRequest(
            sent.content,
            request.params,
            request.model or "",
            self.profile.cache_scope,
            header(sent.headers, b"anthropic-beta"),
            self.call.start_ns,
            time_ns(),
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
            if self._sent:
                self._sent.response_id = response.id
            if response.stop_reason == "tool_use" and not call.request.stream:
                for block in response.content:
                    awaited_tools.expect(call, block, self.profile.tracer)
        except Exception:
            record_fault()
            response = read_message({})
        response.request_id, response.retries = self.request_id, self.retries
        response.first_chunk_ns = first_chunk_ns
        self.let_go()
        call.finish(response, failure, None, self._judge)

    @guarded
    def fail(self, error: BaseException) -> None:
        if not self.call.observed:
            return
        self.request_id = text_of(getattr(error, "request_id", None)) or self.request_id
        # `parse` can refuse an answer that has been paid for.
        self.finish(read_body(self.response), Failure.of(error))

    def _judge(self, usage: Usage, tariff: Tariff | None) -> Verdict | None:
        sent, self._sent = self._sent, None
        return request_history().judge(sent, usage, tariff) if sent else None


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
