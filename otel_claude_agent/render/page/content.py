"""Captured content, cut into pieces that each have a label and a text. scripts/messages.js shows them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.wording import visible
from otel_claude_agent.importers.json_values import DAMAGE, parsed
from otel_claude_agent.render.page.rows import RequestContent, Text
from otel_claude_agent.render.page.stores import START, Store, Texts
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import Attributes, count_of

_LONGEST_LINE = 100
_json = partial(json.dumps, ensure_ascii=False, default=str)
_each_as_text = msgspec.json.Decoder(list[msgspec.Raw]).decode


def text_form(value: Any) -> str:
    """A structure is JSON: on one line, if that is short."""
    if isinstance(value, str):
        return value
    line = _json(value)
    return line if len(line) <= _LONGEST_LINE else _json(value, indent=2)


class StepContent(NamedTuple):
    """The content of one step."""

    request: RequestContent | None
    pieces: list[int]
    preview: Text | None
    """A line of it for the list."""


class Content:
    """Stores each piece, message and history once, however often it was sent."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self.pieces = Store[tuple[Text, Text]]()
        self.messages = Store[tuple[int, ...]]()
        self.histories = Store[tuple[int, int]]()
        self._known_messages: dict[str | bytes, tuple[int, bool]] = {}
        self._tools_by_call: dict[str | None, str] = {}

    def of_tool(self, attributes: Attributes) -> StepContent:
        labels = {names.TOOL_ARGUMENTS: "arguments", names.TOOL_RESULT: "result"}
        given = {label: attributes[name] for name, label in labels.items() if name in attributes}
        arguments = given.get("arguments")
        pieces = [self._piece(label, value) for label, value in given.items()]
        return StepContent(None, pieces, self._preview(_json(arguments) if arguments else ""))

    def of_call(self, attributes: Attributes) -> StepContent:
        """A model call's request and reply, or what an agent was asked and answered."""
        replies = _listed(parsed(attributes.get(names.OUTPUT_MESSAGES)))
        parts = (fields_of(part) for reply in replies for part in list_of(fields_of(reply).get("parts")))
        said = [text_of(part.get("content")) for part in parts if part.get("type") == "text"]
        return StepContent(
            self._request(attributes),
            [piece for reply in replies for piece in self._pieces_of(reply)],
            self._preview(" ".join(filter(None, said))),
        )

    def _request(self, attributes: Attributes) -> RequestContent | None:
        system = _listed(attributes.get(names.SYSTEM_INSTRUCTIONS))
        messages = list(self._history_of(attributes.get(names.INPUT_MESSAGES)))
        if not system and not messages:
            return None
        preamble = [self._part("system", part) for part in system]
        if tools := _listed(attributes.get(names.TOOL_DEFINITIONS)):
            listed = ", ".join(text_form(fields_of(tool).get("name", tool)) for tool in tools)
            preamble.insert(0, self._piece("tools", listed))
        history = START
        for message, _ in messages:
            history = self.histories.add((history, message))
        count = count_of(attributes, names.MESSAGE_COUNT)
        has_reply = any(is_reply for _, is_reply in messages)
        skipped = max((count or 0) - len(messages), 0)
        return RequestContent(preamble, history, skipped, only_new=count is None and not has_reply)

    def _history_of(self, messages: Any) -> Iterator[tuple[int, bool]]:
        """Each message's index, and whether the model said it. One that was sent before is not parsed."""
        try:
            unparsed = _each_as_text(messages)
        except (TypeError, *DAMAGE):
            unparsed = None
        for message in _listed(parsed(messages)) if unparsed is None else unparsed:
            key = repr(message) if unparsed is None else bytes(message)
            if key not in self._known_messages:
                whole = message if isinstance(key, str) else parsed(key.decode(errors="replace"))
                is_reply = fields_of(whole).get("role") == "assistant"
                self._known_messages[key] = self.messages.add(self._pieces_of(whole)), is_reply
            yield self._known_messages[key]

    def _pieces_of(self, message: Any) -> tuple[int, ...]:
        fields = fields_of(message)
        role = visible(text_of(fields.get("role")) or "message")
        return tuple(self._part(role, part) for part in _listed(fields.get("parts", message)))

    def _part(self, role: str, part: Any) -> int:
        fields = fields_of(part)
        kind, call_id = text_of(fields.get("type")), text_of(fields.get("id"))
        match kind:
            case "text":
                return self._piece(role, fields.get("content", part))
            case "reasoning":
                return self._piece("thinking", fields.get("content", part))
            case "tool_call":
                tool = self._tools_by_call[call_id] = visible(text_of(fields.get("name")) or "a tool")
                return self._piece(f"call of {tool}", fields.get("arguments", ""))
            case "tool_call_response":
                tool = self._tools_by_call.get(call_id, "a tool")
                return self._piece(f"result of {tool}", fields.get("response", part))
        return self._piece(f"{role}: {visible(kind)}" if kind else role, part)

    def _piece(self, label: str, value: Any) -> int:
        return self.pieces.add((self._texts.add(label), self._texts.add_content(text_form(value))))

    def _preview(self, text: str) -> int | None:
        return self._texts.add_content(visible(" ".join(text[:400].split()), 120)) if text else None


def _listed(value: Any) -> list[Any]:
    """Another tracer may give one value where the conventions have a list."""
    return list(list_of(value)) or ([value] if value else [])
