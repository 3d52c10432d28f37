"""Request bodies to prompts. Bytes that a recent body had in the same place are compared, not parsed."""

from __future__ import annotations

from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.likeness import SKETCHED_BYTES, sketch_of
from otel_claude_agent.cache.prompt import (
    EMPTY,
    MESSAGES,
    SYSTEM,
    TOOLS,
    Block,
    Breakpoint,
    CacheParameters,
    Prefix,
    Prompt,
)
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, ONE_HOUR_NS
from otel_claude_agent.core.fields import blocks_of

MAX_BODY_BYTES = 16 * 2**20
MAX_BLOCKS = 20_000
BLOCK_MEMORY_BYTES = 600
MEDIA_BYTES = 6000
"""An image's tokens do not grow with its encoding: it weighs about this much text."""

_FRAMING_BYTES = 16
_PLAIN_SETTINGS = ("speed", "thinking", "tool_choice", "output_format", "mcp_servers", "inference_geo")
_SERVER_TOOLS = ("web_", "code_execution", "tool_search", "advisor", "mcp_toolset")
_SKETCHED_KINDS = ("system", "user", "document")
_UNMARKABLE_KINDS = ("thinking",)
_FRAMES_TRIED = 4
_CONVERSATIONS_TRIED = 8
_OPENING_BYTES = 96

_decode = msgspec.json.decode
_encode = msgspec.json.encode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


class _Row(Struct, frozen=True):
    """A section so far, with what its blocks say about the whole prompt."""

    prefix: Prefix
    breakpoints: tuple[Breakpoint, ...] = ()
    features: frozenset[str] = frozenset()
    """Any of `images`, `citations`, `server_tools` and `compaction`."""


_NO_ROW = _Row(EMPTY)


class _Frame(Struct, frozen=True):
    """All of a body but its messages."""

    head: bytes
    tail: bytes
    tools: _Row
    system: _Row
    settings: tuple[tuple[str, int], ...]
    automatic_breakpoint: Any
    has_server_tools: bool
    is_edited: bool
    other_parameters: int


class _Conversation(Struct, frozen=True):
    """The messages of a recent body, so that the next turn's need not be parsed again."""

    text: memoryview
    """The JSON of the messages, without the brackets."""
    ends: list[int]
    rows: list[_Row]
    """`ends[n]` and `rows[n]` are the offset and the row after n messages."""


_NO_CONVERSATION = _Conversation(memoryview(b""), [0], [_NO_ROW])


