"""A run for Python: its figures as plain data, and a drawing of them for a notebook."""

from __future__ import annotations

import copy
import io
import os
import warnings
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import counted, joined
from otel_claude_agent.render.call_rows import call_as_json
from otel_claude_agent.render.text import summary_parts
from otel_claude_agent.runs.events import Shown, timestamp
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import MESSAGES, RESULTS, labels_of

if TYPE_CHECKING:
    from rich.console import Console

    from otel_claude_agent.analysis.billed_run import BilledRun
    from otel_claude_agent.analysis.report import Report
    from otel_claude_agent.runs.summary import SummaryJson
    from otel_claude_agent.runs.traces import Node

_WIDTH, _ROWS, _TREE_LINES = 100, 10, 60
_BOX = '<pre style="line-height:1.25;white-space:pre;overflow-x:auto">{code}</pre>'


def load(
    *paths: str | os.PathLike[str],
    since: str | date | None = None,
    until: str | date | None = None,
    last: bool = False,
    conversation: str | None = None,
    where: Mapping[str, str] | None = None,
    service: str | None = None,
    prices: str | os.PathLike[str] | None = None,
) -> SavedRun:
    """Read saved runs, as `otel-claude report` does. What it would warn of is a Python warning."""
    from otel_claude_agent.analysis.billed_run import BilledRun
    from otel_claude_agent.importers.jaeger_api import JaegerQuery
    from otel_claude_agent.runs.reading import open_run
    from otel_claude_agent.runs.selection import Condition, Selection

    if not paths:
        raise InputError("load() needs a file or a folder")
    conditions = [Condition(key, str(value)) for key, value in (where or {}).items()]
    selection = Selection.of(since, until, last, conversation, conditions)
    whole = open_run(
        [os.path.expanduser(path) for path in paths],
        prices=None if prices is None else os.fspath(prices),
        left_out=RESULTS | MESSAGES | {names.SYSTEM_INSTRUCTIONS, names.TOOL_DEFINITIONS},
        query=JaegerQuery([service] if service else [], selection.since_ns, selection.until_ns),
        keys=selection.keys,
        keep_steps=True,
        with_rates=True,
    )
    billed = BilledRun.of(whole, selection)
    for warning in billed.run.warnings:
        warnings.warn(warning, stacklevel=2)
    return SavedRun(billed)


class SavedRun:
    """What `load` returns. Rows are dicts with the keys of `report --json`, ready for a data frame."""

    def __init__(self, billed: BilledRun) -> None:
        self._billed = billed
        self._run = billed.run

    @classmethod
    def of(cls, steps: Iterable[Step]) -> SavedRun:
        """From steps that have ended in this process. They are left as they are."""
        from otel_claude_agent.analysis.billed_run import BilledRun
        from otel_claude_agent.runs.building import build_run

        copies = []
        for step in map(copy.copy, steps):
            step.attributes = dict(step.attributes)
            copies.append(("", step))
        return cls(BilledRun.of(build_run(copies, keep_steps=True, with_rates=True)))

    @cached_property
    def summary(self) -> SummaryJson:
        return self._run.summary.as_json()

    @cached_property
    def steps(self) -> list[dict[str, Any]]:
        """The model calls, tool calls and agents, in the order of their numbers."""
        return [_row_of(node) for node in self._run.nodes() if node.number]

    @cached_property
    def parts(self) -> list[dict[str, Any]]:
        """What filled the bill, costliest first."""
        from otel_claude_agent.analysis.report import rows_as_json

        return rows_as_json(self._billed.bill.parts)

    @cached_property
    def fixes(self) -> list[dict[str, Any]]:
        """In the order in which to apply them."""
        from otel_claude_agent.analysis.report import rows_as_json

        return rows_as_json(self._report.fixes)

    @cached_property
    def _report(self) -> Report:
        from otel_claude_agent.analysis.report import Report

        return Report(self._billed)

    def __repr__(self) -> str:
        return f"<SavedRun: {joined(summary_parts(self.summary))}>"

    def __str__(self) -> str:
        """The totals, the fixes and the parts, as plain text."""
        return self._overview().export_text()

    def _overview(self) -> Console:
        from rich.console import Console

        from otel_claude_agent.render.terminal import overview_parts

        console = Console(file=io.StringIO(), record=True, width=_WIDTH, highlight=False, force_jupyter=False)
        for part in overview_parts(self._report, _ROWS):
            console.print(part)
        return console

    def _repr_html_(self) -> str:
        from rich.text import Text

        from otel_claude_agent.render.tree import Tree

        console = self._overview()
        lines = list(Tree(self._run, Shown(), _WIDTH, colour=True).lines())
        if rest := lines[_TREE_LINES:]:
            lines[_TREE_LINES:] = [f"{counted(len(rest), 'more line')}: otel-claude show has them"]
        console.print(Text.from_ansi("\n".join(("", *lines)).rstrip()))
        return console.export_html(code_format=_BOX, inline_styles=True)


def _row_of(node: Node) -> dict[str, Any]:
    """Only a model call has tokens and a cost, so that a column adds up to the run's total."""
    attributes = node.step.attributes if node.step else {}
    row: dict[str, Any] = {
        "step": node.number,
        "operation": node.operation,
        "name": node.name,
        "timestamp": timestamp(node.start_ns),
        "durationMs": round(node.duration_ms, 3),
        "error": node.error,
        "conversation": node.conversation,
        "traceId": node.trace_id,
        "spanId": node.span_id,
        "depth": node.depth,
        "labels": labels_of(attributes),
    }
    if node.call:
        row |= call_as_json(node.call)
    elif names.TOOL_ARGUMENTS in attributes:
        row["args"] = attributes[names.TOOL_ARGUMENTS]
    return row
