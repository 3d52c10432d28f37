"""The records of a model call as attributes. Each function adds to the dict that it is given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.records import Failure, ModelRequest, ModelResponse, previous_turn_of
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.spans import names

if TYPE_CHECKING:
    from otel_claude_agent.core.records import Verdict

INTERRUPTED = "interrupted"
"""In place of a stop reason, for a stream that the program left before its end."""

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_call",
}
_NUMBERS = {
    "temperature": (names.TEMPERATURE, float),
    "top_p": (names.TOP_P, float),
    "top_k": (names.TOP_K, int),
}
_RARE_PARAMETERS = frozenset((*_NUMBERS, "stop_sequences", "output_config", "output_format"))


def describe_request(request: ModelRequest, attributes: dict[str, Any]) -> None:
    params = request.params
    if type(max_tokens := params.get("max_tokens")) is int:
        attributes[names.MAX_TOKENS] = max_tokens
    if type(messages := params.get("messages")) is list:
        attributes[names.MESSAGE_COUNT] = len(messages)
    if type(tools := params.get("tools")) is list:
        attributes[names.TOOL_COUNT] = len(tools)
    if request.stream:
        attributes[names.REQUEST_STREAM] = True
    if request.source:
        attributes[names.USAGE_SOURCE] = request.source
    if "thread" in params and (previous := previous_turn_of(params)):
        attributes[names.PREVIOUS_RESPONSE_ID] = previous
    if not _RARE_PARAMETERS.isdisjoint(params):
        _describe_rare_parameters(params, attributes)


def _describe_rare_parameters(params: Mapping[str, Any], attributes: dict[str, Any]) -> None:
    for parameter, (name, kind) in _NUMBERS.items():
        if isinstance(number := params.get(parameter), (int, float)):
            attributes[name] = kind(number)
    if stop_sequences := list_of(params.get("stop_sequences")):
        attributes[names.STOP_SEQUENCES] = tuple(map(str, stop_sequences))
    output_config = fields_of(params.get("output_config"))
    if effort := text_of(output_config.get("effort")):
        attributes[names.REASONING_LEVEL] = effort
    if fields_of(output_config.get("format") or params.get("output_format")).get("type") == "json_schema":
        attributes[names.OUTPUT_TYPE] = "json"


def describe_response(
    response: ModelResponse, failure: Failure | None, start_ns: int, attributes: dict[str, Any]
) -> str | None:
    """Returns the finish reason."""
    if response.id:
        attributes[names.RESPONSE_ID] = response.id
    if response.model:
        attributes[names.RESPONSE_MODEL] = response.model
    if response.request_id:
        attributes[names.REQUEST_ID] = response.request_id
    if response.retries:
        attributes[names.RESEND_COUNT] = response.retries
    if response.first_chunk_ns:
        attributes[names.TIME_TO_FIRST_CHUNK] = max(response.first_chunk_ns - start_ns, 0) / 1e9
    if response.diagnostics is not None:
        reason = fields_of(fields_of(response.diagnostics).get("cache_miss_reason"))
        if kind := text_of(reason.get("type")):
            attributes[names.API_MISS_REASON] = kind
        if type(missed := reason.get("cache_missed_input_tokens")) is int:
            attributes[names.API_MISSED_TOKENS] = missed
    stop_reason = response.stop_reason
    finish_reason = (
        _FINISH_REASONS.get(stop_reason, stop_reason) if stop_reason else "error" if failure else None
    )
    if finish_reason:
        attributes[names.FINISH_REASONS] = (finish_reason,)
    if stop_reason and stop_reason != INTERRUPTED:
        attributes[names.STOP_REASON] = stop_reason
    return finish_reason


def describe_usage(usage: Usage, attributes: dict[str, Any]) -> None:
    attributes[names.INPUT_TOKENS] = usage.input_tokens
    if usage.output_tokens is None:
        attributes[names.USAGE_PARTIAL] = True
    else:
        attributes[names.OUTPUT_TOKENS] = usage.output_tokens
    if usage.cache_read_tokens:
        attributes[names.CACHE_READ_TOKENS] = usage.cache_read_tokens
    if usage.cache_write_tokens:
        attributes[names.CACHE_WRITE_TOKENS] = usage.cache_write_tokens
        if usage.cache_write_1h_tokens:
            attributes[names.CACHE_WRITE_1H_TOKENS] = usage.cache_write_1h_tokens
        if short_lived := usage.cache_write_tokens - usage.cache_write_1h_tokens:
            attributes[names.CACHE_WRITE_5M_TOKENS] = short_lived
    if usage.thinking_tokens:
        attributes[names.REASONING_TOKENS] = usage.thinking_tokens
    if usage.web_searches:
        attributes[names.WEB_SEARCHES] = usage.web_searches
    if usage.web_fetches:
        attributes[names.WEB_FETCHES] = usage.web_fetches
    if usage.service_tier:
        attributes[names.SERVICE_TIER] = usage.service_tier
    if usage.speed:
        attributes[names.SPEED] = usage.speed
    if usage.inference_geo:
        attributes[names.INFERENCE_GEO] = usage.inference_geo
    if usage.iterations:
        attributes[names.ITERATIONS] = tuple(
            {
                "type": iteration.kind,
                **({"model": iteration.model} if iteration.model else {}),
                "input_tokens": iteration.usage.input_tokens,
                "output_tokens": iteration.usage.output_tokens or 0,
            }
            for iteration in usage.iterations
        )
        if any(iteration.kind == "compaction" for iteration in usage.iterations):
            attributes[names.COMPACTED] = True


def describe_cache_fault(verdict: Verdict, attributes: dict[str, Any]) -> None:
    details = {
        names.CACHE_CAUSE: verdict.cause,
        names.CACHE_LOCATION: verdict.location,
        names.CACHE_OFFSET: verdict.offset,
        names.CACHE_LOST: verdict.lost_usd,
    }
    attributes.update({name: value for name, value in details.items() if value is not None})
