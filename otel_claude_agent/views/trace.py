"""One trace: its steps in the order of a tree, with each call counted once."""

from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter

from otel_claude_agent.genai import names
from otel_claude_agent.views.node import Node
from otel_claude_agent.views.spend import Spend

_NEAR = 6
"""How many spans of transports and frameworks may lie between two views of one call."""


@dataclass(slots=True)
class Trace:
    trace_id: str
    nodes: list[Node]
    """Each before those below it, and siblings by their start."""
    start_ns: int
    end_ns: int

    @property
    def duration_ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6

    def spend(self) -> Spend:
        return Spend.total(node.spend for node in self.nodes if node.spend and node.operation == names.CHAT)

    def extent(self, node: Node) -> tuple[float, float]:
        """Where a step starts and ends, as shares of the trace's time."""
        length = max(self.end_ns - self.start_ns, 1)
        return (node.start_ns - self.start_ns) / length, (node.end_ns - self.start_ns) / length


def arrange(trace_id: str, nodes: list[Node]) -> Trace:
    """Of nodes with one id, the first counts. One whose parent is missing, or is below it, is a root."""
    if len(nodes) == 1:
        return Trace(trace_id, nodes, nodes[0].start_ns, nodes[0].end_ns)
    by_id: dict[str, Node] = {}
    for node in nodes:
        by_id.setdefault(node.span_id, node)
    in_time = sorted(by_id.values(), key=attrgetter("start_ns"))
    children: dict[str | None, list[Node]] = defaultdict(list)
    for node in in_time:
        children[node.parent_id if node.parent_id in by_id else None].append(node)
    ordered: list[Node] = []
    for root in (*children[None], *in_time):
        stack = [(root, 0)]
        path: list[Node] = []
        while stack:
            node, height = stack.pop()
            if by_id.pop(node.span_id, None) is None:
                continue
            del path[height:]
            if path:
                _place(node, path)
            ordered.append(node)
            path.append(node)
            if below := children.get(node.span_id):
                stack += [(child, height + 1) for child in reversed(below)]
        if not by_id:
            break
    for node in reversed(ordered):
        if node.spend and node.agent and node.agent.spend:
            node.agent.spend.add(node.spend)
    return Trace(trace_id, ordered, in_time[0].start_ns, max(node.end_ns for node in ordered))


def _place(node: Node, ancestors: list[Node]) -> None:
    parent = ancestors[-1]
    # The first call of a hand-written loop is the parent of what follows it.
    follows = parent.operation == names.CHAT and (
        node.start_ns >= parent.end_ns or node.end_ns > parent.end_ns
    )
    node.level = parent.level + (not follows)
    node.agent = parent if parent.operation == names.INVOKE_AGENT else parent.agent
    node.depth = parent.depth + (node.operation == names.INVOKE_AGENT and node.agent is not None)
    node.conversation = node.conversation or parent.conversation
    if node.operation and _repeats_a_call(node, ancestors):
        node.mark_as_repeat()


def _repeats_a_call(node: Node, ancestors: list[Node]) -> bool:
    """Whether it is a second tracer's span, or an MCP server's, for a call that has a span above."""
    crosses_a_wire = node.is_remote
    for above in reversed(ancestors[-_NEAR:]):
        crosses_a_wire = crosses_a_wire or above.is_remote
        if above.operation is None:
            continue
        if above.operation == node.operation == names.EXECUTE_TOOL:
            return crosses_a_wire and (above.name == node.name or above.name.endswith(f"__{node.name}"))
        same_response = node.response_hash is not None and above.response_hash == node.response_hash
        return same_response and node.start_ns < above.end_ns
    return False
