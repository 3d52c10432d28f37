"""Spans as trees. A node keeps only what the views need of its span, so that large runs fit in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from sys import intern

from msgspec import Struct
from msgspec.structs import replace

from otel_claude_agent.core.steps import Step
from otel_claude_agent.runs.calls import CacheFault, CallRow, Tags
from otel_claude_agent.runs.retries import Retry, retries_of
from otel_claude_agent.runs.summary import Spend
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import Attributes, label_of, tool_of

_OPERATIONS = {name: name for name in (names.CHAT, names.EXECUTE_TOOL, names.INVOKE_AGENT)}


class Node(Struct, eq=False):
    """One span's place in its trace. The figures of a model call are in its row, `call`."""

    operation: str | None
    """None for a span that is not a model call, a tool call or an agent, and for a repeat."""
    name: str
    """The model, the tool, the agent or the span."""
    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int
    error: str | None
    conversation: str | None
    run_id: str | None
    tracer: str
    is_remote: bool
    """Whether it is a client's or a server's span."""
    call: CallRow | None = None
    """Every model call has one, and no other node."""
    call_id: str | None = None
    """The id of a model's response, or of a tool call. It is let go once the repeats have been found."""
    is_inferred: bool = False
    early_retries: tuple[Retry, ...] = ()
    """Those that an agent told of before their call had a span."""
    tags: Tags | None = None
    step: Step | None = None
    """The whole span, for the views that ask for it."""
    source: str = ""
    """The file or folder that it was read from, as the user named it."""

    # Known once the run is arranged.
    number: int = 0
    """Its place among the model calls, tool calls and agents of all the files, counted from 1."""
    is_repeat: bool = False
    parent: Node | None = None
    level: int = 0
    agent: Node | None = None
    """The nearest agent above."""
    depth: int = 0
    """How many subagents deep it is."""
    total: Spend | None = None
    """For an agent, the sum of all the calls below it. See `Trace.add_up_agents`."""

    @classmethod
    def of(cls, step: Step, call: CallRow | None) -> Node:
        """`call` is the step's row, if it is a model call."""
        attributes = step.attributes
        operation = names.CHAT if call else _OPERATIONS.get(label_of(attributes, names.OPERATION) or "")
        node = cls(
            operation,
            call.model if call else intern(step.name),
            intern(step.trace_id),
            step.span_id,
            step.parent_id,
            step.start_ns,
            step.end_ns or step.start_ns,
            (_shared(attributes, names.ERROR_TYPE) or "error") if step.failed else None,
            _shared(attributes, names.CONVERSATION_ID),
            _shared(attributes, names.RUN_ID),
            intern(step.scope),
            step.kind in ("CLIENT", "SERVER"),
            call,
        )
        if call:
            node.call_id = label_of(attributes, names.RESPONSE_ID)
            call.trace_id = node.trace_id  # One copy for the whole trace.
        elif operation == names.EXECUTE_TOOL:
            node.name, node.call_id = intern(tool_of(attributes)), label_of(attributes, names.TOOL_CALL_ID)
            node.is_inferred = attributes.get(names.TOOL_INFERRED) is True
        elif operation == names.INVOKE_AGENT:
            node.name = _shared(attributes, names.AGENT_NAME) or ""
            node.early_retries = retries_of(step) if step.events else ()
        return node

    def mark_as_repeat(self) -> None:
        """Another span has the same call, and is the one that counts."""
        self.name, self.is_repeat = f"{self.title} (same call)", True
        self.operation = self.call = None

    @property
    def spend(self) -> Spend | None:
        """A model call's own totals, or an agent's."""
        return Spend.of([self.call]) if self.call else self.total

    @property
    def cache_fault(self) -> CacheFault | None:
        return self.call.cache_fault if self.call else None

    @property
    def site(self) -> str | None:
        return self.call.site if self.call else None

    @property
    def title(self) -> str:
        if self.operation == names.INVOKE_AGENT and not self.name and self.step:
            return self.step.name
        return f"{self.operation} {self.name}".strip() if self.operation else self.name

    @property
    def duration_ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6

    @property
    def main_agent(self) -> Node | None:
        """The outermost agent above."""
        agent = self.agent
        while agent and agent.agent:
            agent = agent.agent
        return agent


def _shared(attributes: Attributes, name: str) -> str | None:
    label = attributes.get(name)
    return intern(label) if type(label) is str and label else None


