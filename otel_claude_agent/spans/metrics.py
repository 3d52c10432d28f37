"""The conventions' metrics, and ours: dollars, retries and the share of a rate limit in use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import Meter

from otel_claude_agent.core.steps import LocalDetails, Step
from otel_claude_agent.core.usage import UsageSource
from otel_claude_agent.spans import names

_SECONDS = [0.01 * 2**power for power in range(14)]
_AGENT_SECONDS = [*(0.1 * 2**power for power in range(13)), 900, 1800, 3600, 7200, 14400, 43200, 86400]
_TOKENS = [4.0**power for power in range(14)]
_CALLS = [2.0**power for power in range(8)]
_SHARES = [0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0]

_CHAT_LABELS = (
    names.OPERATION,
    names.PROVIDER,
    names.REQUEST_MODEL,
    names.RESPONSE_MODEL,
    names.SERVER_ADDRESS,
    names.SERVER_PORT,
)
_TOOL_LABELS = (names.TOOL_NAME, names.TOOL_TYPE, names.AGENT_NAME, names.ERROR_TYPE)
_ERROR_LABELS = (names.ERROR_TYPE, names.ERROR_CODE)
_AGENT_LABELS = (names.OPERATION, names.AGENT_NAME)
_TOKEN_COUNTERS = {
    names.INPUT_TOKENS: "input_tokens",
    names.OUTPUT_TOKENS: "output_tokens",
    names.CACHE_READ_TOKENS: "cache_read.input_tokens",
    names.CACHE_WRITE_TOKENS: "cache_write.input_tokens",
}


class Meters:
    """The instruments of one meter, on which each step that has ended is recorded."""

    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, buckets: list[float]) -> Callable[..., None]:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets).record

        def counter(name: str, unit: str, description: str = "") -> Callable[..., None]:
            return meter.create_counter(name, unit, description).add

        inference = "gen_ai.client.inference"
        self._duration = histogram(f"{inference}.duration", "s", _SECONDS)
        self._first_chunk = histogram(f"{inference}.time_to_first_chunk", "s", _SECONDS)
        self._per_chunk = histogram(f"{inference}.time_per_output_chunk", "s", _SECONDS)
        self._input_size = histogram(f"{inference}.operation.input_tokens", "{token}", _TOKENS)
        self._output_size = histogram(f"{inference}.operation.output_tokens", "{token}", _TOKENS)
        self._tokens = {
            attribute: counter(f"{inference}.usage.{suffix}", "{token}")
            for attribute, suffix in _TOKEN_COUNTERS.items()
        }
        self._reasoning = counter(f"{inference}.usage.reasoning.output_tokens", "{token}")
        self._cost = counter("claude_agent.cost", "{USD}", "Cost of model calls at list prices")
        self._lost = counter("claude_agent.cache.lost", "{USD}", "Paid above the price of a cache hit")
        self._retries = counter("claude_agent.retries", "{retry}", "Attempts that failed and were made again")
        self._retry_wait = counter("claude_agent.retry.wait", "s", "Time spent waiting to try again")
        self._limit_used = histogram("claude_agent.rate_limit.used", "1", _SHARES)
        self._tool_duration = histogram("gen_ai.execute_tool.duration", "s", _SECONDS)
        self._agent_duration = histogram("gen_ai.invoke_agent.duration", "s", _AGENT_SECONDS)
        self._agent_model_calls = histogram("gen_ai.invoke_agent.inference_calls", "{inference_call}", _CALLS)
        self._agent_tool_calls = histogram("gen_ai.invoke_agent.tool_calls", "{tool_call}", _CALLS)

    def record(self, step: Step, context: Context | None = None) -> None:
        """`context` holds the span, for exemplars."""
        attributes, local = step.attributes, step.local or LocalDetails()
        seconds = ((step.end_ns or step.start_ns) - step.start_ns) / 1e9
        own = local.metric_labels or {}
        if attributes[names.OPERATION] == names.CHAT:
            self._record_model_call(step, local, seconds, context)
        elif attributes[names.OPERATION] == names.INVOKE_AGENT:
            labels = _pick(attributes, _AGENT_LABELS) | own
            # A subagent's call may be retried before it has a span of its own.
            self._record_retries(step, labels)
            self._agent_model_calls(local.agent_calls[0], labels)
            self._agent_tool_calls(local.agent_calls[1], labels)
            self._agent_duration(seconds, labels | _pick(attributes, (names.REQUEST_MODEL, names.ERROR_TYPE)))
        else:
            self._tool_duration(seconds, _pick(attributes, _TOOL_LABELS) | own)

    def _record_model_call(
        self, step: Step, local: LocalDetails, seconds: float, context: Context | None
    ) -> None:
        attributes = step.attributes
        labels = _pick(attributes, _CHAT_LABELS) | (local.metric_labels or {})
        outcome = labels | _pick(attributes, _ERROR_LABELS) if names.ERROR_TYPE in attributes else labels
        source = attributes.get(names.USAGE_SOURCE)
        # Usage that is learned after the fact has no true duration, and a reconciled sum is not one call.
        if source is None:
            self._duration(seconds, outcome, context)
        if source != UsageSource.RECONCILED:
            self._input_size(attributes.get(names.INPUT_TOKENS, 0), outcome)
            self._output_size(attributes.get(names.OUTPUT_TOKENS, 0), outcome)
        if (first_chunk := attributes.get(names.TIME_TO_FIRST_CHUNK)) is not None:
            self._first_chunk(first_chunk, labels)
            if local.chunks > 1:
                self._per_chunk(max(seconds - first_chunk, 0) / (local.chunks - 1), labels)
        self._record_usage(attributes, labels)
        self._record_rate_limit(attributes, labels)
        self._record_retries(step, labels)

    def _record_retries(self, step: Step, labels: dict[str, Any]) -> None:
        for event in step.events:
            if event.name != names.RETRY_EVENT:
                continue
            cause = labels | _pick(event.attributes, _ERROR_LABELS)
            self._retries(1, cause)
            if delay_ms := event.attributes.get(names.RETRY_DELAY_MS):
                self._retry_wait(delay_ms / 1000, cause)
            self._record_rate_limit(event.attributes, labels)

    def _record_rate_limit(self, attributes: dict[str, Any], labels: dict[str, Any]) -> None:
        """One point for each response that told of a limit. A gauge would miss a peak between two exports."""
        if limit := attributes.get(names.RATE_LIMIT_LIMIT):
            share = 1 - attributes[names.RATE_LIMIT_REMAINING] / limit
            self._limit_used(share, {**labels, names.RATE_LIMIT_NAME: attributes[names.RATE_LIMIT_NAME]})

    def _record_usage(self, attributes: dict[str, Any], labels: dict[str, Any]) -> None:
        of_any_modality = {**labels, names.TOKEN_MODALITY: "unknown"}
        for attribute, add in self._tokens.items():
            if count := attributes.get(attribute):
                add(count, of_any_modality)
        if count := attributes.get(names.REASONING_TOKENS):
            self._reasoning(count, labels)
        if cost := attributes.get(names.COST):
            self._cost(cost, labels)
        if lost := attributes.get(names.CACHE_LOST):
            self._lost(lost, {**labels, names.CACHE_CAUSE: attributes[names.CACHE_CAUSE]})


def _pick(attributes: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: attributes[key] for key in keys if key in attributes}
