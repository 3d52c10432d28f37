"""`otel-claude show --step`: one step whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from otel_claude_agent.analysis.billed_run import BilledRun, bill_and_name
from otel_claude_agent.analysis.rebuilding import BATCH_CALLS
from otel_claude_agent.cli.saved_runs import Opener, output_width, print_lines
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.render.one_step import StepView
from otel_claude_agent.runs.conversations import requests_before
from otel_claude_agent.runs.rereading import can_be_read_again, restore_steps
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.selection import EVERYTHING
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans.attribute_values import CONTENT

_LIKELY_BEFORE = 2000
"""The request before a call is nearly always among this many. If it is not, it takes longer to show."""


def show_step(files: Sequence[str], number: int, opener: Opener, colour: bool) -> None:
    """Where it can, it finds the step first, and then reads only the spans that it shows whole."""
    if opener.selection == EVERYTHING and can_be_read_again(files):
        run = opener.whole_run(files)
        billed = _billed_up_to(run, _step_of(run, number))
        node, before = _step_and_request_before(billed.run, number)
        is_whole = restore_steps(billed.run, [node, before] if before else [node], files, opener.prices)
    else:
        is_whole = False
    if not is_whole:
        billed = opener.billed_run(files, left_out=(), asked_for=CONTENT, keep_steps=True)
        node, before = _step_and_request_before(billed.run, number)
    print_lines(StepView(billed.bill, node, before, output_width(), colour).lines())


def _billed_up_to(run: Run, node: Node) -> BilledRun:
    """Of a long run, the traces that began after the step had ended are left out."""
    next(trace for trace in run.traces if trace.trace_id == node.trace_id).add_up_agents()
    if len(run.calls) > 2 * BATCH_CALLS:
        run = replace(run, traces=[trace for trace in run.traces if trace.start_ns <= node.end_ns])
    latest = [call for call in run.calls if call.start_ns <= node.start_ns][-_LIKELY_BEFORE:]
    needed = {*latest, node.call} if node.call else ()
    return BilledRun(run, bill_and_name(run, needed, with_parts=False))


def _step_and_request_before(run: Run, number: int) -> tuple[Node, Node | None]:
    node = _step_of(run, number)
    return node, requests_before(run.chats()).get(node) if node.call else None


def _step_of(run: Run, number: int) -> Node:
    node = next((node for node in run.nodes() if node.number == number), None)
    if node is None:
        numbers = [each.number for each in run.nodes() if each.number]
        known = (
            f"the steps are {min(numbers):,} to {max(numbers):,}" if numbers else "there is no Claude call"
        )
        raise InputError(f"there is no step {number:,}: {known}")
    return node
