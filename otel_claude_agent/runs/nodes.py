"""Turns each span of a file into a node, and each model call into a row, as the file is read."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.steps import Step
from otel_claude_agent.importers.json_values import parsed_messages
from otel_claude_agent.importers.other_tracers import OPERATION_INFERRED, Translator, tracer_name
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.grouping import BUILT_IN, TagReader
from otel_claude_agent.runs.repricing import price, tariff_of
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.runs.transcript_nodes import call_node, is_ordinary, tool_nodes
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import TRANSCRIPT_SCOPE, has_usage, mask_secrets

if TYPE_CHECKING:
    from otel_claude_agent.importers.transcripts.steps import PlacedInvocation
    from otel_claude_agent.runs.step_archive import StepArchive

_OUR_TRACERS = (names.SCOPE, TRANSCRIPT_SCOPE)
_MOST_SHARED_TEXTS = 20_000
_LONGEST_SHARED_TEXT = 80


class NodeMaker:
    """Keeps of each step only what was asked for, so that large runs fit in memory. See `build_run`."""

    def __init__(
        self,
        *,
        prices: Prices | None,
        with_rates: bool,
        keys: Sequence[str],
        keep_steps: bool,
        kept: Container[str] | None,
        archive: StepArchive | None,
    ) -> None:
        self.not_repriced: set[tuple[str, str]] = set()
        """The calls whose saved cost had to stay, by their trace and span."""
        self._prices = prices or Prices()
        self._reprices = prices is not None
        self._with_rates = with_rates
        self._tags = TagReader(keys)
        self._archive = archive
        self._keeps_steps = keep_steps or archive is not None
        self._needs_spans = self._keeps_steps or any(key not in BUILT_IN for key in keys)
        self._kept = kept
        self._shared_texts: dict[str, str] = {}
        self._kept_names: dict[str, str | None] = {}
        """For each attribute's name one copy of it, or None if it is not kept."""

    def nodes_of(self, steps: Iterable[tuple[str, Step | PlacedInvocation]]) -> Iterator[tuple[str, Node]]:
        """Each comes and goes with the name of its file. The order may change."""
        translator = Translator[str]()
        for source, step in steps:
            if not isinstance(step, Step):
                yield from zip(repeat(source), self._nodes_of_transcript(step))
                continue
            step.scope = tracer_name(step)
            if step.scope in _OUR_TRACERS or translator.translate(source, step):
                yield source, self._node_of(step)
        for source, step in translator.held_back():
            yield source, self._node_of(step)

    def _nodes_of_transcript(self, placed: PlacedInvocation) -> list[Node]:
        nodes = [self._node_of(placed.agent_step())]
        for number, call in enumerate(placed.calls):
            if self._needs_spans or not is_ordinary(call):
                chat = self._node_of(placed.call_step(number))
                nodes += chat, *map(self._node_of, placed.tool_steps(number))
            else:
                chat = call_node(placed, number)
                nodes += chat, *tool_nodes(placed, number)
            assert chat.call is not None
            chat.call.sized_prompt = call.prompt
        return nodes

    def _node_of(self, step: Step) -> Node:
        if self._keeps_steps and step.scope not in _OUR_TRACERS:
            step.attributes |= parsed_messages(step.attributes)
            mask_secrets(step)
        is_call = step.attributes.get(names.OPERATION) == names.CHAT
        node = Node.of(step, self._row_of(step) if is_call else None)
        node.is_inferred |= OPERATION_INFERRED in step.attributes
        node.tags = self._tags.tags_of(step)
        # The title of an agent with no name is that of its span, which it therefore keeps.
        is_named_by_span = node.operation == names.INVOKE_AGENT and not node.name and step.name != node.title
        if self._archive and not is_named_by_span:
            self._archive.add(node, step)
        elif self._keeps_steps:
            step.trace_id = node.trace_id
            step.attributes = self._compacted(step.attributes)
            node.step = step
        return node

    def _row_of(self, chat: Step) -> CallRow:
        attributes = chat.attributes
        if not price(attributes, self._prices, anew=self._reprices):
            self.not_repriced.add((chat.trace_id, chat.span_id))
        needs_rates = self._with_rates and has_usage(attributes)
        return CallRow.of_step(chat, tariff_of(attributes, self._prices) if needs_rates else None)

    def _compacted(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Most of a span's memory is names and short values that the spans before it had too."""
        if len(self._shared_texts) > _MOST_SHARED_TEXTS:
            self._shared_texts.clear()
        if len(self._kept_names) > _MOST_SHARED_TEXTS:
            self._kept_names.clear()
        for name in attributes.keys() - self._kept_names.keys():
            self._kept_names[name] = name if self._kept is None or name in self._kept else None
        shared = self._shared_texts.setdefault
        compact = {}
        for name, value in attributes.items():
            kept_name = self._kept_names[name]
            if kept_name is not None:
                is_short_text = type(value) is str and len(value) < _LONGEST_SHARED_TEXT
                compact[kept_name] = shared(value, value) if is_short_text else value
        return compact
