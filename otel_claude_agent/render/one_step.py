"""One step whole: its figures, what had changed, what its prompt held, and its content."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.prompt_rows import PromptBlock
from otel_claude_agent.core.fields import fields_of, list_of
from otel_claude_agent.core.wording import (
    at_least,
    block_name,
    counted,
    duration,
    first_difference,
    joined,
    listed,
    literal,
    local_time,
    text_around,
    total_cost,
    visible,
)
from otel_claude_agent.importers.json_values import parsed_messages
from otel_claude_agent.render.replay import events_of_node, note_remarks
from otel_claude_agent.render.tables import prompt_change
from otel_claude_agent.render.text import (
    BOLD,
    CYAN,
    DIM,
    RED,
    YELLOW,
    arguments,
    lines_below,
    outcome,
    paint,
)
from otel_claude_agent.runs.events import Shown
from otel_claude_agent.runs.summary import Spend
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import CONTENT, count_of, labels_of
from otel_claude_agent.spans.content import structured

_SHORTEST_FOLD = 4
_LARGE_SHARE = 0.1
_AROUND_A_CHANGE = 40
_NARROWEST = 60
_PLAIN = 0


class StepView:
    """The lines of `show --step`. `before` is the request that a model call is compared with."""

    def __init__(self, bill: Bill, node: Node, before: Node | None, width: int, colour: bool) -> None:
        self._bill = bill
        self._node = node
        self._before = before
        self._width = max(width, _NARROWEST)
        self._colour = colour
        self._attributes = _attributes_of(node)

    def lines(self) -> Iterator[str]:
        node = self._node
        yield paint(f"Step {node.number} · {visible(node.title, 200)}", BOLD, self._colour)
        for text, hue in (*self._figures(), *self._remarks(), *self._identity()):
            yield from self._wrapped(text, hue)
        if node.operation == names.CHAT:
            yield from self._prompt()
        yield from self._content()

    def _figures(self) -> Iterator[tuple[str, int]]:
        node, spend = self._node, self._node.spend
        first_chunk_ms = node.call and node.call.first_chunk_ms
        times = duration(node.duration_ms), first_chunk_ms and f"first chunk after {duration(first_chunk_ms)}"
        yield joined((local_time(node.start_ns), *times, node.site and visible(node.site, 300))), _PLAIN
        if spend and (spend.priced_calls or spend.is_incomplete):
            calls = node.operation == names.INVOKE_AGENT and counted(spend.calls, "model call")
            yield joined((calls, _tokens(spend), total_cost(spend.as_json()))), _PLAIN

    def _remarks(self) -> Iterator[tuple[str, int]]:
        node = self._node
        _, notes, end = events_of_node(node, Shown(args=False))
        if end and outcome(end):
            yield outcome(end), RED if node.error else _PLAIN
        yield from lines_below(end)
        yield from ((remark, YELLOW) for remark in note_remarks(node, notes))

    def _identity(self) -> Iterator[tuple[str, int]]:
        node = self._node
        labels = labels_of(self._attributes)
        if labels:
            yield f"labels: {arguments(labels)}", _PLAIN
        if node.call and node.call.request_id:
            yield f"request {visible(node.call.request_id, 200)}", DIM
        if node.conversation:
            yield f"conversation {visible(node.conversation, 200)}", DIM
        yield f"trace {visible(node.trace_id)} · span {visible(node.span_id)}", DIM

    def _prompt(self) -> Iterator[str]:
        call, before = self._node.call, self._before
        if before:
            is_other = before.conversation != self._node.conversation
            yield from self._heading(
                f"Changed since step {before.number}" + ", of another conversation" * is_other
            )
            for text in (
                *self._change(before),
                *_changed_text(_attributes_of(before), self._attributes),
            ):
                yield from self._wrapped(text, _PLAIN)
        yield from self._heading("What the prompt held")
        blocks = self._bill.blocks_of(call, before.call if before else None) if call else []
        if blocks:
            yield from self._block_table(blocks)
            return
        sizes = {"message": names.MESSAGE_COUNT, "tool": names.TOOL_COUNT}
        counts = {noun: count_of(self._attributes, name) for noun, name in sizes.items()}
        known = (counted(count, noun) for noun, count in counts.items() if count is not None)
        yield joined((*known, "the span does not describe its blocks"))

    def _block_table(self, blocks: list[PromptBlock]) -> Iterator[str]:
        before = self._before
        rows = [
            ("block", "holds", "tokens", "billed", "status" if before else "", "breakpoint"),
            *_block_rows(blocks),
        ]
        places, kinds, tokens = (max(len(row[column]) for row in rows) for column in range(3))
        for position, (place, kind, count, billed, status, breakpoint) in enumerate(rows):
            since = f"{status:7} " if before else ""
            text = (
                f"{place:{places}} {kind:{kinds}} {count:>{tokens}} {billed:7} {since}{breakpoint}".rstrip()
            )
            hue = DIM if not position else YELLOW if before and status != "same" else _PLAIN
            yield paint(text, hue, self._colour)

    def _change(self, before: Node) -> Iterator[str]:
        call = self._node.call
        change = self._bill.change_of(call, before.call) if call and before.call else None
        if change is None:
            now, then = (node.spend.tokens_in if node.spend else 0 for node in (self._node, before))
            yield f"The prompt went from {then:,} to {now:,} tokens."
        else:
            yield prompt_change(change)

    def _content(self) -> Iterator[str]:
        attributes = self._attributes
        sections = {
            "Arguments": [("", attributes.get(names.TOOL_ARGUMENTS))],
            "Result": [("", attributes.get(names.TOOL_RESULT))],
            "Error": [("", self._node.step and self._node.step.status_message)],
            "Prompt": _prompt_texts(attributes),
            "Reply": [("", text) for _, text in _message_texts(attributes.get(names.OUTPUT_MESSAGES))],
        }
        for heading, texts in sections.items():
            texts = [(label, value) for label, value in texts if value not in (None, "")]
            if texts:
                yield from self._heading(heading)
            for label, value in texts:
                if label:
                    yield paint(visible(label, 200), CYAN, self._colour)
                for line in _as_text(value).expandtabs(4).replace("\r\n", "\n").split("\n"):
                    yield "  " + visible(line, 10 * len(line))
        if attributes.get(names.CONTENT_TRUNCATED):
            yield from ("", "The content was over the size limit, and was cut when it was saved.")
        elif CONTENT.isdisjoint(attributes) and self._node.operation != names.INVOKE_AGENT:
            yield from (
                "",
                paint("No content to show: it is saved only with --capture-content.", DIM, self._colour),
            )

    def _heading(self, text: str) -> tuple[str, str]:
        return "", paint(text, BOLD, self._colour)

    def _wrapped(self, text: str, hue: int) -> Iterator[str]:
        for line in textwrap.wrap(text, self._width, subsequent_indent="    ", break_on_hyphens=False):
            yield paint(line, hue, self._colour)


def _attributes_of(node: Node) -> Mapping[str, Any]:
    return node.step.attributes | parsed_messages(node.step.attributes) if node.step else {}


def _tokens(spend: Spend) -> str:
    read, written = spend.cache_read_tokens, spend.cache_write_tokens
    split = f" ({read:,} read, {written:,} written, {spend.tokens_in - read - written:,} fresh)"
    thinking = f" ({spend.thinking_tokens:,} thinking)" if spend.thinking_tokens else ""
    output = at_least(f"{spend.tokens_out:,}", spend.partial_calls)
    return f"{spend.tokens_in:,} in{split if read or written else ''} / {output} out{thinking}"


def _block_rows(blocks: list[PromptBlock]) -> Iterator[tuple[str, ...]]:
    """Small blocks in a row that are billed alike and have not changed are one row."""
    large = sum(block.tokens for block in blocks) * _LARGE_SHARE

    def likeness(block: PromptBlock) -> object:
        is_plain = block.status in ("same", "moved") and not block.breakpoint and block.tokens < large
        return (block.location.partition("[")[0], block.billed_as, block.status) if is_plain else block

    for _, group in groupby(blocks, likeness):
        alike = list(group)
        first, tokens = alike[0], sum(block.tokens for block in alike)
        if len(alike) >= _SHORTEST_FOLD:
            place = _range_of(first.location, alike[-1].location)
            yield place, counted(len(alike), "block"), f"{tokens:,}", first.billed_as, first.status, ""
            continue
        for block in alike:
            kind = block_name(block.kind, block.name)
            yield (
                visible(block.location),
                kind,
                f"{block.tokens:,}",
                block.billed_as,
                block.status,
                block.breakpoint or "",
            )


def _range_of(first: str, last: str) -> str:
    """Up to the first index that differs, as in `messages[3 to 9]`."""
    shared: list[str] = []
    for one, other in zip(first.split("]"), last.split("]"), strict=False):
        if one != other:
            return "]".join((*shared, f"{one} to {other.rpartition('[')[2]}]"))
        shared.append(one)
    return first


def _changed_text(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """The text around the first difference, if both steps have their content."""
    has_histories = _has_all_messages(old) and _has_all_messages(new)
    for (label, was), (_, now) in zip(_prompt_texts(old), _prompt_texts(new), strict=False):
        if was != now and (has_histories or label.startswith(("tools", "system"))):
            change = first_difference(was, now)
            yield f"In {visible(label)}, at character {change:,}:"
            for word, text in (("was", was), ("now", now)):
                excerpt = text_around(text, change, _AROUND_A_CHANGE, _AROUND_A_CHANGE)
                yield f"  {word}: {literal(excerpt, 12 * _AROUND_A_CHANGE)}"
            return


def _has_all_messages(attributes: Mapping[str, Any]) -> bool:
    """An agent's call has only the new ones, and a very long history only the latest."""
    return attributes.get(names.MESSAGE_COUNT) == len(
        list_of(structured(attributes.get(names.INPUT_MESSAGES)))
    )