class PromptReader:
    """Safe to use from any thread. It holds on to about 32 MB of recent bodies at most."""

    def __init__(self) -> None:
        self._frames: tuple[_Frame, ...] = ()
        self._sections: Generations[_Row] = Generations(MAX_BODY_BYTES // 4)
        self._conversations: Generations[tuple[_Conversation, ...]] = Generations(MAX_BODY_BYTES // 2)
        self._lists: Generations[tuple[list[bytes], list[_Row]]] = Generations(MAX_BODY_BYTES // 2)
        self._settings: Generations[CacheParameters] = Generations(256)

    def read(
        self,
        body: bytes,
        betas: str | None = None,
        thread: Prompt | None = None,
        listed: list[bytes] | None = None,
    ) -> tuple[Prompt, int] | None:
        """The prompt, and about how many bytes of memory are new in it.

        `thread` is what the server already holds, for a request that only adds to it. `listed` is the JSON of
        each message, for a body that leaves them out. The result is None for a body that is not a request, or
        is past the limits.
        """
        if len(body) > MAX_BODY_BYTES:
            return None
        try:
            frame, messages, new_bytes = self._read_parts(body)
            if listed:
                messages, listed_bytes = self._read_listed(listed)
                new_bytes += listed_bytes
        except (ValueError, RecursionError):
            return None
        tools, system = frame.tools.prefix, frame.system.prefix
        breakpoints = [*frame.tools.breakpoints, *frame.system.breakpoints, *messages.breakpoints]
        features = messages.features
        prompt = Prompt(
            tools,
            system,
            messages.prefix,
            breakpoints,
            self._settings_of(frame, features, betas),
            frame.has_server_tools,
            frame.is_edited or "compaction" in features,
            frame.other_parameters,
        )
        if thread is not None:
            _continue_thread(prompt, thread)
        if frame.automatic_breakpoint is not None:
            _mark_last_block(prompt, _lifetime(frame.automatic_breakpoint))
        return prompt, new_bytes

    def _read_parts(self, body: bytes) -> tuple[_Frame, _Row, int]:
        for frame in self._frames:
            if body.endswith(frame.tail) and body.startswith(frame.head):
                try:
                    return frame, *self._read_messages(body, len(frame.head), len(body) - len(frame.tail))
                except msgspec.DecodeError:
                    break  # More than messages lies between the two.
        frame, frame_bytes = self._read_frame(body)
        if len(body) < MAX_BODY_BYTES // _FRAMES_TRIED:
            self._frames = (frame, *self._frames[: _FRAMES_TRIED - 1])
        messages, new_bytes = self._read_messages(body, len(frame.head), len(body) - len(frame.tail))
        return frame, messages, frame_bytes + new_bytes

    def _read_frame(self, body: bytes) -> tuple[_Frame, int]:
        fields = _decode_fields(body)
        messages = memoryview(fields.pop("messages", b""))
        if bytes(messages[:1]) != b"[":
            raise ValueError("A request has a list of messages.")
        start = body.find(messages[:_OPENING_BYTES])
        while not body.startswith(messages, start):
            start = body.index(messages[:_OPENING_BYTES], start + 1)
        tools, tool_bytes = self._read_section(TOOLS, bytes(fields.pop("tools", b"null")))
        system, system_bytes = self._read_section(SYSTEM, bytes(fields.pop("system", b"null")))
        rest = {name: _decode(value) for name, value in fields.items()}
        breakpoint = rest.get("cache_control")
        frame = _Frame(
            body[: start + 1],
            body[start + len(messages) - 1 :],
            tools,
            system,
            _hash_settings(rest),
            breakpoint if isinstance(breakpoint, dict) else None,
            "server_tools" in tools.features or bool(rest.get("mcp_servers")),
            _clears_context(rest.get("context_management")),
            _digest(_encode(rest)),
        )
        return frame, tool_bytes + system_bytes

    def _read_section(self, section: int, text: bytes) -> tuple[_Row, int]:
        if (row := self._sections.get((section, text))) is not None:
            return row, 0
        row = _NO_ROW
        for index, part in enumerate(_parts(_decode(text))):
            # A deferred tool stays out of the prompt until the model finds it.
            if not part.get("defer_loading"):
                row = _add_block(row, section, "system", part, index - row.prefix.message)
        new_bytes = len(text) + row.prefix.count * BLOCK_MEMORY_BYTES
        self._sections.spend(len(text) + new_bytes)
        self._sections[section, text] = row
        return row, new_bytes

    def _read_messages(self, body: bytes, start: int, end: int) -> tuple[_Row, int]:
        if end == start:
            return _NO_ROW, 0
        if end < start:
            raise msgspec.DecodeError("The head and the tail overlap.")
        opening = body[start : min(end, start + _OPENING_BYTES)]
        alike = self._conversations.get(opening) or ()
        earlier, kept = _closest(alike, body, start, end) if alike else (_NO_CONVERSATION, 0)
        ends, rows = earlier.ends[: kept + 1], earlier.rows[: kept + 1]
        view, offset, row = memoryview(body), start + ends[-1], rows[-1]
        # The 0 stands for the messages that are known, so that the comma after them parses.
        for text in _decode_items(b"".join((b"[0" if kept else b"[", view[offset:end], b"]")))[bool(kept) :]:
            offset = body.index(b"{", offset) + len(text)
            row = _add_message(row, _decode(text), len(rows) - 1)
            ends.append(offset - start)
            rows.append(row)
        new_bytes = ends[-1] - ends[kept] + (row.prefix.count - rows[kept].prefix.count) * BLOCK_MEMORY_BYTES
        if len(ends) <= 2:
            return row, new_bytes  # Most first messages get no second, so their bodies are not worth holding.
        # A breakpoint that moved on changes the last messages, so that much may differ in the next turn.
        if kept and kept >= len(earlier.ends) - 4:
            alike = tuple(other for other in alike if other is not earlier)
        self._conversations.spend(len(body) + new_bytes)
        latest = _Conversation(view[start:end], ends, rows)
        self._conversations[opening] = (latest, *alike[: _CONVERSATIONS_TRIED - 1])
        return row, new_bytes

    def _read_listed(self, messages: list[bytes]) -> tuple[_Row, int]:
        earlier, rows = self._lists.get(messages[0]) or ([], [_NO_ROW])
        kept = min(len(earlier), len(messages))
        step = 1
        while earlier[:kept] != messages[:kept]:
            kept, step = max(kept - step, 0), step * 2
        rows = rows[: kept + 1]
        for text in messages[kept:]:
            rows.append(_add_message(rows[-1], _decode(text), len(rows) - 1))
        new_blocks = rows[-1].prefix.count - rows[kept].prefix.count
        new_bytes = sum(map(len, messages[kept:])) + new_blocks * BLOCK_MEMORY_BYTES
        self._lists.spend(new_bytes)
        self._lists[messages[0]] = messages, rows
        return rows[-1], new_bytes

    def _settings_of(self, frame: _Frame, features: frozenset[str], betas: str | None) -> CacheParameters:
        key = (frame.settings, features, betas)
        if (settings := self._settings.get(key)) is None:
            values = dict(frame.settings) | {name: 1 for name in ("images", "citations") if name in features}
            if betas:
                values["betas"] = _digest(_encode(sorted(beta.strip() for beta in betas.split(","))))
            self._settings.spend(1)
            self._settings[key] = settings = CacheParameters(values)
        return settings


def _closest(
    conversations: tuple[_Conversation, ...], body: bytes, start: int, end: int
) -> tuple[_Conversation, int]:
    """The one with the most leading messages in the body, and how many."""
    best, most = _NO_CONVERSATION, 0
    for conversation in conversations:
        text, ends = conversation.text, conversation.ends
        low, high = 0, len(ends) - 1
        if high <= most:
            continue
        middle = max(high - 1, 1)
        while low < high:
            if body.startswith(text[ends[low] : ends[middle]], start + ends[low], end):
                low = middle
            else:
                high = middle - 1
            middle = (low + high + 1) // 2
        if low > most:
            best, most = conversation, low
    return best, most


def with_message(messages: Prefix, message: dict[str, Any]) -> Prefix:
    """The messages with one more, or as they are if that would pass the limit of blocks."""
    try:
        return _add_message(_Row(messages), message, messages.message + 1).prefix
    except ValueError:
        return messages


def _add_message(row: _Row, message: Any, number: int) -> _Row:
    if not isinstance(message, dict):
        raise ValueError("A message is an object.")
    role = str(message.get("role"))
    for part in _parts(message.get("content")):
        row = _add_block(row, MESSAGES, role, part, number - row.prefix.message)
    return row


def _parts(content: Any) -> list[dict[str, Any]]:
    return [part for part in blocks_of(content) if isinstance(part, dict)]


def _add_block(row: _Row, section: int, role: str, part: dict[str, Any], step: int) -> _Row:
    prefix, breakpoints, features = row.prefix, row.breakpoints, row.features
    if prefix.count >= MAX_BLOCKS:
        raise ValueError("The prompt has too many blocks.")
    breakpoint = part.pop("cache_control", None)
    text = part.get("text")
    if section != TOOLS and type(text) is str and len(part) == 2:
        block = _new_block(_text_kind(role), None, text.encode())
    else:
        pieces = _parts(part.get("content")) if part.get("type") == "tool_result" else []
        for piece in pieces:
            breakpoint = piece.pop("cache_control", None) or breakpoint
        block = _read_block(section, role, part, pieces, prefix)
        if found := [name for each in (part, *pieces) for name in _features_of(section, each)]:
            features = features.union(found)
    prefix = prefix.extend(block, step)
    if isinstance(breakpoint, dict):
        breakpoints = (*breakpoints[-7:], Breakpoint(section, prefix, _lifetime(breakpoint)))
    return _Row(prefix, breakpoints, features)


def _text_kind(role: str) -> str:
    return role if role in ("assistant", "system") else "user"


def _read_block(
    section: int, role: str, part: dict[str, Any], pieces: list[dict[str, Any]], before: Prefix
) -> Block:
    fields, block_type = _significant(part), str(part.get("type"))
    name = part["name"] if isinstance(part.get("name"), str) else None
    if section == TOOLS:
        kind = "server_tool" if block_type.startswith(_SERVER_TOOLS) else "tool_definitions"
        return _new_block(kind, name, _encode(fields))
    if block_type == "tool_use":
        block = _new_block("tool_use", name, _encode(fields))
        block.call_id, block.sketch = str(part.get("id")), (_digest(_encode(part.get("input"))),)
        return block
    if block_type == "tool_result":
        return _read_tool_result(fields, pieces, before)
    if type(text := fields.get("text")) is str:
        details = {key: value for key, value in fields.items() if key not in ("type", "text")}
        return _new_block(_text_kind(role), None, text.encode(), _encode(details) if details else b"")
    if role != "assistant":
        kind = {"image": "image", "document": "document", "search_result": "document"}.get(block_type, "user")
    elif "thinking" in block_type:
        kind = "thinking"
    else:
        kind = "server_tool" if "_tool_" in block_type else "assistant"
    return _new_block(kind, name if kind == "server_tool" else None, _encode(fields), media=[part])


def _read_tool_result(fields: dict[str, Any], pieces: list[dict[str, Any]], before: Prefix) -> Block:
    call_id = str(fields.get("tool_use_id"))
    name = _tool_called(before, call_id)
    if len(pieces) == 1 and pieces[0].keys() == {"type", "text"} and type(pieces[0]["text"]) is str:
        del fields["content"]
        block = _new_block("tool_result", name, pieces[0]["text"].encode(), _encode(fields))
    else:
        fields["content"] = [_significant(piece) for piece in pieces]
        block = _new_block("tool_result", name, _encode(fields), media=pieces)
    block.call_id = call_id
    return block


def _new_block(
    kind: str, name: str | None, text: bytes, details: bytes = b"", media: list[dict[str, Any]] | None = None
) -> Block:
    digest = sha256(text)
    digest.update(b"\0%b\0%b" % (kind.encode(), details))
    size = size_bytes = len(text) + len(details) + _FRAMING_BYTES
    for piece in media or ():
        source = piece.get("source")
        if isinstance(source, dict) and source.get("type") in ("base64", "url", "file"):
            size_bytes += MEDIA_BYTES - (len(data) if isinstance(data := source.get("data"), str) else 0)
    is_sketched = size == size_bytes >= SKETCHED_BYTES and kind in _SKETCHED_KINDS
    fingerprint = int.from_bytes(digest.digest()[:8])
    return Block(
        kind, name, size_bytes, fingerprint, sketch_of(text, size_bytes) if is_sketched else (), text
    )


def _tool_called(prefix: Prefix, call_id: str) -> str | None:
    """Among the calls in the model's latest reply."""
    before_last_reply = prefix.before_last_reply
    if prefix.block.kind == "tool_result" and prefix.reply:
        prefix = prefix.reply
    while before_last_reply is not None and prefix.count > before_last_reply.count:
        if prefix.block.call_id == call_id:
            return prefix.block.name
        prefix = prefix.before
    return None


def _features_of(section: int, part: dict[str, Any]) -> list[str]:
    block_type, citations = str(part.get("type")), part.get("citations")
    if section == TOOLS:
        return ["server_tools"] if block_type.startswith(_SERVER_TOOLS) else []
    if isinstance(citations, dict) and citations.get("enabled"):
        return ["citations"]
    return ["images"] if block_type == "image" else ["compaction"] if block_type == "compaction" else []


def _significant(part: dict[str, Any]) -> dict[str, Any]:
    """The order of a block's own keys does not reach the model. The order inside a tool's input does."""
    return {key: part[key] for key in sorted(part) if part[key] is not None}


def _hash_settings(request: dict[str, Any]) -> tuple[tuple[str, int], ...]:
    given = {name: request[name] for name in _PLAIN_SETTINGS if name in request}
    given["betas"] = request.get("anthropic_beta")
    if isinstance(config := request.get("output_config"), dict):
        given |= {f"output_config.{name}": config.get(name) for name in ("effort", "format")}
    return tuple((name, _digest(_encode(value))) for name, value in given.items() if value is not None)


def _clears_context(management: Any) -> bool:
    if not isinstance(management, dict):
        return False
    return any(edit.get("keep") not in ("all", {"type": "all"}) for edit in _parts(management.get("edits")))


def _continue_thread(prompt: Prompt, thread: Prompt) -> None:
    """Put what the server holds before the request's own messages."""
    own, held = prompt.messages, thread.messages
    breakpoints = [breakpoint for breakpoint in prompt.breakpoints if breakpoint.section != MESSAGES]
    for section, name in ((TOOLS, "tools"), (SYSTEM, "system")):
        if not prompt.sections[section].count:
            setattr(prompt, name, thread.sections[section])
            breakpoints += [breakpoint for breakpoint in thread.breakpoints if breakpoint.section == section]
    breakpoints.sort(key=lambda breakpoint: breakpoint.section)
    messages = held
    for prefix in own.after():
        block = prefix.block
        if block.kind == "tool_result" and block.call_id and not block.name:
            # The call that it answers is in the part that the server holds.
            block = replace(block, name=_tool_called(messages, block.call_id))
        messages = messages.extend(block, 0 if prefix.index else 1)
    prompt.messages = messages
    prompt.breakpoints = breakpoints + [
        breakpoint._replace(prefix=prompt.messages.first(held.count + breakpoint.prefix.count))
        for breakpoint in prompt.breakpoints
        if breakpoint.section == MESSAGES
    ]
    prompt.has_server_tools |= thread.has_server_tools


def _mark_last_block(prompt: Prompt, lifetime_ns: int) -> None:
    last = prompt.messages
    while last.block.kind in _UNMARKABLE_KINDS:
        last = last.before
    if last.count and not (prompt.breakpoints and prompt.breakpoints[-1].prefix is last):
        prompt.breakpoints = [*prompt.breakpoints, Breakpoint(MESSAGES, last, lifetime_ns)]


def _lifetime(breakpoint: dict[str, Any]) -> int:
    return ONE_HOUR_NS if breakpoint.get("ttl") == "1h" else FIVE_MINUTES_NS


def _digest(text: bytes) -> int:
    return int.from_bytes(sha256(text).digest()[:8])
