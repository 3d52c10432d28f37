"""A saved run as a tree, with a timeline and each step's tokens and cost."""

import math
import textwrap
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells, set_cell_size

from otel_claude_agent.genai import names
from otel_claude_agent.views import colours
from otel_claude_agent.views.events import Shown
from otel_claude_agent.views.node import Node
from otel_claude_agent.views.replay import events_of_node
from otel_claude_agent.views.run import Run
from otel_claude_agent.views.text import arguments, lines_below, note_heading, outcome
from otel_claude_agent.views.trace import Trace
from otel_claude_agent.views.wording import duration, joined, local_time, percent, total_cost, visible

_FIGURES = (("time", 6), ("in", 7), ("cached", 6), ("out", 6), ("cost", 8))
_FIGURES_WIDTH = sum(width + 1 for _, width in _FIGURES)
_NARROWEST, _WIDEST = 70, 160
_SHORTEST_TIMELINE = 12
_SHORT_WORDS = {names.EXECUTE_TOOL: "tool", names.INVOKE_AGENT: "agent"}
_DEEPEST = 16
_HUES = {names.CHAT: colours.CYAN, names.EXECUTE_TOOL: colours.GREEN, names.INVOKE_AGENT: colours.MAGENTA}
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
            yield self._paint(heading, colours.BOLD)
            scale = "0" + duration(trace.duration_ms).rjust(self._timeline_width - 1)
            figures = _aligned([name for name, _ in _FIGURES])
            yield self._paint(f"{'step':{self._names_width}} {scale}{figures}", colours.DIM)
            for node, branch, below in _branches(trace.nodes):
                yield self._row(trace, node, branch)
                for text, hue in self._remarks(node):
                    for line in _wrapped(text, self._width - len(below)):
                        yield self._paint(below, colours.DIM) + self._paint(line, hue)
            yield ""

    def _row(self, trace: Trace, node: Node, branch: str) -> str:
        hue = colours.RED if node.error else _HUES.get(node.operation or "", colours.DIM)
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
        name = self._paint(branch, colours.DIM) + self._paint(title, hue)
        return f"{name} {timeline}{_aligned(_figures(node))}"

    def _remarks(self, node: Node) -> Iterator[tuple[str, int]]:
        start, notes, end = events_of_node(node, self._shown)
        if start and start.get("args"):
            yield f"args: {arguments(start['args'])}", colours.DIM
        yield from lines_below(start or {})
        for _, note in notes:
            yield f"{note_heading(note)} {arguments(note['details'])}", colours.YELLOW
        if end is None:
            if node.error:
                yield f"failed: {visible(node.error)}", colours.RED
            return
        if (ending := outcome(end)) not in _UNREMARKABLE:
            yield ending, colours.RED if node.error else colours.YELLOW
        if source := end.get("usageSource"):
            yield f"usage source: {visible(source)}", colours.DIM
        yield from lines_below(end)

    def _paint(self, text: str, hue: int) -> str:
        return colours.paint(text, hue, self._colour)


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
