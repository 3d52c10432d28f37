"""The Messages API's answer, whether it arrives as JSON or as one of the SDK's models."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.records import ModelResponse
from otel_claude_agent.core.usage import Iteration, Usage
from otel_claude_agent.wire.reported import reported_cost

INPUT_COUNTERS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
"""The fields of the API's `usage` that add up to a call's input."""
_COUNTERS = ("fresh_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")
_ATTEMPT_KINDS = ("message", "fallback_message")
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
"""A refusal before any output is free, except in these categories."""


def read_message(message: Mapping[str, Any]) -> ModelResponse:
    """Read the fields of the API's message. One that is absent or damaged counts as not reported.

    A message that was put together from a stream may add `usage_at_start`, the usage in `message_start`.
    """
    get = message.get
    response = ModelResponse(
        label if type(label := get("id")) is str else None,
        label if type(label := get("model")) is str else None,
        label if type(label := get("stop_reason")) is str else None,
        content=blocks if type(blocks := get("content")) is list else (),
        diagnostics=get("diagnostics"),
        message=message,
    )
    if reported := fields_of(get("usage")):
        response.usage = usage = read_usage(reported)
        response.reported_cost_usd = reported_cost(reported)
        if usage.iterations:
            _waive_declined_attempts(usage, message)
        else:
            _count_passes(usage, response.content, get("usage_at_start"))
            usage.is_billed = response.stop_reason != "refusal" or _is_billed_refusal(
                get("stop_details"), usage.output_tokens, response.content
            )
    return response


def read_usage(reported: Any) -> Usage:
    """Read the API's `usage` object. A field that is absent or damaged counts as not reported."""
    get = fields_of(reported).get
    usage = Usage(
        count if type(count := get("input_tokens")) is int else 0,
        count if type(count := get("output_tokens")) is int else None,
        count if type(count := get("cache_read_input_tokens")) is int else 0,
        count if type(count := get("cache_creation_input_tokens")) is int else 0,
    )
    if usage.cache_write_tokens:
        usage.cache_write_1h_tokens = _count(get("cache_creation"), "ephemeral_1h_input_tokens")
        usage.lacks_lifetimes = not (
            usage.cache_write_1h_tokens or _count(get("cache_creation"), "ephemeral_5m_input_tokens")
        )
    if (details := get("output_tokens_details")) is not None:
        usage.thinking_tokens = _count(details, "thinking_tokens")
    if (server_tools := get("server_tool_use")) is not None:
        usage.web_searches = _count(server_tools, "web_search_requests")
        usage.web_fetches = _count(server_tools, "web_fetch_requests")
    if type(label := get("service_tier")) is str:
        usage.service_tier = label
    if type(label := get("speed")) is str:
        usage.speed = label
    if type(label := get("inference_geo")) is str:
        usage.inference_geo = label
    if iterations := get("iterations"):
        _sum_iterations(usage, iterations)
    return usage


def _count(holder: Any, name: str) -> int:
    count = fields_of(holder).get(name)
    return count if type(count) is int else 0


def _sum_iterations(usage: Usage, reported: Any) -> None:
    """The top level leaves out compactions, advisors and refused attempts; the list has them all."""
    iterations = tuple(
        Iteration(text_of(entry.get("type")) or "message", text_of(entry.get("model")), read_usage(entry))
        for entry in map(fields_of, list_of(reported))
    )
    if not iterations or (len(iterations) == 1 and iterations[0].kind == "message"):
        return
    usage.iterations = iterations
    usage.output_tokens = sum(iteration.usage.output_tokens or 0 for iteration in iterations)
    if iterations[-1].usage.output_tokens is None:
        usage.output_tokens = None
    for counter in _COUNTERS:
        setattr(usage, counter, sum(getattr(iteration.usage, counter) for iteration in iterations))


def _count_passes(usage: Usage, content: Sequence[Any], at_start: Any) -> None:
    """Each result of a server tool may have made the model read the whole prompt again."""
    results = usage.web_searches + usage.web_fetches
    if len(content) > 1:
        results = max(results, sum(_kind_of(block).endswith("_tool_result") for block in content))
    if results > 0:
        usage.passes = results + 1
        if at_start and 0 < (first := read_usage(at_start)).input_tokens <= usage.input_tokens:
            usage.at_start = first


def _waive_declined_attempts(usage: Usage, message: Mapping[str, Any]) -> None:
    """Each model's iterations are one attempt, and a `fallback` block ends all but the last.

    The iteration of an attempt that was a request of its own may carry that request's `stop_details`.
    """
    entries = map(fields_of, list_of(fields_of(message.get("usage")).get("iterations")))
    turns = [pair for pair in zip(usage.iterations, entries, strict=True) if pair[0].kind in _ATTEMPT_KINDS]
    attempts = [list(group) for _, group in itertools.groupby(turns, lambda pair: pair[0].model)]
    triggers: list[Any] = []
    last_output: list[Any] = []
    for block in list_of(message.get("content")):
        if _kind_of(block) == "fallback":
            triggers.append(fields_of(block).get("trigger"))
            last_output.clear()
        elif _kind_of(block) != "compaction":
            last_output.append(block)
    for position, attempt in enumerate(attempts):
        output_tokens = sum(iteration.usage.output_tokens or 0 for iteration, _ in attempt)
        if attempt is not attempts[-1]:
            trigger = triggers[position] if position < len(triggers) else attempt[-1][1].get("stop_details")
            is_billed = _is_billed_refusal(trigger, output_tokens, ())
        else:
            is_billed = message.get("stop_reason") != "refusal" or _is_billed_refusal(
                message.get("stop_details"), output_tokens, last_output
            )
        for iteration, _ in attempt:
            iteration.usage.is_billed = is_billed


def _is_billed_refusal(details: Any, output_tokens: int | None, content: Sequence[Any]) -> bool:
    # Bedrock counts one token for an empty refusal.
    has_output = (output_tokens or 0) > (0 if content else 1)
    return has_output or fields_of(details).get("category") in _BILLED_REFUSALS


def _kind_of(block: Any) -> str:
    return text_of(fields_of(block).get("type")) or ""


def since_the_model_spoke(messages: Any) -> list[Mapping[str, Any]]:
    """The messages that are new in a request. A last one in the model's role is a prefill, not a reply."""
    new = []
    for position, message in enumerate(map(fields_of, reversed(list_of(messages)))):
        if message.get("role") != "assistant":
            new.append(message)
        elif position:
            break
    return new[::-1]
