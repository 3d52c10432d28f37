"""Prompts and replies as span attributes, in the conventions' structured form and within a budget."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.genai import names
from otel_claude_agent.genai.parts import parts_of
from otel_claude_agent.genai.runtime import runtime
from otel_claude_agent.genai.scrubbing import MAX_DEPTH, VALUE_BUDGET, Scrubber

REQUEST_BUDGET = 1_000_000
"""Bytes for the system prompt and the messages. Past it, the oldest messages are left out."""
_MEMO_BUDGET = 8_000_000
_ENTRY_COST = 500


class _Converted(NamedTuple):
    original: Any
    message: dict[str, Any]
    size: int
    cut: bool


class _Memo:
    """A history is sent again with every turn, and masking is the dear part, so each message is done once."""

    def __init__(self) -> None:
        self.recent: dict[Any, _Converted] = {}
        self.older: dict[Any, _Converted] = {}
        self.size = 0
        self.redact = runtime.redact

    def keep(self, key: Any, converted: _Converted) -> None:
        self.size += converted.size + _ENTRY_COST
        if self.size > _MEMO_BUDGET:
            self.older, self.recent, self.size = self.recent, {}, 0
        self.recent[key] = converted


class _NotPlainError(Exception):
    """A message holds something that cannot be copied and compared cheaply."""


_memo = _Memo()


def request_content(params: Mapping[str, Any]) -> dict[str, Any]:
    global _memo
    if _memo.redact is not runtime.redact:
        _memo = _Memo()
    attributes: dict[str, Any] = {}
    left, cut = REQUEST_BUDGET, False
    if system := params.get("system"):
        _, instructions, size, cut = _convert({"role": "system", "content": system})
        attributes[names.SYSTEM_INSTRUCTIONS] = instructions["parts"]
        left -= size
    messages = []
    # The server holds a thread's history, so its messages are not sent again.
    convert = _convert_anew if type(params.get("thread")) is dict else _convert
    for original in reversed(list_of(params.get("messages"))):
        _, message, size, was_cut = convert(original)
        left -= size
        cut = cut or was_cut or left < 0
        if left < 0:
            break
        messages.append(message)
    if messages:
        attributes[names.INPUT_MESSAGES] = tuple(reversed(messages))
    if tools := list_of(params.get("tools")):
        attributes[names.TOOL_DEFINITIONS] = tuple([_definition(fields_of(tool)) for tool in tools])
    if cut:
        attributes[names.CONTENT_TRUNCATED] = True
    return attributes


def response_content(content: Sequence[Any] | str, finish_reason: str | None) -> dict[str, Any]:
    scrubber = Scrubber()
    message = {"role": "assistant", "parts": parts_of(content, scrubber)}
    if finish_reason:
        message["finish_reason"] = finish_reason
    attributes: dict[str, Any] = {names.OUTPUT_MESSAGES: (message,)}
    if scrubber.cut:
        attributes[names.CONTENT_TRUNCATED] = True
    return attributes


def _definition(tool: Mapping[str, Any]) -> dict[str, str]:
    kind = text_of(tool.get("type")) or "custom"
    return {
        "type": "function" if kind == "custom" else f"anthropic.{kind}",
        "name": text_of(tool.get("name")) or kind,
    }


def _convert(original: Any) -> _Converted:
    try:
        key = content = original["content"]
        if type(content) is not str:
            last = content[-1]
            key = last.get("id") or last.get("text") or (last["tool_use_id"],)
        known = _memo.recent.get(key)
        if known is not None and known.original == original:
            return known
        known = _memo.older.get(key)
        if known is None or known.original != original:
            known = _convert_anew(original, _snapshot(original, 0))
        if not known.cut:
            _memo.keep(key, known)
        return known
    except (_NotPlainError, LookupError, TypeError, AttributeError):
        return _convert_anew(original)


def _convert_anew(original: Any, snapshot: Any = None) -> _Converted:
    fields = fields_of(original)
    scrubber = Scrubber()
    parts = parts_of(fields.get("content"), scrubber)
    role = text_of(fields.get("role")) or "user"
    if parts and parts[0]["type"] == parts[-1]["type"] == "tool_call_response":
        role = "tool"
    return _Converted(snapshot, {"role": role, "parts": parts}, VALUE_BUDGET - scrubber.left, scrubber.cut)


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
