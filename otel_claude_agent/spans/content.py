"""Prompts and replies as span attributes: in the conventions' shape, as JSON text, within a budget."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.wording import first_difference, text_around
from otel_claude_agent.spans import names
from otel_claude_agent.spans.masking import MAX_DEPTH, VALUE_BUDGET, Scrubber

if TYPE_CHECKING:
    from otel_claude_agent.core.records import Verdict

REQUEST_BUDGET = 1_000_000
"""Bytes for the system prompt and the messages. Past it, the oldest messages are left out."""


_SYSTEM_PROMPT = "(system prompt)"
_MEMO_MESSAGES, _MEMO_BYTES = 20_000, 16_000_000
_CONTENT_AND_ITS_MARKS = names.CONTENT | {names.CONTENT_TRUNCATED, names.TOOL_DESCRIPTION}


def as_attribute(value: Any) -> str:
    """Text as it is, and a structure as JSON, since most backends drop or garble structured values."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def structured(value: Any) -> Any:
    """The reverse of `as_attribute`."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
    return value


def without_content(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a span's attributes as they would be with content capture off."""
    kept = dict(attributes)
    for name in _CONTENT_AND_ITS_MARKS.intersection(kept):
        del kept[name]
    return kept


class _Converted(NamedTuple):
    """A message in the conventions' shape."""

    original: Any
    """A copy of it as the program gave it, by which it is known again."""
    json: str
    size: int
    cut: bool