@dataclass(slots=True)
class Trace:
    """The nodes of one trace."""

    trace_id: str
    nodes: list[Node]
    """Each before those below it, and siblings by their start."""
    start_ns: int
    end_ns: int

    @classmethod
    def of(cls, nodes: list[Node]) -> Trace:
        start_ns, end_ns = min([node.start_ns for node in nodes]), max([node.end_ns for node in nodes])
        return cls(nodes[0].trace_id, nodes, start_ns, end_ns)

    @property
    def duration_ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6

    def calls(self) -> list[CallRow]:
        return [node.call for node in self.nodes if node.call]

    def spend(self) -> Spend:
        return Spend.of(self.calls())

    def extent(self, node: Node) -> tuple[float, float]:
        """Where a step starts and ends, as shares of the trace's time."""
        length = max(self.end_ns - self.start_ns, 1)
        return (node.start_ns - self.start_ns) / length, (node.end_ns - self.start_ns) / length

    def without(self, is_left_out: Callable[[Node], bool]) -> Trace | None:
        """A copy in which the children of what is left out move up. None if nothing remains."""
        left_out = set(filter(is_left_out, self.nodes))
        if not left_out or len(left_out) == len(self.nodes):
            return None if left_out else self
        stand_ins: dict[Node | None, Node | None] = {None: None}
        kept = []
        for node in self.nodes:
            parent = stand_ins[node] = stand_ins[node.parent]
            if node not in left_out:
                copy = stand_ins[node] = replace(node, parent=None, level=0, agent=None, depth=0)
                if parent:
                    _place(copy, parent)
                kept.append(copy)
        return Trace.of(kept)

    def leading_to(self, is_wanted: Callable[[Node], object]) -> set[Node]:
        """The wanted nodes, and all those above them."""
        found: set[Node] = set()
        for node in reversed(self.nodes):
            if node in found or is_wanted(node):
                found.update((node, node.parent or node))
        return found

    def essentials(self) -> Trace | None:
        """Without the repeats, and the spans that have no call or agent below them."""
        needed = self.leading_to(attrgetter("operation"))
        return self.without(lambda node: node.is_repeat or node not in needed)

    def add_up_agents(self) -> None:
        """Gives each agent its `total`."""
        for node in self.nodes:
            if node.operation == names.INVOKE_AGENT:
                node.total = Spend()
        for node in reversed(self.nodes):
            spend = node.spend
            if spend and node.agent and node.agent.total:
                node.agent.total.add(spend)


def arrange(nodes: list[Node]) -> Trace:
    """Puts the nodes of one trace into a tree.

    Of nodes with one id, the first counts. One whose parent is missing, or is below it, is a root.
    """
    if len(nodes) == 1:
        return Trace(nodes[0].trace_id, nodes, nodes[0].start_ns, nodes[0].end_ns)
    by_id: dict[str, Node] = {}
    for node in nodes:
        by_id.setdefault(node.span_id, node)
    in_time = sorted(by_id.values(), key=attrgetter("start_ns"))
    children: dict[str | None, list[Node]] = defaultdict(list)
    for node in in_time:
        children[node.parent_id if node.parent_id in by_id else None].append(node)
    ordered: list[Node] = []
    for root in (*children[None], *in_time):
        stack = [root] if by_id.pop(root.span_id, None) else []
        while stack:
            parent = stack.pop()
            ordered.append(parent)
            for child in reversed(children.get(parent.span_id, ())):
                if by_id.pop(child.span_id, None):
                    _place(child, parent)
                    child.parent_id = parent.span_id  # One copy of the id is enough.
                    stack.append(child)
        if not by_id:
            break
    return Trace.of(ordered)


def _place(node: Node, parent: Node) -> None:
    # In saved runs of version 1, the first call of a hand-written loop is the parent of what follows it.
    follows = parent.operation == names.CHAT and (
        node.start_ns >= parent.end_ns or node.end_ns > parent.end_ns
    )
    node.parent, node.level = parent, parent.level + (not follows)
    node.agent = parent if parent.operation == names.INVOKE_AGENT else parent.agent
    node.depth = parent.depth + (node.operation == names.INVOKE_AGENT and node.agent is not None)
    node.conversation = node.conversation or parent.conversation
    # Steps with the same tags share one mapping, and most have those of their parent.
    if parent.tags and node.tags is not parent.tags:
        node.tags = parent.tags | node.tags if node.tags else parent.tags