def _prompt_texts(attributes: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each piece of a prompt with its place, in the order in which the model reads them."""
    tools = [
        fields_of(tool).get("name") for tool in list_of(structured(attributes.get(names.TOOL_DEFINITIONS)))
    ]
    system = structured(attributes.get(names.SYSTEM_INSTRUCTIONS))
    system_parts = [system] if isinstance(system, str) else list_of(system)
    is_whole = _has_all_messages(attributes)
    return [
        *([("tools", listed(tools, len(tools)))] if tools else ()),
        *((f"system[{index}]", _part_text(part)) for index, part in enumerate(system_parts)),
        *(
            (f"messages[{index}] {role}" if is_whole else f"{role} message", text)
            for index, (role, text) in enumerate(_message_texts(attributes.get(names.INPUT_MESSAGES)))
        ),
    ]


def _message_texts(messages: Any) -> list[tuple[str, str]]:
    messages = structured(messages)
    if isinstance(messages, str):
        return [("user", messages)]
    return [
        (
            str(message.get("role", "user")),
            "\n".join(map(_part_text, list_of(message.get("parts")))),
        )
        for message in map(fields_of, list_of(messages))
    ]


def _part_text(part: Any) -> str:
    fields = fields_of(part)
    match fields.get("type"):
        case "text":
            return _as_text(fields.get("content"))
        case "reasoning":
            return f"(thinking) {_as_text(fields.get('content'))}"
        case "tool_call":
            return f"(calls {fields.get('name')}) {_as_text(fields.get('arguments'), indent=None)}"
        case "tool_call_response":
            return f"(result) {_as_text(fields.get('response', fields.get('result')), indent=None)}"
    return _as_text(part, indent=None)


def _as_text(value: Any, indent: int | None = 2) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent, default=str)
    )
