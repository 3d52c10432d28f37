"""The text of a transcript as attributes, masked. Nobody chose to save it, so it is read only on request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any

import msgspec

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.records import CallRecord, ToolRecord
from otel_claude_agent.importers.json_values import decode_leniently
from otel_claude_agent.spans import names
from otel_claude_agent.spans.content import parts_of, tool_output
from otel_claude_agent.spans.masking import Scrubber

_Part = Mapping[str, Any]


class TranscriptContent:
    """Adds the attributes in `wanted` to the records of one file. `agent` is any key for whose row it is."""

    def __init__(self, wanted: Container[str]) -> None:
        self._wanted = wanted
        self._new_messages: dict[object, list[_Part]] = defaultdict(list)
        self._setups: dict[str | None, dict[str, list[_Part]]] = {}
        """By the hash of a shape: its system prompt and its tools' names."""

    def add_shape(self, shape_hash: str | None, shape: msgspec.Raw) -> None:
        if names.SYSTEM_INSTRUCTIONS in self._wanted:
            get = fields_of(_decoded(shape)).get
            tools: list[_Part] = [
                {"name": text_of(fields_of(each).get("name"))} for each in list_of(get("tools"))
            ]
            system: list[_Part] = list(parts_of(get("system"), Scrubber()))
            self._setups[shape_hash] = {names.SYSTEM_INSTRUCTIONS: system, names.TOOL_DEFINITIONS: tools}

    def add_question(self, agent: object, line: bytes, *, has_results: bool) -> None:
        if names.INPUT_MESSAGES in self._wanted:
            parts = list(parts_of(_content_of(line), Scrubber()))
            self._new_messages[agent].append({"role": "tool" if has_results else "user", "parts": parts})

    def begin_call(self, agent: object, call: CallRecord, shape_hash: str | None) -> None:
        if names.INPUT_MESSAGES in self._wanted:
            call.extra[names.INPUT_MESSAGES] = self._new_messages.pop(agent, [])
        call.extra |= self._setups.get(shape_hash, {})

    def add_answer(self, call: CallRecord, line: bytes) -> None:
        if names.OUTPUT_MESSAGES in self._wanted:
            reply = call.extra.setdefault(names.OUTPUT_MESSAGES, [{"role": "assistant", "parts": []}])
            reply[0]["parts"] += parts_of(_content_of(line), Scrubber())

    def begin_tool(self, tool: ToolRecord, arguments: msgspec.Raw) -> None:
        if names.TOOL_ARGUMENTS in self._wanted:
            tool.extra[names.TOOL_ARGUMENTS] = Scrubber().value(_decoded(arguments))

    def end_tool(self, tool: ToolRecord, result: msgspec.Raw) -> None:
        if names.TOOL_RESULT in self._wanted:
            output = tool_output(_decoded(result), Scrubber())
            if tool.failure:
                tool.failure.message = text_of(output)
            elif output is not None:
                tool.extra[names.TOOL_RESULT] = output


def _decoded(text: msgspec.Raw | bytes) -> Any:
    return decode_leniently(msgspec.json.decode, bytes(text)) if text else None


def _content_of(line: bytes) -> Any:
    return fields_of(_decoded(line[line.index(b"{") :]).get("message")).get("content")
