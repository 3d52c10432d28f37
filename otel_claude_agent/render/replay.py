"""A saved run as the events of the live trace, and the attributes that those need."""

from collections.abc import Iterator
from operator import itemgetter

from msgspec.structs import replace

from otel_claude_agent.core.wording import counted, duration, joined, visible
from otel_claude_agent.importers.json_values import parsed_messages
from otel_claude_agent.render.json_text import dump_step
from otel_claude_agent.render.text import arguments, note_heading
from otel_claude_agent.runs.event_types import Event
from otel_claude_agent.runs.events import Shown, end_event, note_event, start_event
from otel_claude_agent.runs.retries import Retry
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import CONTENT, MESSAGES, RESULTS, TRANSCRIPT_SCOPE


def not_shown(shown: Shown) -> frozenset[str]:
    """The attributes that need not be read."""
    wanted = zip(shown, ({names.TOOL_ARGUMENTS}, RESULTS, MESSAGES), strict=True)
    return CONTENT.difference(*(attributes for is_shown, attributes in wanted if is_shown))


def not_captured(nodes: list[Node], shown: Shown) -> list[str]:
    """What was asked for and is on none of the steps that would have it."""
    kinds = (
        (shown.args, "tool arguments", names.EXECUTE_TOOL, names.TOOL_ARGUMENTS),
        (shown.results, "tool results", names.EXECUTE_TOOL, names.TOOL_RESULT),
        (shown.content, "prompts and replies", names.CHAT, names.OUTPUT_MESSAGES),
    )
    absent, saved = [], [node for node in nodes if node.tracer != TRANSCRIPT_SCOPE]
    for is_shown, label, operation, attribute in kinds:
        # A step that failed has its arguments, but no result or reply.
        whole = (node for node in saved if not node.error or attribute == names.TOOL_ARGUMENTS)
        steps = [node.step for node in whole if node.operation == operation]
        if is_shown and steps and not any(step and attribute in step.attributes for step in steps):
            absent.append(label)
    return absent


def events_of_node(node: Node, shown: Shown) -> tuple[Event | None, list[tuple[int, Event]], Event | None]:
    """Its start, its notes with their times, and its end."""
    step = node.step
    if step is None or node.operation is None:
        return None, [], None
    step.depth = node.depth
    end = end_event(step, shown)
    if end and node.operation == names.INVOKE_AGENT and node.spend and node.spend.priced_calls:
        # The calls below may have been priced only now.
        end |= {"totalCostUsd": node.spend.cost_usd, "unpricedCalls": node.spend.unpriced_calls}
        if node.spend.partial_calls:
            end["partialCalls"] = node.spend.partial_calls
    notes = [(each.time_ns, note) for each in step.events if (note := note_event(step, each))]
    return start_event(step, shown), notes, end


def note_remarks(node: Node, notes: list[tuple[int, Event]]) -> Iterator[str]:
    """What happened during a step, in words."""
    retries = [retry for retry in node.call.retries if retry.error or retry.status_code] if node.call else []
    yield from map(_retry_remark, retries)
    explained = {retry.time_ns for retry in retries}
    for time_ns, note in notes:
        if not (note["name"] == "retry" and time_ns in explained):
            yield f"{note_heading(note)} {arguments(note['details'])}"
    untold = sum(retry.time_ns is None for retry in node.call.retries) if node.call else 0
    if untold:
        yield f"! {counted(untold, 'retry', 'retries')}, for a reason that was not recorded"


def _retry_remark(retry: Retry) -> str:
    status = str(retry.status_code) != retry.type and retry.status_code
    waited = retry.wait_ms is not None and f"waited {duration(retry.wait_ms)}"
    return f"! Retry: {joined((visible(retry.type), status, visible(retry.error_code or ''), waited))}"


def events_of(nodes: list[Node], shown: Shown) -> list[Event]:
    """In the order of time, and where that is the same, in the order of the tree."""
    timed: list[tuple[int, Event | None]] = []
    unended: list[tuple[Node, Event | None]] = []

    def end_down_to(level: int) -> None:
        while unended and unended[-1][0].level >= level:
            node, end = unended.pop()
            timed.append((node.end_ns, end))

    for node in nodes:
        end_down_to(node.level)
        start, notes, end = events_of_node(node, shown)
        timed += ((node.start_ns, start), *notes)
        unended.append((node, end))
    end_down_to(0)
    return [event for _, event in sorted(timed, key=itemgetter(0)) if event]


def spans_of(nodes: list[Node]) -> Iterator[str]:
    for step in (node.step for node in nodes if node.step):
        yield dump_step(replace(step, attributes=step.attributes | parsed_messages(step.attributes)))