class ContentCapture:
    """Where captured content goes, and how it is masked."""

    def __init__(self, on_spans: bool, on_events: bool, redact: Callable[[str], str] | None) -> None:
        self.on_spans, self.on_events = on_spans, on_events
        self.is_captured = on_spans or on_events
        self._redact = redact
        self._memo: Recent[Any, _Converted] = Recent(_MEMO_MESSAGES, _MEMO_BYTES)

    def scrubber(self, budget: int = VALUE_BUDGET) -> Scrubber:
        return Scrubber(budget, self._redact)

    def of_request(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes for a request's system prompt, messages and tools."""
        attributes: dict[str, Any] = {}
        left, cut = REQUEST_BUDGET, False
        # The user's rule may change its mind about a text, and a thread's messages are not sent again.
        remembers = self._redact is None and type(params.get("thread")) is not dict
        convert = self._convert_once if remembers else self._convert
        if system := params.get("system"):
            _, attributes[names.SYSTEM_INSTRUCTIONS], size, cut = convert(
                {"role": _SYSTEM_PROMPT, "content": system}
            )
            left -= size
        messages = []
        for original in reversed(list_of(params.get("messages"))):
            _, message, size, was_cut = convert(original)
            left -= size
            cut = cut or was_cut or left < 0
            if left < 0:
                break
            messages.append(message)
        if messages:
            attributes[names.INPUT_MESSAGES] = f"[{','.join(reversed(messages))}]"
        if tools := list_of(params.get("tools")):
            attributes[names.TOOL_DEFINITIONS] = as_attribute(
                [_definition(fields_of(tool)) for tool in tools]
            )
        if cut:
            attributes[names.CONTENT_TRUNCATED] = True
        return attributes

    def of_response(self, content: Sequence[Any] | str, finish_reason: str | None) -> dict[str, Any]:
        """The attributes for a reply."""
        scrubber = self.scrubber()
        message = {"role": "assistant", "parts": parts_of(content, scrubber)}
        if finish_reason:
            message["finish_reason"] = finish_reason
        attributes: dict[str, Any] = {names.OUTPUT_MESSAGES: as_attribute([message])}
        if scrubber.cut:
            attributes[names.CONTENT_TRUNCATED] = True
        return attributes

    def _convert_once(self, original: Any) -> _Converted:
        """Convert a message only once: each turn repeats the history, and masking is slow."""
        try:
            key = content = original["content"]
            if type(content) is not str:
                last = content[-1]
                key = last.get("id") or last.get("text") or (last["tool_use_id"],)
            known = self._memo.get(key)
            if known is None or known.original != original:
                known = self._convert(original, _snapshot(original, 0))
                if not known.cut:
                    self._memo.put(key, known, 2 * known.size)
            return known
        except (_NotPlainError, LookupError, TypeError, AttributeError):
            return self._convert(original)

    def _convert(self, original: Any, snapshot: Any = None) -> _Converted:
        """Convert a message. With `_SYSTEM_PROMPT` for its role, the result is its parts alone."""
        fields, scrubber = fields_of(original), self.scrubber()
        parts = parts_of(fields.get("content"), scrubber)
        role = text_of(fields.get("role")) or "user"
        if parts and parts[0]["type"] == parts[-1]["type"] == "tool_call_response":
            role = "tool"
        value = parts if fields.get("role") == _SYSTEM_PROMPT else {"role": role, "parts": parts}
        return _Converted(snapshot, as_attribute(value), VALUE_BUDGET - scrubber.left, scrubber.cut)


class _NotPlainError(Exception):
    """A message holds something that cannot be copied and compared cheaply."""


def _definition(tool: Mapping[str, Any]) -> dict[str, str]:
    kind = text_of(tool.get("type")) or "custom"
    return {
        "type": "function" if kind == "custom" else f"anthropic.{kind}",
        "name": text_of(tool.get("name")) or kind,
    }


def _snapshot(value: Any, depth: int) -> Any:
    """A copy that the program's later edits cannot reach."""
    kind = type(value)
    if kind is str or value is None or kind in (int, bool, float):
        return value
    if depth < MAX_DEPTH:
        # Binary payloads are not converted, so the memo's budget would not see them.
        if kind is dict and "data" not in value:
            return {
                key: item if type(item) is str else _snapshot(item, depth + 1) for key, item in value.items()
            }
        if kind is list:
            return [_snapshot(item, depth + 1) for item in value]
    raise _NotPlainError


Part = dict[str, Any]

_NESTING_OF_A_PART = 2


def parts_of(content: Any, scrubber: Scrubber) -> tuple[Part, ...]:
    """A message's content as the parts that OpenTelemetry's conventions define."""
    if isinstance(content, str):
        return ({"type": "text", "content": scrubber.text(content)},)
    return tuple([_part(fields_of(block), scrubber) for block in list_of(content) if scrubber.has_room()])


def tool_output(content: Any, scrubber: Scrubber) -> Any:
    """A tool's result. Text stays text, unless it is a JSON object or list."""
    blocks = list_of(content)
    if len(blocks) == 1 and fields_of(blocks[0]).get("type") == "text":
        content = fields_of(blocks[0]).get("text")
    return scrubber.value(_parsed(content, scrubber), _NESTING_OF_A_PART)


def _parsed(content: Any, scrubber: Scrubber) -> Any:
    if isinstance(content, str) and content.startswith(("{", "[")) and len(content) < scrubber.left // 4:
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            pass
    return content


def _part(block: Mapping[str, Any], scrubber: Scrubber) -> Part:
    kind = text_of(block.get("type")) or "unknown"
    match kind:
        case "text":
            return {"type": "text", "content": scrubber.field(block, "text")}
        case "tool_use":
            arguments = scrubber.value(block.get("input"), _NESTING_OF_A_PART)
            return {
                "type": "tool_call",
                "id": scrubber.field(block, "id"),
                "name": scrubber.field(block, "name"),
                "arguments": arguments,
            }
        case "tool_result":
            response = tool_output(block.get("content"), scrubber)
            return {
                "type": "tool_call_response",
                "id": scrubber.field(block, "tool_use_id"),
                "response": response,
            }
        case "thinking":
            return {"type": "reasoning", "content": scrubber.field(block, "thinking")}
        case "compaction":
            return {"type": "compaction", "content": scrubber.field(block, "content")}
        case "server_tool_use" | "mcp_tool_use":
            call = _details(block, "input", scrubber)
            return {
                "type": "server_tool_call",
                "id": scrubber.field(block, "id"),
                "name": scrubber.field(block, "name"),
                "server_tool_call": call,
            }
        case "image" | "document":
            return _media(kind, fields_of(block.get("source")), scrubber)
    if kind.endswith("_tool_result"):
        outcome = _details(block, "content", scrubber)
        return {
            "type": "server_tool_call_response",
            "id": scrubber.field(block, "tool_use_id"),
            "server_tool_call_response": outcome,
        }
    given = {key: value for key, value in block.items() if value is not None}
    return {
        **scrubber.value(given, _NESTING_OF_A_PART),
        "type": f"anthropic.{scrubber.field(block, 'type') or kind}",
    }


def _details(block: Mapping[str, Any], key: str, scrubber: Scrubber) -> Part:
    return {"type": scrubber.field(block, "type"), key: scrubber.value(block.get(key), _NESTING_OF_A_PART)}


def _media(modality: str, source: Mapping[str, Any], scrubber: Scrubber) -> Part:
    """An image or a document. Its binary data is left out."""
    if url := text_of(source.get("url")):
        return {"type": "uri", "modality": modality, "uri": scrubber.text(url)}
    if file_id := text_of(source.get("file_id")):
        return {"type": "file", "modality": modality, "file_id": scrubber.text(file_id)}
    if source.get("type") == "text":
        return {"type": "text", "content": scrubber.field(source, "data")}
    mime_type = text_of(source.get("media_type"))
    return {
        "type": "blob",
        "modality": modality,
        **({"mime_type": scrubber.text(mime_type)} if mime_type else {}),
    }


_SHOWN_EACH_SIDE = 24
_MASKED_EACH_SIDE = 8192


def excerpt_of_change(verdict: Verdict, content: ContentCapture) -> tuple[str, str] | None:
    """The masked text around the change behind a cache miss, as it was and as it is."""
    if verdict.texts is None:
        return None
    # A wide window is masked before the narrow one is cut, since the change may lie inside a secret.
    offset = verdict.offset or 0
    window = slice(max(0, offset - _MASKED_EACH_SIDE), offset + _MASKED_EACH_SIDE)
    before, after = (content.scrubber().text(text.decode()[window]) for text in verdict.texts)
    change = first_difference(before, after)
    if change >= min(len(before), len(after)) and (before == after or change > offset - window.start):
        return None
    around = change, _SHOWN_EACH_SIDE, _SHOWN_EACH_SIDE
    return text_around(before, *around), text_around(after, *around)
