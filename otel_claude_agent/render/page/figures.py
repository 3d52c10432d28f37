"""What the top of a step's panel says."""

from __future__ import annotations

from collections.abc import Iterator

from otel_claude_agent.core.wording import dollars, duration, local_time, total_cost, visible
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import amount_of, labels_of, stop_reason_of


def figures_of(node: Node) -> Iterator[tuple[str, str | None]]:
    attributes = node.step.attributes if node.step else {}
    if (spend := node.spend) and (spend.tokens_in or spend.tokens_out):
        yield "Cost", total_cost(spend.as_json())
        yield "Lost to misses", dollars(spend.lost_usd) if spend.lost_usd else None
        yield "Model calls", f"{spend.calls:,}" if node.operation != names.CHAT else None
        yield "Tokens in", f"{spend.tokens_in:,}"
        yield "Cache read", f"{spend.cache_read_tokens:,}"
        yield "Cache write", f"{spend.cache_write_tokens:,}"
        yield "Tokens out", f"{'at least ' if spend.partial_calls else ''}{spend.tokens_out:,}"
        yield "Thinking", f"{spend.thinking_tokens:,}" if spend.thinking_tokens else None
    yield "Time", duration(node.duration_ms) + (", inferred" if node.is_inferred else "")
    if seconds := amount_of(attributes, names.TIME_TO_FIRST_CHUNK):
        yield "First chunk", duration(seconds * 1000)
    yield "Stop reason", visible(stop_reason_of(attributes) or "")
    yield "Called from", visible(node.site or "", 200)
    for name, value in labels_of(attributes).items():
        yield visible(name), visible(str(value))
    yield "Started", local_time(node.start_ns)
    if attributes.get(names.CONTENT_TRUNCATED) is True:
        yield "Content", "cut when it was captured"
