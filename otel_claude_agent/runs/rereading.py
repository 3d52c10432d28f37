"""Reads a few spans of a run again, whole, so that the first reading need keep no span and no content."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.steps import Step
from otel_claude_agent.importers.files import blocks_of, files_of
from otel_claude_agent.importers.span_files import read_spans
from otel_claude_agent.runs.building import build_run
from otel_claude_agent.runs.reading import own_prices
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names

_START_OF_A_LINE = b'{"resourceSpans"'


def can_be_read_again(paths: Sequence[str]) -> bool:
    """Whether they are all files of OTLP lines, as `--save` writes them. A pipe can be read only once."""
    files = (file for path in paths for file in files_of(path))
    return all(os.path.isfile(file) and _starts_with_a_line(file) for file in files)


def restore_steps(run: Run, nodes: Collection[Node], paths: Sequence[str], prices: str | None) -> bool:
    """Gives these nodes their steps. False if one was not found, as in a file of mixed layouts."""
    wanted = {(node.trace_id, node.span_id) for node in (*nodes, *_with_their_repeats(run, nodes))}
    steps = (("", step) for step in _first_steps_with(paths, wanted))
    found = build_run(steps, prices=own_prices(prices), keep_steps=True)
    by_id = {(node.trace_id, node.span_id): node.step for node in found.nodes()}
    for node in nodes:
        node.step = by_id.get((node.trace_id, node.span_id))
    return all(node.step for node in nodes)


def _starts_with_a_line(file: str) -> bool:
    try:
        return next(blocks_of(file, lambda size: None), b"").startswith(_START_OF_A_LINE)
    except InputError:
        return False


def _with_their_repeats(run: Run, nodes: Collection[Node]) -> Iterator[Node]:
    """The spans that may be the same tool call, and so lend it their content, with all that is above them."""
    tools = [node for node in nodes if node.operation == names.EXECUTE_TOOL]

    def may_be_the_same(node: Node) -> bool:
        overlaps = (node.start_ns <= tool.end_ns and tool.start_ns <= node.end_ns for tool in tools)
        return node in tools or (node.is_repeat and any(overlaps))

    for trace in run.traces if tools else ():
        yield from trace.leading_to(may_be_the_same)


def _first_steps_with(paths: Sequence[str], wanted: Collection[tuple[str, str]]) -> Iterator[Step]:
    """By the ids of their trace and their span. It reads no further than the last that it needs."""
    missing = set(wanted)
    span_ids = [span_id.encode() for _, span_id in wanted]
    for file in chain.from_iterable(map(files_of, paths)):
        for line in _lines_with(blocks_of(file, lambda size: None), span_ids):
            # The first reading has told of any damage.
            for step in read_spans([line], lambda number: None):
                if (step.trace_id, step.span_id) in missing:
                    missing.remove((step.trace_id, step.span_id))
                    yield step
            if not missing:
                return


def _lines_with(blocks: Iterable[bytes], wanted: Sequence[bytes]) -> Iterator[bytes]:
    text = bytearray()
    for block in chain(blocks, [b"\n"]):
        head, line_end, tail = block.rpartition(b"\n")
        if line_end:
            text += head
            if any(each in text for each in wanted):
                lines = bytes(text).split(b"\n")
                yield from (line + b"\n" for line in lines if any(each in line for each in wanted))
            text.clear()
        text += tail
