"""OpenAI's chat completions format, as gateways serve Claude in it, translated into the Messages API's."""

import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from otel_claude_agent.core.fields import blocks_of, fields_of, list_of, text_of
from otel_claude_agent.wire import events
from otel_claude_agent.wire.events import Json, present
from otel_claude_agent.wire.framing import parse_json

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_DATA_URL = re.compile(r"data:([^;,]*);base64,")
_SAME_PARAMETERS = ("model", "stream", "temperature", "top_p", "top_k", "thinking", "cache_control")


def request_of(body: Mapping[str, Any]) -> Json:
    """Gateways put every system message before the conversation, and a turn's results in one message."""
    system: list[Json] = []
    messages: list[Json] = []
    last_role = None
    for message in map(fields_of, list_of(body.get("messages"))):
        role, blocks = message.get("role"), _blocks(message)
        if role in ("system", "developer"):
            system += blocks
        elif role == last_role == "tool":
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": "user" if role == "tool" else role, "content": blocks})
        last_role = role
    stop, answer_format = body.get("stop"), body.get("response_format")
    return present(
        **{name: body.get(name) for name in _SAME_PARAMETERS},
        max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
        stop_sequences=[stop] if isinstance(stop, str) else stop,
        output_config=present(effort=body.get("reasoning_effort"), format=answer_format) or None,
        tools=[_tool(fields_of(tool)) for tool in list_of(body.get("tools"))] or None,
        tool_choice=_tool_choice(body.get("tool_choice")),
        system=system or None,
        messages=messages,
    )


def message_of(body: Mapping[str, Any]) -> Json:
    choice = _first_choice(body)
    content = _blocks(fields_of(choice.get("message")))
    return {
        "id": body.get("id"),
        "model": body.get("model"),
        "content": content,
        "stop_reason": _stop_reason(choice, any(block.get("type") == "tool_use" for block in content)),
        "usage": _usage(body.get("usage")),
    }


class ChatStream:
    """Translates a stream of chat completion chunks into the Messages API's events.

    The usage comes after the finish reason, and only if the request or the gateway asks for it.
    """

    def __init__(self) -> None:
        self._indexes: dict[Hashable, int] = {}
        """The place of each block among the message's: the text, the thinking, and each tool call."""
        self._last_call: Hashable = None
        self._has_begun = False
        self.has_finished = False

    def translate(self, chunk: Mapping[str, Any]) -> Iterator[Json]:
        if not self._has_begun and (chunk.get("id") or chunk.get("model")):
            self._has_begun = True
            yield events.message_start(id=chunk.get("id"), model=chunk.get("model"))
        choice = _first_choice(chunk)
        delta = fields_of(choice.get("delta"))
        for kind, piece in (("thinking", _reasoning(delta)), ("text", text_of(delta.get("content")))):
            if piece:
                yield from self._start(kind, {"type": kind, kind: ""})
                yield events.block_delta(self._indexes[kind], f"{kind}_delta", piece)
        for call in map(fields_of, list_of(delta.get("tool_calls"))):
            yield from self._tool_call(call)
        if stop_reason := _stop_reason(choice, self._last_call is not None):
            if not self.has_finished:
                yield from map(events.block_stop, self._indexes.values())
            self.has_finished = True
            yield events.message_delta(stop_reason)
        if usage := _usage(chunk.get("usage") or choice.get("usage")):
            yield events.message_delta(usage=usage)
        if error := chunk.get("error"):
            yield {"type": "error", "error": error}

    def done(self) -> Iterator[Json]:
        """For the line that ends a stream, which some gateways send with no finish reason before it."""
        if not self.has_finished:
            yield from self.translate({"choices": [{"finish_reason": "stop"}]})
        yield events.MESSAGE_STOP

    def _tool_call(self, call: Mapping[str, Any]) -> Iterator[Json]:
        # A call's first piece has its id, and the others its index. Some gateways give every call index 0.
        position = "index", str(call.get("index"))
        if call_id := text_of(call.get("id")):
            self._last_call = "id", call_id
            yield from self._start(self._last_call, {**_tool_use(call), "input": {}})
            self._indexes[position] = self._indexes[self._last_call]
        index = self._indexes.get(position, self._indexes.get(self._last_call))
        yield events.block_delta(index, "input_json_delta", fields_of(call.get("function")).get("arguments"))

    def _start(self, key: Hashable, block: Json) -> Iterator[Json]:
        if key not in self._indexes:
            self._indexes[key] = len(self._indexes)
            yield events.block_start(self._indexes[key], block)


