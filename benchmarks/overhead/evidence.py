"""Checks what a subject emitted, so that no figure is low because the work was not done."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from benchmarks.overhead.conversations import SECRET, Exchange

Attributes = Mapping[str, object]
"""Those of one span."""

NO_SPANS = "no span for a model call"


def _strings(value: object) -> Iterator[str]:
    """Every string in an attribute, be it structured or JSON text."""
    if isinstance(value, str):
        yield value
        with suppress(ValueError):
            yield from _strings(json.loads(value))
    elif isinstance(value, Mapping | Sequence):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _spans_of(spans: list[Attributes], *operations: str) -> list[Attributes]:
    kinds = ("gen_ai.operation.name", "openinference.span.kind")
    return [each for each in spans if any(each.get(kind) in operations for kind in kinds)]


def model_calls(spans: list[Attributes]) -> list[Attributes]:
    return _spans_of(spans, "chat", "text_completion", "LLM")


def span_gaps(
    spans: list[Attributes], exchange: Exchange, *, content: bool, streamed: bool, ours: bool
) -> list[str]:
    """Where the spans of one exchange fall short of the whole job."""
    chats = model_calls(spans)
    if len(chats) < len(exchange.replies):
        return [NO_SPANS]
    last = chats[-1]
    tokens_out = last.get("gen_ai.usage.output_tokens", last.get("llm.token_count.completion"))
    text = "\n".join(_strings(spans))
    has_output = exchange.output in text
    has_inputs = [each in text for each in exchange.inputs]
    usage = exchange.replies[-1]["usage"]
    missed = usage["cache_creation_input_tokens"] and not usage["cache_read_input_tokens"]
    found = {
        "more than one span for a model call": len(chats) > len(exchange.replies),
        "no tool spans": len(_spans_of(spans, "execute_tool", "TOOL")) < len(exchange.replies) - 1,
        "no token counts": tokens_out is None,
        "no time to first chunk": streamed and "gen_ai.response.time_to_first_chunk" not in last,
        "content though it is off": not content and (has_output or any(has_inputs)),
        "content missing or cut": content and not (has_output and all(has_inputs)),
        "a secret left unmasked": SECRET in text,
        "no cost": ours and "claude_agent.cost.usd" not in last,
        "no cache outcome": ours and "claude_agent.cache.outcome" not in last,
        "a miss with no cause": ours and missed and "claude_agent.cache.cause" not in last,
    }
    return [gap for gap, is_found in found.items() if is_found]
