"""The Messages API's answer, whether it arrives as JSON or as one of the SDK's models."""

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.records import ModelResponse
from otel_claude_agent.core.usage import Iteration, Usage

_COUNTERS = ("fresh_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")


def read_message(message: Mapping[str, Any]) -> ModelResponse:
    """Read the fields of the API's message. One that is absent or damaged counts as not reported."""
    get = message.get
    return ModelResponse(
        label if type(label := get("id")) is str else None,
        label if type(label := get("model")) is str else None,
        label if type(label := get("stop_reason")) is str else None,
        read_usage(usage) if (usage := get("usage")) else None,
        blocks if type(blocks := get("content")) is list else (),
        diagnostics=get("diagnostics"),
    )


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
    for counter in _COUNTERS:
        setattr(usage, counter, sum(getattr(iteration.usage, counter) for iteration in iterations))


def since_the_model_spoke(messages: Any) -> list[Mapping[str, Any]]:
    """The messages that are new in a request. A last one in the model's role is a prefill, not a reply."""
    new = []
    for position, message in enumerate(map(fields_of, reversed(list_of(messages)))):
        if message.get("role") != "assistant":
            new.append(message)
        elif position:
            break
    return new[::-1]