def _first_choice(body: Mapping[str, Any]) -> Mapping[str, Any]:
    choices = map(fields_of, list_of(body.get("choices")))
    return next((choice for choice in choices if not choice.get("index")), {})


def _stop_reason(choice: Mapping[str, Any], calls_tools: bool) -> str | None:
    reason = text_of(choice.get("finish_reason"))
    return "tool_use" if calls_tools and reason == "stop" else _STOP_REASONS.get(reason or "", reason)


def _reasoning(message: Mapping[str, Any]) -> str | None:
    return text_of(message.get("reasoning_content") or message.get("reasoning"))


def _usage(reported: Any) -> Json | None:
    """`prompt_tokens` includes the cached ones."""
    if not (usage := fields_of(reported)):
        return None
    details = fields_of(usage.get("prompt_tokens_details"))
    total = _count(usage.get("prompt_tokens"))
    read = _count(details.get("cached_tokens"), usage.get("cache_read_input_tokens"))
    written = _count(*_counts_of_writes(usage))
    thinking = _count(fields_of(usage.get("completion_tokens_details")).get("reasoning_tokens"))
    counts = present(
        # A total that is too small to hold them is from a gateway that leaves them out.
        input_tokens=next((fresh for fresh in (total - read - written, total - read) if fresh >= 0), total),
        output_tokens=usage.get("completion_tokens"),
        cache_read_input_tokens=read,
        cache_creation_input_tokens=written if _counts_of_writes(usage) else None,
        cache_creation=details.get("cache_creation_token_details") or usage.get("cache_creation"),
        output_tokens_details={"thinking_tokens": thinking},
    )
    # The rest may hold the gateway's cost.
    return {**usage, **counts}


def _counts_of_writes(usage: Mapping[str, Any]) -> list[Any]:
    """Each gateway has its own name for the tokens that were written to the cache, and some have none."""
    details = fields_of(usage.get("prompt_tokens_details"))
    counts = (
        details.get("cache_write_tokens"),
        details.get("cache_creation_tokens"),
        usage.get("cache_creation_input_tokens"),
    )
    return [count for count in counts if count is not None]


def _count(*candidates: Any) -> int:
    return next((count for count in candidates if type(count) is int and count > 0), 0)


def _blocks(message: Mapping[str, Any]) -> list[Json]:
    content = message.get("content")
    blocks = [_part(fields_of(part)) for part in blocks_of(content or ())]
    breakpoint = message.get("cache_control")
    if message.get("role") == "tool":
        for block in blocks:
            breakpoint = block.pop("cache_control", breakpoint)
        blocks = [{"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": blocks}]
    if thought := _reasoning(message):
        blocks.insert(0, {"type": "thinking", "thinking": thought})
    blocks += [_tool_use(fields_of(call)) for call in list_of(message.get("tool_calls"))]
    if breakpoint and blocks:
        blocks[-1]["cache_control"] = breakpoint
    return blocks


def _part(part: Mapping[str, Any]) -> Json:
    breakpoint = part.get("cache_control")
    if part.get("type") == "image_url":
        url = text_of(part.get("image_url")) or fields_of(part.get("image_url")).get("url")
        return present(type="image", source=_source(url), cache_control=breakpoint)
    if part.get("type") == "file":
        file = fields_of(part.get("file"))
        source = _source(file["file_data"]) if "file_data" in file else {**file, "type": "file"}
        return present(type="document", source=source, cache_control=breakpoint)
    return dict(part)


def _source(url: Any) -> Json:
    if isinstance(url, str) and (found := _DATA_URL.match(url)):
        return {"type": "base64", "media_type": found[1], "data": url[found.end() :]}
    return {"type": "url", "url": url}


def _tool_use(call: Mapping[str, Any]) -> Json:
    function = fields_of(call.get("function"))
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str) and (parsed := parse_json(arguments)) is not None:
        arguments = parsed
    breakpoint = call.get("cache_control")
    return present(
        type="tool_use",
        id=call.get("id"),
        name=function.get("name"),
        input=arguments,
        cache_control=breakpoint,
    )


def _tool(tool: Mapping[str, Any]) -> Json:
    if not (function := fields_of(tool.get("function"))):
        return dict(tool)
    return present(
        name=function.get("name"),
        description=function.get("description"),
        input_schema=function.get("parameters"),
        cache_control=tool.get("cache_control") or function.get("cache_control"),
    )


def _tool_choice(choice: Any) -> Json | None:
    if isinstance(choice, str):
        return {"type": "any" if choice == "required" else choice}
    name = fields_of(fields_of(choice).get("function")).get("name")
    return {"type": "tool", "name": name} if name else None
