"""What a step's panel shows beyond its row: attributes, events, the prompt's blocks, and content."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from otel_claude_agent.analysis.report import Report
from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.core.steps import StepEvent
from otel_claude_agent.core.wording import duration, visible
from otel_claude_agent.render.page.content import Content, text_form
from otel_claude_agent.render.page.embedding import script_json
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.page.prompts import Prompts
from otel_claude_agent.render.page.rows import StepDetail, Text
from otel_claude_agent.render.page.stores import Store, Texts
from otel_claude_agent.render.tables import prompt_change
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.conversations import requests_before
from otel_claude_agent.runs.step_archive import ArchivedStep, StepArchive
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import CONTENT, Attributes
from otel_claude_agent.spans.content import without_content
from otel_claude_agent.spans.masking import Scrubber

_LONGEST_ATTRIBUTE = 4000
_NEVER_LISTED = CONTENT | {names.PROMPT}
_OUR_NAMES = {value: None for name, value in vars(names).items() if name.isupper() and type(value) is str}
_FREE_OF_CONTENT = without_content(_OUR_NAMES).keys() - {names.EXCEPTION_MESSAGE}


class Details:
    """The `StepDetail` of some steps, each as a line of JSON."""

    def __init__(self, report: Report, texts: Texts, palette: Palette, include_content: bool) -> None:
        self._report, self._texts, self._include_content = report, texts, include_content
        self.prompts, self.content = Prompts(texts, palette), Content(texts)
        self.attribute_names = Store[tuple[str, ...]]()
        self.lines: list[str] = []
        self.line_of: dict[Node, int] = {}
        self.previews: dict[Node, Text | None] = {}

    def add(self, nodes: Sequence[Node], archive: StepArchive) -> None:
        """Their model calls must have their prompts."""
        chats = {node.call for node in nodes}
        earlier = {
            later.call: before.call
            for later, before in requests_before(self._report.run.chats()).items()
            if later.call in chats and before.call in chats
        }
        for node, step in archive.steps_of(nodes):
            detail = self._detail_of(node, step)
            if node.call:
                self._add_prompt(detail, node.call, earlier.get(node.call))
            if self._include_content:
                self._add_content(detail, node, step)
            self.line_of[node] = len(self.lines)
            self.lines.append(script_json(detail))

    def _detail_of(self, node: Node, step: ArchivedStep) -> StepDetail:
        attributes = dict(self._showable(step.attributes))
        return StepDetail(
            self.attribute_names.add(tuple(attributes)),
            list(attributes.values()),
            [self._event(event, node) for event in step.events],
            is_inferred=node.is_inferred,
            is_cut=step.attributes.get(names.CONTENT_TRUNCATED) is True,
        )

    def _event(self, event: StepEvent, node: Node) -> tuple[str, str]:
        when = duration(max(event.time_ns - node.start_ns, 0) / 1e6)
        lines = (f"{name}: {value}" for name, value in self._showable(event.attributes))
        return f"+{when} {visible(event.name)}", "\n".join(lines)

    def _add_prompt(self, detail: StepDetail, call: CallRow, before: CallRow | None) -> None:
        fault = call.cache_fault
        if fault:
            detail.miss_place = fault.location
            detail.advice = self._texts.add_if_any(FIXES.get(fault.cause))
        if call.sent:
            detail.stretches = self.prompts.add(call.sent, before.sent if before else None)
            detail.scale = round(call.sent.scale, 6)
        if before:
            change = self._report.bill.change_of(call, before)
            detail.before, detail.change = before.step, prompt_change(change) if change else None

    def _add_content(self, detail: StepDetail, node: Node, step: ArchivedStep) -> None:
        read = self.content.of_tool if node.operation == names.EXECUTE_TOOL else self.content.of_call
        detail.request, detail.pieces, self.previews[node] = read(step.attributes)
        if step.status_message:
            detail.error_text = self._texts.add_content(step.status_message)

    def _showable(self, attributes: Attributes) -> Iterator[tuple[str, str]]:
        """Any text under a name that we do not know may be content, or hold a secret."""
        for name, value in attributes.items():
            if name in _NEVER_LISTED:
                continue
            if isinstance(value, (int, float)):
                yield name, str(value).lower()
            elif name in _FREE_OF_CONTENT or name.startswith(names.LABEL_PREFIX):
                yield name, text_form(value)
            elif self._include_content:
                yield name, text_form(Scrubber(_LONGEST_ATTRIBUTE).value(value))
