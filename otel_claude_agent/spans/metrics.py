"""The conventions' metrics, and our counters of dollars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import Meter

from otel_claude_agent.core.steps import LocalDetails, Step
from otel_claude_agent.spans import names

_SECONDS = [0.01 * 2**power for power in range(14)]
_AGENT_SECONDS = [*(0.1 * 2**power for power in range(13)), 900, 1800, 3600, 7200, 14400, 43200, 86400]
_TOKENS = [4.0**power for power in range(14)]
_CALLS = [2.0**power for power in range(8)]

_CHAT_LABELS = (
    names.OPERATION,
    names.PROVIDER,
    names.REQUEST_MODEL,
    names.RESPONSE_MODEL,
    names.SERVER_ADDRESS,
    names.SERVER_PORT,
)
_TOOL_LABELS = (names.TOOL_NAME, names.TOOL_TYPE, names.AGENT_NAME, names.ERROR_TYPE)
_AGENT_LABELS = (names.OPERATION, names.AGENT_NAME)
_TOKEN_COUNTERS = {
    names.INPUT_TOKENS: "input_tokens",
    names.OUTPUT_TOKENS: "output_tokens",
    names.CACHE_READ_TOKENS: "cache_read.input_tokens",
    names.CACHE_WRITE_TOKENS: "cache_write.input_tokens",
}


class Meters:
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
            self._record_model_call(attributes, local, seconds, context)
        elif attributes[names.OPERATION] == names.INVOKE_AGENT:
            labels = _pick(attributes, _AGENT_LABELS) | own
            self._agent_model_calls(local.agent_calls[0], labels)
            self._agent_tool_calls(local.agent_calls[1], labels)
            self._agent_duration(seconds, labels | _pick(attributes, (names.REQUEST_MODEL, names.ERROR_TYPE)))
        else:
            self._tool_duration(seconds, _pick(attributes, _TOOL_LABELS) | own)

    def _record_model_call(
        self, attributes: dict[str, Any], local: LocalDetails, seconds: float, context: Context | None
    ) -> None:
        labels = _pick(attributes, _CHAT_LABELS) | (local.metric_labels or {})
        error_type = attributes.get(names.ERROR_TYPE)
        outcome = {**labels, names.ERROR_TYPE: error_type} if error_type else labels
        source = attributes.get(names.USAGE_SOURCE)
        # Usage that is learned after the fact has no true duration, and a reconciled sum is not one call.
        if source is None:
            self._duration(seconds, outcome, context)
        if source != "reconciled":
            self._input_size(attributes.get(names.INPUT_TOKENS, 0), outcome)
            self._output_size(attributes.get(names.OUTPUT_TOKENS, 0), outcome)
        if (first_chunk := attributes.get(names.TIME_TO_FIRST_CHUNK)) is not None:
            self._first_chunk(first_chunk, labels)
            if local.chunks > 1:
                self._per_chunk(max(seconds - first_chunk, 0) / (local.chunks - 1), labels)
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
