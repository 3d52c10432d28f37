"""Builds a run from spans: sorts them into trees, counts each call once, and fills in the table of calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import counted, visible
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.runs.calls import MAIN_AGENT, NO_AGENT, SUBAGENT
from otel_claude_agent.runs.grouping import BUILT_IN, tag_value
from otel_claude_agent.runs.nodes import NodeMaker
from otel_claude_agent.runs.repeats import mark_repeats
from otel_claude_agent.runs.run import RecordedGap, Run
from otel_claude_agent.runs.traces import Node, Trace, arrange
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import label_of
from otel_claude_agent.spans.gaps import RUN_WITH_NO_CALL, gap_of

if TYPE_CHECKING:
    from otel_claude_agent.importers.transcripts.steps import PlacedInvocation
    from otel_claude_agent.runs.step_archive import StepArchive

    Steps = Iterable[tuple[str, Step | PlacedInvocation]]


def build_run(
    steps: Steps,
    *,
    prices: Prices | None = None,
    with_rates: bool = False,
    keys: Sequence[str] = (),
    keep_steps: bool = False,
    kept: Container[str] | None = None,
    archive: StepArchive | None = None,
) -> Run:
    """The run of these steps, each with the name of its file. They may come in any order, and more than once.

    `prices` replace the saved costs. `with_rates` looks up each call's rates, which a bill needs, and for
    which the price list has to be loaded. `keys` are those that calls will be grouped or chosen by.
    `keep_steps` keeps each span whole, or with only the attributes in `kept`. An `archive` gets the spans
    in place of their nodes, and holds them in far less memory.

    Conversations that no span names get their names later, from `name_conversations`.
    """
    maker = NodeMaker(
        prices=prices, with_rates=with_rates, keys=keys, keep_steps=keep_steps, kept=kept, archive=archive
    )
    gaps: list[RecordedGap] = []
    nodes_by_trace: dict[str, list[Node]] = defaultdict(list)
    for source, node in maker.nodes_of(_without_gaps(steps, gaps)):
        node.source = source
        nodes_by_trace[node.trace_id].append(node)
    traces = [_trace_of(nodes_by_trace.popitem()[1]) for _ in range(len(nodes_by_trace))]
    run = Run(sorted(traces, key=attrgetter("start_ns", "trace_id")))
    for recorded in gaps:
        (run.runs_with_no_call if recorded.gap == RUN_WITH_NO_CALL else run.gaps).append(recorded)
    mark_repeats(run.nodes())
    _number_steps(run)
    if keep_steps:
        for trace in run.traces:
            trace.add_up_agents()
    if maker.not_repriced:
        calls = counted(len(maker.not_repriced), "call")
        run.warnings.append(f"{calls} could not be priced again: the saved cost stands")
    for key in dict.fromkeys(keys):
        if key not in BUILT_IN and all(tag_value(call.tags, key) is None for call in run.calls):
            run.warnings.append(f"no call has a label or an attribute named {visible(key)!r}")
    return run


def _without_gaps(steps: Steps, gaps: list[RecordedGap]) -> Steps:
    """The gaps are added to `gaps`."""
    for source, step in steps:
        if isinstance(step, Step) and (gap := gap_of(step)):
            gaps.append(RecordedGap(gap, label_of(step.attributes, names.RUN_ID), step.start_ns))
        else:
            yield source, step


def _trace_of(nodes: list[Node]) -> Trace:
    # The program's own exporter has the run's id on none of the other tracers' spans.
    run_id = next((node.run_id for node in nodes if node.run_id), None)
    for node in nodes:
        node.run_id = node.run_id or run_id
    return arrange(nodes)


def _number_steps(run: Run) -> None:
    """Also gives each row what only its place in the tree tells."""
    for number, node in enumerate(filter(attrgetter("operation"), run.nodes()), 1):
        node.number = number
        call = node.call
        if call:
            call.step = number
            call.trace_id = node.trace_id
            call.run_id = node.run_id
            call.conversation = node.conversation
            call.tags = node.tags
            call.agent = name_of_agent(node.agent)
            if node.agent and node.agent.early_retries:
                _claim_early_retries(node, node.agent)


def name_of_agent(agent: Node | None) -> str:
    if agent is None:
        return NO_AGENT
    return agent.name or (SUBAGENT if agent.depth else MAIN_AGENT)


def _claim_early_retries(chat: Node, agent: Node) -> None:
    """An agent tells of a retry before it is known which call is waiting. It is the next one to end."""
    assert chat.call is not None
    before = [retry for retry in agent.early_retries if (retry.time_ns or 0) <= chat.end_ns]
    agent.early_retries = agent.early_retries[len(before) :]
    # The call has counted them, and knows no more of them than that.
    untold = [retry for retry in chat.call.retries if retry.time_ns is None]
    told = [retry for retry in chat.call.retries if retry.time_ns is not None]
    chat.call.retries = (*untold[len(before) :], *before, *told)
