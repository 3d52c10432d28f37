"""A saved run as a tree, with a timeline and each step's tokens and cost."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from operator import itemgetter

from rich.cells import cell_len, chop_cells, set_cell_size

from otel_claude_agent.render.json_text import dump_step
from otel_claude_agent.render.text import (
    BOLD,
    CYAN,
    DIM,
    GREEN,
    MAGENTA,
    RED,
    YELLOW,
    arguments,
    lines_below,
    note_heading,
    outcome,
    paint,
)
from otel_claude_agent.runs.attributes import CONTENT, MESSAGES, RESULTS
from otel_claude_agent.runs.events import Event, Shown, end_event, note_event, start_event
from otel_claude_agent.runs.run import Node, Run, Trace
from otel_claude_agent.runs.wording import duration, joined, local_time, percent, total_cost, visible
from otel_claude_agent.spans import names

_FIGURES = (("time", 6), ("in", 7), ("cached", 6), ("out", 6), ("cost", 8))
_FIGURES_WIDTH = sum(width + 1 for _, width in _FIGURES)
_NARROWEST, _WIDEST = 70, 160
_SHORTEST_TIMELINE = 12
_SHORT_WORDS = {names.EXECUTE_TOOL: "tool", names.INVOKE_AGENT: "agent"}
_DEEPEST = 16
_HUES = {names.CHAT: CYAN, names.EXECUTE_TOOL: GREEN, names.INVOKE_AGENT: MAGENTA}
_UNREMARKABLE = ("", "final", "tool call requested")


class Tree:
    def __init__(self, run: Run, shown: Shown, width: int, colour: bool) -> None:
        self._run, self._shown, self._colour = run, shown, colour
        self._width = min(max(width, _NARROWEST), _WIDEST)
        room = self._width - _FIGURES_WIDTH - 1
        longest = max(2 * min(node.level, _DEEPEST) + cell_len(visible(node.title)) for node in run.nodes())
        self._names_width = min(max(longest, 20), room - _SHORTEST_TIMELINE)
        self._short_words = _SHORT_WORDS if longest > self._names_width else {}
        self._timeline_width = room - self._names_width

    def lines(self) -> Iterator[str]:
        for trace in self._run.traces:
            heading = joined((f"Trace {visible(trace.trace_id)}", local_time(trace.start_ns)))
            yield self._paint(heading, BOLD)
            scale = "0" + duration(trace.duration_ms).rjust(self._timeline_width - 1)
            figures = _aligned([name for name, _ in _FIGURES])
            yield self._paint(f"{'step':{self._names_width}} {scale}{figures}", DIM)
            for node, branch, below in _branches(trace.nodes):
                yield self._row(trace, node, branch)
                for text, hue in self._remarks(node):
                    for line in _wrapped(text, self._width - len(below)):
                        yield self._paint(below, DIM) + self._paint(line, hue)
            yield ""

    def _row(self, trace: Trace, node: Node, branch: str) -> str:
        hue = RED if node.error else _HUES.get(node.operation or "", DIM)
        room = max(self._names_width - len(branch), 8)
        word = self._short_words.get(node.operation or "")
        title = visible(f"{word} {node.name}" if word else node.title)
        title = (
            set_cell_size(title, room) if cell_len(title) <= room else set_cell_size(title, room - 1) + "…"
        )
        start, end = (share * self._timeline_width for share in trace.extent(node))
        first = min(int(start), self._timeline_width - 1)
        bar = "█" * (math.ceil(end) - first) if end - start >= 0.5 else "▏" if start % 1 < 0.5 else "▕"
        timeline = self._paint((" " * first + bar).ljust(self._timeline_width), hue)
        name = self._paint(branch, DIM) + self._paint(title, hue)
        return f"{name} {timeline}{_aligned(_figures(node))}"

    def _remarks(self, node: Node) -> Iterator[tuple[str, int]]:
        start, notes, end = events_of_node(node, self._shown)
        if start and start.get("args"):
            yield f"args: {arguments(start['args'])}", DIM
        yield from lines_below(start or {})
        for _, note in notes:
            yield f"{note_heading(note)} {arguments(note['details'])}", YELLOW
        if end is None:
            if node.error:
                yield f"failed: {visible(node.error)}", RED
            return
        if (ending := outcome(end)) not in _UNREMARKABLE:
            yield ending, RED if node.error else YELLOW
        if source := end.get("usageSource"):
            yield f"usage source: {visible(source)}", DIM
        yield from lines_below(end)

    def _paint(self, text: str, hue: int) -> str:
        return paint(text, hue, self._colour)


def _branches(nodes: list[Node]) -> Iterator[tuple[Node, str, str]]:
    """Each node with the lines of the tree that stand before it, and before what is said below it."""
    drawn: list[tuple[Node, str, str]] = []
    continues: list[bool] = []
    for node in reversed(nodes):
        level = min(node.level, _DEEPEST)
        has_children = len(continues) > level + 1
        continues = (continues + [False] * (level + 1))[: level + 1]
        rails = ["│ " if more else "  " for more in continues[1:]]
        branch = "".join(rails[:-1]) + ("├ " if continues[-1] else "└ ") if level else ""
        drawn.append((node, branch, "".join(rails) + ("│ " if has_children else "  ")))
        continues[-1] = True
    return reversed(drawn)


def _figures(node: Node) -> list[str]:
    time, spend = duration(node.duration_ms), node.spend
    if spend is None or not (spend.priced_calls or spend.unpriced_calls):
        return [time]
    cached = percent(spend.cache_read_tokens / spend.tokens_in) if spend.tokens_in else ""
    output = "?" if spend.partial_calls and not spend.tokens_out else _tokens(spend.tokens_out)
    return [time, _tokens(spend.tokens_in), cached, output, total_cost(spend.as_json(), brief=True) or ""]


def _tokens(count: int) -> str:
    return (
        f"{count:,}"
        if count < 100_000
        else f"{count / 1e3:.0f}k"
        if count < 999_500
        else f"{count / 1e6:.1f}M"
    )


def _aligned(figures: list[str]) -> str:
    return "".join(f" {figure:>{width}}" for figure, (_, width) in zip(figures, _FIGURES, strict=False))


def _wrapped(text: str, width: int) -> list[str]:
    lines = textwrap.wrap(text.strip(), width, subsequent_indent="  ", break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, width)]


def not_shown(shown: Shown) -> frozenset[str]:
    """The attributes that need not be read."""
    wanted = zip(shown, ({names.TOOL_ARGUMENTS}, RESULTS, MESSAGES), strict=True)
    return CONTENT.difference(*(attributes for is_shown, attributes in wanted if is_shown))


def not_captured(run: Run, shown: Shown) -> list[str]:
    """What was asked for and is on none of the steps that would have it."""
    kinds = (
        (shown.args, "tool arguments", names.EXECUTE_TOOL, names.TOOL_ARGUMENTS),
        (shown.results, "tool results", names.EXECUTE_TOOL, names.TOOL_RESULT),
        (shown.content, "prompts and replies", names.CHAT, names.OUTPUT_MESSAGES),
    )
    absent = []
    for is_shown, label, operation, attribute in kinds:
        # A step that failed has its arguments, but no result or reply.
        nodes = (node for node in run.nodes() if not node.error or attribute == names.TOOL_ARGUMENTS)
        steps = [node.step for node in nodes if node.operation == operation]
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
    notes = [(each.time_ns, note) for each in step.events if (note := note_event(step, each))]
    return start_event(step, shown), notes, end


def events_of(run: Run, shown: Shown) -> list[Event]:
    """In the order of time, and where that is the same, in the order of the tree."""
    timed: list[tuple[int, Event | None]] = []
    unended: list[tuple[Node, Event | None]] = []

    def end_down_to(level: int) -> None:
        while unended and unended[-1][0].level >= level:
            node, end = unended.pop()
            timed.append((node.end_ns, end))

    for node in run.nodes():
        end_down_to(node.level)
        start, notes, end = events_of_node(node, shown)
        timed += ((node.start_ns, start), *notes)
        unended.append((node, end))
    end_down_to(0)
    return [event for _, event in sorted(timed, key=itemgetter(0)) if event]


def spans_of(run: Run) -> Iterator[str]:
    return (dump_step(node.step) for node in run.nodes() if node.step)
