"""A saved run as a tree, with a timeline and each step's number, tokens and cost."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter

from rich.cells import cell_len, chop_cells, set_cell_size

from otel_claude_agent.core.wording import (
    at_least,
    counted,
    duration,
    joined,
    local_time,
    percent,
    total_cost,
    visible,
)
from otel_claude_agent.render.folding import Folder, Row, fold, jumps
from otel_claude_agent.render.replay import events_of_node, note_remarks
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
    outcome,
    paint,
)
from otel_claude_agent.runs.events import Shown
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans import names

_FIGURES = (("time", 6), ("in", 7), ("cached", 6), ("out", 6), ("cost", 9))
_FIGURES_WIDTH = sum(width + 1 for _, width in _FIGURES)
_NARROWEST, _WIDEST = 70, 160
_SHORTEST_TIMELINE = 8
_FOLD_WIDTH = 24
_SHORT_WORDS = {names.EXECUTE_TOOL: "tool", names.INVOKE_AGENT: "agent"}
_DEEPEST = 16
_HUES = {names.CHAT: CYAN, names.EXECUTE_TOOL: GREEN, names.INVOKE_AGENT: MAGENTA}
_UNREMARKABLE = ("", "final", "tool call requested")

Wanted = Callable[[Node], object]


def chosen_steps(*, errors: bool, misses: bool) -> Wanted | None:
    """The test for the steps of `--errors` and `--misses`. None if every step is wanted."""
    if not errors and not misses:
        return None
    return lambda node: (errors and _had_an_error(node)) or (misses and node.cache_fault)


def _had_an_error(node: Node) -> bool:
    """Whether it failed, or an attempt of it did."""
    return bool((node.error and node.operation) or (node.call and node.call.retries))


class Tree:
    """The lines of `show`.

    `wanted` chooses steps, which come with what is above them. `every_span` folds and hides nothing.
    """

    def __init__(
        self,
        run: Run,
        shown: Shown,
        width: int,
        colour: bool,
        *,
        wanted: Wanted | None = None,
        every_span: bool = False,
    ) -> None:
        self._shown, self._colour = shown, colour
        self._jumps = jumps(run)
        self._folder = None if every_span or wanted else Folder(run, shown, self._jumps)
        self._traces = [kept for trace in run.traces if (kept := _shown_of(trace, wanted, every_span))]
        nodes = [node for trace in self._traces for node in trace.nodes]
        self._left_out = 0 if wanted else sum(len(trace.nodes) for trace in run.traces) - len(nodes)
        self._has_folds = False
        self._width = min(max(width, _NARROWEST), _WIDEST)
        self._number_width = len(str(max((node.number for node in nodes), default=0)))
        room = self._width - _FIGURES_WIDTH - self._number_width - 2
        longest = max(
            (2 * min(node.level, _DEEPEST) + cell_len(visible(node.title)) for node in nodes), default=0
        )
        self._names_width = min(max(longest, _FOLD_WIDTH), room - _SHORTEST_TIMELINE)
        self._short_words = _SHORT_WORDS if longest > self._names_width else {}
        self._timeline_width = room - self._names_width

    def lines(self) -> Iterator[str]:
        for is_plain, group in groupby(map(self._rows, self._traces), key=itemgetter(2)):
            alike = list(group)
            if is_plain and len(alike) > 1:
                nodes = [node for trace, _, _ in alike for node in trace.nodes]
                yield from self._drawn(counted(len(alike), "more trace"), Trace.of(nodes), [fold(nodes)])
            else:
                for trace, rows, _ in alike:
                    yield from self._drawn(f"Trace {visible(trace.trace_id)}", trace, rows)
        hidden = ["the folded steps"] * self._has_folds
        hidden += [counted(self._left_out, "other span")] * bool(self._left_out)
        if hidden:
            yield self._paint(f"--all also shows {' and '.join(hidden)}.", DIM)

    def _rows(self, trace: Trace) -> tuple[Trace, list[Row], bool]:
        if self._folder is None:
            return trace, list(map(Row, trace.nodes)), False
        return trace, *self._folder.rows(trace.nodes)

    def _drawn(self, heading: str, trace: Trace, rows: list[Row]) -> Iterator[str]:
        yield self._paint(joined((heading, local_time(trace.start_ns))), BOLD)
        scale = "0" + duration(trace.duration_ms).rjust(self._timeline_width - 1)
        figures = _aligned([name for name, _ in _FIGURES])
        yield self._paint(f"{'#':>{self._number_width}} {'step':{self._names_width}} {scale}{figures}", DIM)
        margin = " " * (self._number_width + 1)
        for (node, folded), (_, branch, below) in zip(
            rows, _branches([row.node for row in rows]), strict=True
        ):
            self._has_folds |= bool(folded)
            yield f"{node.number or '':>{self._number_width}} {self._row(trace, node, branch)}"
            for text, hue in [(folded, YELLOW)] if folded else self._remarks(node):
                for line in _wrapped(text, self._width - len(margin + below)):
                    yield margin + self._paint(below, DIM) + self._paint(line, hue)
        yield ""

    def _row(self, trace: Trace, node: Node, branch: str) -> str:
        hue = RED if node.error else _HUES.get(node.operation or "", DIM)
        room = max(self._names_width - len(branch), 8)
        first_word, space, rest = node.title.partition(" ")
        title = visible(self._short_words.get(first_word, first_word) + space + rest)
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
        gained = self._jumps.get(node.number)
        if gained:
            yield f"! the prompt grew by {gained:,} tokens", YELLOW
        yield from lines_below(start)
        yield from ((remark, YELLOW) for remark in note_remarks(node, notes))
        if end is None:
            if node.error:
                yield f"failed: {visible(node.error)}", RED
            return
        ending = outcome(end)
        if ending not in _UNREMARKABLE:
            yield ending, RED if node.error else YELLOW
        source = end.get("usageSource")
        if source:
            yield f"usage source: {visible(source)}", DIM
        yield from lines_below(end)

    def _paint(self, text: str, hue: int) -> str:
        return paint(text, hue, self._colour)


def _shown_of(trace: Trace, wanted: Wanted | None, every_span: bool) -> Trace | None:
    kept = trace if every_span else trace.essentials()
    if kept is None or wanted is None:
        return kept
    around = kept.leading_to(wanted)
    return kept.without(
        lambda node: node not in around or (node.operation == names.CHAT and not wanted(node))
    )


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
    if spend is None or not (spend.priced_calls or spend.is_incomplete):
        return [time]
    cached = percent(spend.cache_read_tokens / spend.tokens_in) if spend.tokens_in else ""
    is_partial = spend.partial_calls
    output = "?" if is_partial and not spend.tokens_out else at_least(_tokens(spend.tokens_out), is_partial)
    tokens_in = "?" if is_partial and not spend.tokens_in else _tokens(spend.tokens_in)
    return [time, tokens_in, cached, output, total_cost(spend.as_json(), brief=True) or ""]


def _tokens(count: int) -> str:
    """In at most six characters."""
    if count < 100_000:
        return f"{count:,}"
    return f"{count / 1e3:.0f}k" if count < 999_500 else f"{count / 1e6:.1f}M"


def _aligned(figures: list[str]) -> str:
    return "".join(f" {figure:>{width}}" for figure, (_, width) in zip(figures, _FIGURES, strict=False))


def _wrapped(text: str, width: int) -> list[str]:
    lines = textwrap.wrap(text.strip(), width, subsequent_indent="  ", break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, width)]
