"""The result of each tool call: how large it was, and what it cost in all the prompts that carried it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from otel_claude_agent.analysis.parts import CostAllocator, Part
from otel_claude_agent.analysis.sized_parts import added_parts, is_only_sized
from otel_claude_agent.cache.prompt import Block
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names

_RESULT = "tool_result"


class ToolResult(NamedTuple):
    """What one tool call added to the prompts after it."""

    part: Part
    is_matched_by_order: bool
    """The turn called this tool more than once. No span says which result is whose, so the order decides."""


def tool_results(nodes: Iterable[Node]) -> dict[Node, ToolResult]:
    """For the tool calls among these nodes whose result is in the prompt of a model call among them.

    The model calls must have their prompts: see `Bill.restore_prompts`.
    """
    in_time = sorted(nodes, key=attrgetter("start_ns"))
    calls = [node.call for node in in_time if node.call and node.call.is_billed]
    new_parts = dict(added_parts(filter(is_only_sized, calls)))
    new_parts.update(_new_results([call for call in calls if call.sent]))
    waiting: dict[tuple[str | None, Node | None], list[Node]] = defaultdict(list)
    found: dict[Node, ToolResult] = {}
    for node in in_time:
        if node.operation == names.EXECUTE_TOOL:
            waiting[node.conversation, node.agent].append(node)
        elif node.call in new_parts:
            tools = waiting.pop((node.conversation, node.agent), [])
            found.update(_paired(tools, new_parts[node.call]))
    return found


def _new_results(calls: list[CallRow]) -> Iterator[tuple[CallRow, list[Part]]]:
    """Each call with the tool results that follow the latest reply in its prompt."""
    allocator = CostAllocator()
    for call in calls:
        allocator.add(call)
    costs, sends = allocator.unsettled_costs()
    # By fingerprint, since a block that was let go and rebuilt is another object.
    usd: dict[int, float] = defaultdict(float)
    times: Counter[int] = Counter()
    for block, cost in costs.items():
        usd[block.fingerprint] += cost
        times[block.fingerprint] += sends[block]
    results = {call: _after_the_reply(call) for call in calls}
    # Runs of one script may have the very same results, which then share their cost.
    copies = Counter(block.fingerprint for blocks in results.values() for block in blocks)

    def part_of(block: Block) -> Part:
        key = block.fingerprint
        return Part(_RESULT, block.name, block.tokens, times[key] // copies[key], usd[key] / copies[key])

    return ((call, list(map(part_of, blocks))) for call, blocks in results.items())


def _after_the_reply(call: CallRow) -> list[Block]:
    assert call.sent is not None
    messages = call.sent.prompt.messages
    latest = messages.after(messages.reply.count) if messages.reply else []
    return [prefix.block for prefix in latest if prefix.block.kind == _RESULT]


def _paired(tools: list[Node], parts: list[Part]) -> Iterator[tuple[Node, ToolResult]]:
    """A tool's calls get their results only if there are as many of each."""
    for name in {tool.name for tool in tools}:
        calls = [tool for tool in tools if tool.name == name]
        results = [part for part in parts if (part.kind, part.name) == (_RESULT, name)]
        if len(calls) == len(results):
            for call, result in zip(calls, results, strict=True):
                yield call, ToolResult(result, len(calls) > 1)
