"""The steps of one or more saved files, as trees in which each call counts once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import counted, file_name, local_time, visible
from otel_claude_agent.importers.json_values import parsed_messages
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.runs.conversations import name_conversations
from otel_claude_agent.runs.grouping import NO_VALUE, Grouping, group_of
from otel_claude_agent.runs.repeats import mark_repeats
from otel_claude_agent.runs.repricing import price, tariff_of
from otel_claude_agent.runs.selection import EVERYTHING, Selection, find_conversation
from otel_claude_agent.runs.summary import Summary
from otel_claude_agent.runs.traces import Node, Trace, arrange
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import (
    TRANSCRIPT_SCOPE,
    has_usage,
    label_of,
    mask_secrets,
    tracer_of,
    translate,
)
from otel_claude_agent.spans.gaps import Gap, gap_of
from otel_claude_agent.spans.usage import usage_of

if TYPE_CHECKING:
    from otel_claude_agent.analysis.bill import Bill

_SHARED_TEXTS, _SHORT = 20_000, 80


class Run:
    """Each step comes with the name of its file. Steps may come in any order, and more than once.

    `keep_steps` keeps each, with only the attributes in `kept` if that is given. `prices` come before the
    saved costs. `with_bill` keeps what the bill and the conversations need, for which the price list has to
    be loaded. `by` has the keys that a report groups by.
    """

    def __init__(
        self,
        steps: Iterable[tuple[str, Step]],
        *,
        keep_steps: bool = False,
        kept: Container[str] | None = None,
        prices: Prices | None = None,
        with_bill: bool = False,
        by: Iterable[str] = (),
        selection: Selection = EVERYTHING,
    ) -> None:
        self.warnings: list[str] = []
        self.damaged_lines = 0
        """Of the files, as counted by whoever read them."""
        self.grouping = Grouping(by)
        self._keep_steps, self._kept, self._bill_call = keep_steps, kept, None
        self._texts: dict[str, str] = {}
        if with_bill or selection.conversation is not None:
            from otel_claude_agent.runs.calls import CallRow

            self._bill_call = CallRow.of
        self._reprice, self._prices = prices is not None, prices or Prices()
        self._not_repriced: set[tuple[str, str]] = set()
        nodes: dict[str, list[Node]] = defaultdict(list)
        recorded_gaps: list[tuple[Gap, Step]] = []
        for source, step in steps:
            if gap := gap_of(step):
                recorded_gaps.append((gap, step))
            else:
                nodes[source].append(self._node_of(step))
        if count := len(self._not_repriced):
            self.warnings.append(f"{counted(count, 'call')} could not be priced again: the saved cost stands")
        self.traces = _traces_of(nodes.values())
        newest = (
            {node for source in nodes.items() for node in self._newest_run(*source)}
            if selection.last
            else set()
        )
        del nodes
        mark_repeats(self.nodes())
        for number, node in enumerate(filter(attrgetter("operation"), self.nodes()), 1):
            node.number = number
        self._bill = self._bill_of_all() if self._bill_call else None
        name_conversations(self.traces)
        self.summary = Summary(exact_time=True)
        for node in self.nodes() if selection == EVERYTHING else self._select(selection, newest):
            own_spend = node.spend if node.operation == names.CHAT else None
            self.summary.count(node.operation, node.start_ns, node.end_ns, bool(node.error), own_spend)
        for gap in self._gaps_within(selection, recorded_gaps):
            self.summary.add_gap(gap)
        for trace in self.traces:
            trace.add_up_agents()
        for key in self.grouping.keys:
            if all(group_of(chat, key) == NO_VALUE for chat in self.chats()):
                self.warnings.append(f"no call has a label or an attribute named {visible(key)!r}")

    def nodes(self) -> Iterator[Node]:
        return (node for trace in self.traces for node in trace.nodes)

    def chats(self) -> Iterator[Node]:
        return (node for node in self.nodes() if node.operation == names.CHAT)

    def step(self, number: int | None) -> Node | None:
        return self._by_number.get(number or 0)

    @property
    def bill(self) -> Bill:
        assert self._bill is not None, "the run was read without its bill"
        return self._bill

    @cached_property
    def run_ids(self) -> set[str | None]:
        """Of the runs that made a model call. Spans that name no run count as one."""
        return {chat.run_id for chat in self.chats()}

    @cached_property
    def _by_number(self) -> dict[int, Node]:
        return {node.number: node for node in self.nodes() if node.number}

    def _node_of(self, step: Step) -> Node:
        attributes = step.attributes
        step.scope = tracer_of(step)
        if step.scope not in (names.SCOPE, TRANSCRIPT_SCOPE):
            translate(step)
            if self._keep_steps:
                attributes |= parsed_messages(attributes)
                mask_secrets(step)
        is_chat = attributes.get(names.OPERATION) == names.CHAT
        if is_chat and not price(attributes, self._prices, anew=self._reprice):
            self._not_repriced.add((step.trace_id, step.span_id))
        node = Node.of(step)
        if self.grouping.keys:
            node.tags = self.grouping.tags_of(step)
        if is_chat and self._bill_call and (has_usage(attributes) or names.COST in attributes):
            usage, tariff = usage_of(attributes), tariff_of(attributes, self._prices)
            node.call = self._bill_call(attributes, step.start_ns, usage, tariff, site=node.site)
        if self._keep_steps:
            node.step = step
            step.trace_id, step.attributes = node.trace_id, self._compacted(attributes)
        return node

    def _compacted(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Most of a span's memory is names and short values that the spans before it had too."""
        if len(self._texts) > _SHARED_TEXTS:
            self._texts.clear()
        share, kept = self._texts.setdefault, self._kept
        return {
            share(name, name): share(value, value) if type(value) is str and len(value) < _SHORT else value
            for name, value in attributes.items()
            if kept is None or name in kept
        }

    def _newest_run(self, source: str, nodes: list[Node]) -> Iterator[Node]:
        starts: dict[str | None, int] = {}
        for node in [node for node in nodes if node.operation] or nodes:
            starts[node.run_id] = min(node.start_ns, starts.get(node.run_id, node.start_ns))
        if starts.keys() == {None}:
            self.warnings.append(f"the spans of {file_name(source)} name no run, so --last takes them all")
        newest = max(starts, key=starts.__getitem__)
        return (node for node in nodes if node.run_id == newest)

    def _gaps_within(self, selection: Selection, recorded: list[tuple[Gap, Step]]) -> Iterator[Gap]:
        """A gap counts against all of its run. A run that lost every step is placed by the gap's time."""
        if not recorded:
            return
        run_ids = {node.run_id for node in self.nodes()}
        earliest_ns = min((trace.start_ns for trace in self.traces), default=0) if selection.last else 0
        for gap, step in recorded:
            is_in_time = step.start_ns >= earliest_ns and selection.covers(step.start_ns)
            if is_in_time or label_of(step.attributes, names.RUN_ID) in run_ids:
                yield gap

    def _bill_of_all(self) -> Bill:
        from otel_claude_agent.analysis.bill import Bill

        calls = []
        for node in self.nodes():
            if call := node.call:
                call.step, call.conversation = node.number, node.conversation
                calls.append(call)
        return Bill(calls)

    def _select(self, selection: Selection, newest: set[Node]) -> list[Node]:
        """Leaves the chosen steps and the agents and spans around them. Returns the chosen ones."""
        conversation = selection.conversation
        if conversation is not None:
            known = {node.conversation for node in self.nodes() if node.conversation}
            conversation = find_conversation(conversation, known)
        chosen = {
            node: None
            for node in self.nodes()
            if selection.covers(node.start_ns)
            and (not selection.last or node in newest)
            and conversation in (None, node.conversation)
        }
        if self.traces and not chosen:
            first, last = (
                local_time(choose(node.start_ns for node in self.nodes())) for choose in (min, max)
            )
            raise InputError(f"no step is left by the filters: the steps are from {first} to {last}")
        self.traces = [kept for trace in self.traces if (kept := _chosen_of(trace, chosen))]
        if self._bill is not None:
            from otel_claude_agent.analysis.bill import Bill

            calls = {node.call: None for node in chosen if node.call}
            if others := [call for call in self._bill.calls if call not in calls]:
                self._bill = Bill(calls, context=others)
        return list(chosen)


def _traces_of(sources: Iterable[list[Node]]) -> list[Trace]:
    by_trace: dict[str, list[Node]] = defaultdict(list)
    for nodes in sources:
        for node in nodes:
            by_trace[node.trace_id].append(node)
    for nodes in by_trace.values():
        # The program's own exporter has the run's id on none of the other tracers' spans.
        if len(nodes) > 1 and (run_id := next((node.run_id for node in nodes if node.run_id), None)):
            for node in nodes:
                node.run_id = node.run_id or run_id
    return sorted(map(arrange, by_trace.values()), key=attrgetter("start_ns", "trace_id"))


def _chosen_of(trace: Trace, chosen: Mapping[Node, None]) -> Trace | None:
    around = trace.leading_to(chosen.__contains__)
    return trace.without(
        lambda node: (
            node not in chosen and (node not in around or node.operation in (names.CHAT, names.EXECUTE_TOOL))
        )
    )
