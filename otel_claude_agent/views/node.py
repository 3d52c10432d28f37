"""What is kept of each saved step: little enough for a million of them."""

from __future__ import annotations

from dataclasses import dataclass
from sys import intern
from typing import NamedTuple

from otel_claude_agent.genai import names
from otel_claude_agent.views.attributes import Attributes, count_of, label_of, model_of, tool_of
from otel_claude_agent.views.pricing import Savings
from otel_claude_agent.views.saved_step import SavedStep
from otel_claude_agent.views.spend import Spend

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
    step: SavedStep | None = None

    # Known once the trace is arranged.
    level: int = 0
    agent: Node | None = None
    """The nearest agent above."""
    depth: int = 0
    """How many subagents deep it is."""

    @classmethod
    def of(cls, step: SavedStep) -> Node:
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
