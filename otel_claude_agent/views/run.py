"""The steps of one or more saved files, as traces."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

from otel_claude_agent.genai import names
from otel_claude_agent.views.node import Node
from otel_claude_agent.views.pricing import price, savings_of
from otel_claude_agent.views.saved_step import SavedStep
from otel_claude_agent.views.summary import Summary
from otel_claude_agent.views.trace import Trace, arrange


class Run:
    """Steps may come in any order, and one that comes twice counts once.

    `keep_steps` keeps each whole, `reprice` puts the rates in use now before the saved costs, and
    `with_savings` works out what the cache saved, for which the price list has to be loaded.
    """

    def __init__(
        self,
        steps: Iterable[SavedStep],
        *,
        keep_steps: bool = False,
        reprice: bool = False,
        with_savings: bool = False,
    ) -> None:
        self.not_repriced: set[tuple[str, str]] = set()
        by_trace: dict[str, list[Node]] = defaultdict(list)
        for step in steps:
            if step.scope != names.SCOPE:
                step.translate()
                if keep_steps:
                    step.mask_secrets()
            is_chat = step.attributes.get(names.OPERATION) == names.CHAT
            if is_chat and not price(step.attributes, anew=reprice):
                self.not_repriced.add((step.trace_id, step.span_id))
            node = Node.of(step)
            by_trace[step.trace_id].append(node)
            node.step = step if keep_steps else None
            if with_savings and is_chat:
                node.savings = savings_of(step.attributes)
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
