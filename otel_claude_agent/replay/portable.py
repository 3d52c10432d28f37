"""Make JSON fit to commit and to replay elsewhere: no secrets, and no names of this machine's folders."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.replay.recording import Json, blocks_of, storable_json
from otel_claude_agent.spans.masking import MASK, is_secret_key, mask_text

FOLDER, HOME = "<<cwd>>", "<<home>>"

_OPAQUE_FIELDS = frozenset(("signature", "encrypted_content", "encrypted_index"))
_BINARY_TYPES = ("base64", "redacted_thinking")
_NOT_THE_PROMPT = (
    "metadata",
    "stream",
    "stream_options",
    "anthropic_version",
    "anthropic_beta",
    "diagnostics",
)
_AGENTS_FOLDER = re.compile(r" - Primary working directory: (.+)")
_REMEMBERED_ITEMS = 20_000
_OPENING_MESSAGES = 8

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def with_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy with each string changed, except for binary data."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [with_text(item, change) for item in value]
    if isinstance(value, dict):
        return {
            key: item if _is_opaque(value, key) else with_text(item, change) for key, item in value.items()
        }
    return value


def masked(value: Any) -> Any:
    if isinstance(value, str):
        return mask_text(value)
    if isinstance(value, list):
        return [masked(item) for item in value]
    if isinstance(value, dict):
        return {key: _masked_field(value, key) for key in value}
    return value


def _masked_field(holder: Json, key: str) -> Any:
    value = holder[key]
    if _is_opaque(holder, key):
        return value
    return MASK if value and isinstance(value, str) and is_secret_key(key[-100:]) else masked(value)


def _is_opaque(holder: Json, key: str) -> bool:
    return key in _OPAQUE_FIELDS or (key == "data" and holder.get("type") in _BINARY_TYPES)


def parse_request(content: bytes) -> Json:
    """With its messages left as JSON, since nearly all of them are known from the call before."""
    with contextlib.suppress(ValueError, KeyError):
        fields = _decode_fields(content)
        messages = _Unparsed(map(bytes, _decode_items(fields.pop("messages"))))
        if {text[0] for text in messages} <= set(b"{"):
            return {name: storable_json(bytes(text)) for name, text in fields.items()} | {
                "messages": messages
            }
    return dict(fields_of(storable_json(content)))


class _Unparsed(list[bytes]):
    """The JSON of each message."""


def _encoded(items: Any, limit: int | None = None) -> Iterable[bytes]:
    if isinstance(items, _Unparsed):
        return items[:limit]
    return map(msgspec.json.encode, blocks_of(items)[:limit])


class Portable:
    """For the calls made in one working folder. It and HOME become placeholders."""

    def __init__(self, folder: str | None = None) -> None:
        self._of_agents: dict[str, Portable] = {}
        self._folders = {FOLDER: folder or os.getcwd(), HOME: os.path.expanduser("~").rstrip(os.sep)}
        self._placeholders = {
            spelling: placeholder
            for placeholder, folder in reversed(self._folders.items())
            for spelling in (folder, os.path.realpath(folder))
            if len(folder) > 1
        }
        longest_first = sorted(self._placeholders, key=len, reverse=True)
        whole_names = (rf"{name}(?<![\w.>-]{name})(?![\w-]|\.\w)" for name in map(re.escape, longest_first))
        self._pattern = re.compile("|".join(whole_names) or "(?!)")
        # Each call of a conversation repeats the messages of the one before.
        self._item = functools.lru_cache(_REMEMBERED_ITEMS)(lambda text: self.value(storable_json(text)))

    def for_request(self, request: Json) -> "Portable":
        """An agent may have a working folder of its own, which the CLI names at the start."""
        messages = blocks_of([*map(storable_json, _encoded(request.get("messages"), _OPENING_MESSAGES))])
        for content in (*(message.get("content") for message in messages), request.get("system")):
            for block in blocks_of(content):
                if found := _AGENTS_FOLDER.search(str(block.get("text"))):
                    if found[1] not in self._of_agents:
                        self._of_agents[found[1]] = Portable(found[1])
                    return self._of_agents[found[1]]
        return self

    def value(self, value: Any) -> Any:
        return self.without_folders(masked(value))

    def without_folders(self, value: Any) -> Any:
        return with_text(value, lambda text: self._pattern.sub(lambda it: self._placeholders[it[0]], text))

    def request(self, request: Json) -> Json:
        """Equal messages come back as one object, which must not be changed."""
        fields = {}
        for name, value in request.items():
            if name in ("tools", "system", "messages"):
                fields[name] = list(map(self._item, _encoded(value)))
            elif name not in _NOT_THE_PROMPT and value is not None:
                fields[name] = _masked_field(request, name)
        return fields

    def with_folders(self, text: str) -> str:
        return text.replace(FOLDER, self._folders[FOLDER]).replace(HOME, self._folders[HOME])
