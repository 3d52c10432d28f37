"""The `chat` span: one billed model call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from time import time_ns
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.trace import SpanKind, Tracer

from otel_claude_agent.billing.prices import Tariff, tariff_of_call
from otel_claude_agent.billing.usage import Usage
from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.genai import chat_attributes, content, names, signals
from otel_claude_agent.genai.excerpt import excerpt_of_change
from otel_claude_agent.genai.listeners import notify
from otel_claude_agent.genai.operation import Operation
from otel_claude_agent.genai.origin import Origin
from otel_claude_agent.genai.records import Endpoint, Failure, ModelRequest, ModelResponse
from otel_claude_agent.genai.runtime import runtime

if TYPE_CHECKING:
    from otel_claude_agent.billing.cache.verdict import Verdict

CacheJudge = Callable[[Usage, Tariff | None], "Verdict | None"]


class ModelCall(Operation):
    __slots__ = ("_heads_loop", "chunks", "request")

    def __init__(
        self,
        request: ModelRequest,
        origin: Origin,
        start_ns: int | None = None,
        tracer: Tracer | None = None,
        conversation_id: str | None = None,
    ) -> None:
        name, identity = _identity(request.model, request.endpoint)
        Operation.__init__(self, name, SpanKind.CLIENT, identity, origin, start_ns, tracer, conversation_id)
        self.request = request
        self._heads_loop = False
        self.chunks = 0
        """How many deltas a stream brought, from its first output on."""
        if not self.observed:
            return
        try:
            chat_attributes.describe_request(request, self.attributes)
            if runtime.captures_content:
                self.attributes.update(content.request_content(request.params))
        except Exception:
            record_fault()
        if self.watched:
            self.watched.started()
        if self.listeners:
            notify(self.listeners, "on_request", request)

    def finish(
        self,
        response: ModelResponse,
        failure: Failure | None = None,
        end_ns: int | None = None,
        judge_cache: CacheJudge | None = None,
    ) -> None:
        """End the span, and fill in the response's cost and cache verdict. Only the first call counts."""
        if not self._claim_end():
            return
        end_ns = end_ns or time_ns()
        try:
            self._describe(response, failure, judge_cache)
        except Exception:
            record_fault()
        if self.agent:
            self.agent.count_model_call(response, failure, seen=self.request.source is None)
        self._end(failure, end_ns)
        if self.listeners:
            notify(self.listeners, "on_error" if failure else "on_response", failure or response)
        if self._heads_loop:
            self._shed()

    def as_head_of_loop(self) -> Origin:
        """The parent for a loop that has no other. It may be kept for long, so it will hold no content."""
        self._heads_loop = True
        context = trace.set_span_in_context(
            trace.NonRecordingSpan(self.span.get_span_context()), self.context()
        )
        return Origin(context, self._origin.scope)

    def _shed(self) -> None:
        self.request = ModelRequest(self.request.model, {})
        self.span = trace.NonRecordingSpan(self.span.get_span_context())
        self.attributes = signals.without_content(self.attributes)
        if self.watched:
            self.watched.shed()

    def _describe(
        self, response: ModelResponse, failure: Failure | None, judge_cache: CacheJudge | None
    ) -> None:
        attributes = self.attributes
        finish_reason = chat_attributes.describe_response(response, failure, self.start_ns, attributes)
        if runtime.captures_content and response.content:
            attributes.update(content.response_content(response.content, finish_reason))
        usage = response.usage
        if usage is None:
            return
        chat_attributes.describe_usage(usage, attributes)
        provider, host, _ = self.request.endpoint
        tariff = tariff_of_call(provider, host, self.request.model, response.model)
        if tariff is not None and (cost := tariff.cost(usage)) is not None:
            attributes[names.COST] = response.cost_usd = cost
        if judge_cache is not None and (verdict := judge_cache(usage, tariff)) is not None:
            response.cache = verdict
            attributes[names.CACHE_OUTCOME] = verdict.outcome
            if verdict.cause:
                chat_attributes.describe_cache_fault(verdict, attributes)
                if self.watched and runtime.content_on_spans:
                    self.watched.local.changed_text = excerpt_of_change(verdict)


@functools.lru_cache(maxsize=256)
def _identity(model: str | None, endpoint: Endpoint) -> tuple[str, dict[str, Any]]:
    """The name, and the attributes that a sampler may decide on."""
    attributes = {
        names.OPERATION: names.CHAT,
        names.PROVIDER: endpoint.provider,
        names.REQUEST_MODEL: model,
        names.SERVER_ADDRESS: endpoint.address,
        names.SERVER_PORT: endpoint.port,
    }
    name = f"{names.CHAT} {model}" if model else names.CHAT
    return name, {key: value for key, value in attributes.items() if value}
