"""The steps of one or more saved files, as trees in which each call counts once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from sys import intern
from typing import NamedTuple

from otel_claude_agent.core.steps import Step
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.runs.attributes import (
    Attributes,
    count_of,
    label_of,
    mask_secrets,
    model_of,
    tool_of,
    translate,
)
from otel_claude_agent.runs.repricing import Savings, price, savings_of
from otel_claude_agent.runs.summary import Spend, Summary
from otel_claude_agent.spans import names

_OPERATIONS = {name: name for name in (names.CHAT, names.EXECUTE_TOOL, names.INVOKE_AGENT)}


class CacheFault(NamedTuple):
    cause: str
    location: str | None
    offset: int | None


@dataclass(slots=True, eq=False)
class Node:
    operation: str | None
    """None for a span that is not a model call, a tool call or an agent."""
    name: str
    """The model, the tool, the agent or the span."""
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int
    error: str | None
    conversation: str | None
    is_remote: bool
    """Whether it is a client's or a server's span."""
    spend: Spend | None = None
    """A model call's own. For an agent, that of all the calls below it."""
    response_hash: int | None = None
    call_id: str | None = None
    cache_outcome: str | None = None
    cache_fault: CacheFault | None = None
    savings: Savings | None = None
    step: Step | None = None

    # Known once the trace is arranged.
    level: int = 0
    agent: Node | None = None
    """The nearest agent above."""
    depth: int = 0
    """How many subagents deep it is."""

    @classmethod
    def of(cls, step: Step) -> Node:
        attributes = step.attributes
        operation = _OPERATIONS.get(label_of(attributes, names.OPERATION) or "")
        node = cls(
            operation,
            intern(step.name),
            step.span_id,
            step.parent_id,
            step.start_ns,
            step.end_ns or step.start_ns,
            (_shared(attributes, names.ERROR_TYPE) or "error") if step.failed else None,
            _shared(attributes, names.CONVERSATION_ID),
            step.kind in ("CLIENT", "SERVER"),
        )
        if operation == names.CHAT:
            node.name, node.spend = intern(model_of(attributes)), Spend.of(step)
            node.cache_outcome = _shared(attributes, names.CACHE_OUTCOME)
            if response_id := label_of(attributes, names.RESPONSE_ID):
                node.response_hash = hash(response_id)
            if cause := _shared(attributes, names.CACHE_CAUSE):
                place = _shared(attributes, names.CACHE_LOCATION), count_of(attributes, names.CACHE_OFFSET)
                node.cache_fault = CacheFault(cause, *place)
        elif operation == names.EXECUTE_TOOL:
            node.name, node.call_id = intern(tool_of(attributes)), label_of(attributes, names.TOOL_CALL_ID)
        elif operation == names.INVOKE_AGENT:
            node.name, node.spend = _shared(attributes, names.AGENT_NAME) or "", Spend()
        return node

    def mark_as_repeat(self) -> None:
        """Another span has the same call, and is the one that counts."""
        self.name = f"{self.title} (same call)"
        self.operation = self.spend = self.cache_fault = None

    @property
    def title(self) -> str:
        return f"{self.operation} {self.name}".strip() if self.operation else self.name

    @property
    def duration_ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6


def _shared(attributes: Attributes, name: str) -> str | None:
    label = label_of(attributes, name)
    return label and intern(label)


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


class Run:
    """Steps may come in any order, and one that comes twice counts once.

    `keep_steps` keeps each whole, `prices` come before the saved costs, and
    `with_savings` works out what the cache saved, for which the price list has to be loaded.
    """

    def __init__(
        self,
        steps: Iterable[Step],
        *,
        keep_steps: bool = False,
        prices: Prices | None = None,
        with_savings: bool = False,
    ) -> None:
        self.not_repriced: set[tuple[str, str]] = set()
        reprice, prices = prices is not None, prices or Prices()
        by_trace: dict[str, list[Node]] = defaultdict(list)
        for step in steps:
            if step.scope != names.SCOPE:
                translate(step)
                if keep_steps:
                    mask_secrets(step)
            is_chat = step.attributes.get(names.OPERATION) == names.CHAT
            if is_chat and not price(step.attributes, prices, anew=reprice):
                self.not_repriced.add((step.trace_id, step.span_id))
            node = Node.of(step)
            by_trace[step.trace_id].append(node)
            node.step = step if keep_steps else None
            if with_savings and is_chat:
                node.savings = savings_of(step.attributes, prices)
        self.traces: list[Trace] = []
        while by_trace:
            self.traces.append(arrange(*by_trace.popitem()))
        self.traces.sort(key=attrgetter("start_ns", "trace_id"))
        self._mark_served_calls()
        self.summary = Summary(exact_time=True)
        for node in self.nodes():
            own_spend = node.spend if node.operation == names.CHAT else None
            self.summary.count(node.operation, node.start_ns, node.end_ns, bool(node.error), own_spend)

    def _mark_served_calls(self) -> None:
        """The Claude CLI sends an MCP server no trace context, only the id of the agent's tool call."""
        tools = [node for node in self.nodes() if node.operation == names.EXECUTE_TOOL and node.call_id]
        asked = {node.call_id for node in tools if not node.is_remote}
        for node in tools:
            if node.is_remote and node.call_id in asked:
                node.mark_as_repeat()

    def nodes(self) -> Iterator[Node]:
        return (node for trace in self.traces for node in trace.nodes)
