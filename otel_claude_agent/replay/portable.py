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
from otel_claude_agent.spans.masking import MASK, Masker, is_opaque

FOLDER, HOME = "<<cwd>>", "<<home>>"
SIZE_LEFT_OUT = re.compile(r"<<(\d{1,9}) kB masked>>")

_FIELDS_WITH_SCHEMAS = ("output_config", "output_format")
_SCHEMA_KEYWORDS = frozenset(("type", "$ref", "anyOf", "oneOf", "allOf", "description"))
_VALUES_IN_A_SCHEMA = ("default", "const", "enum", "example", "examples")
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
            key: item if is_opaque(value, key) else with_text(item, change) for key, item in value.items()
        }
    return value


class _TapeMasker(Masker):
    """A masker that keeps a secret's type and shape, so that a replayed tool call still fits its schema.

    Where much is left out, the text says how much, so that a replay sees it grow.
    """

    def text(self, text: str) -> str:
        return _with_size_left_out(super().text(text), text)

    def in_place_of(self, secret: Any) -> Any:
        if isinstance(secret, dict):
            return {self.key(key): self.in_place_of(item) for key, item in secret.items()}
        if isinstance(secret, list):
            return [*map(self.in_place_of, secret)]
        if secret is None or isinstance(secret, bool) or secret == "":
            return secret
        return _with_size_left_out(MASK, secret) if isinstance(secret, str) else 0


def _with_size_left_out(safe: str, original: str) -> str:
    kilobytes = (len(original) - len(safe)) // 1000
    return f"{safe}<<{kilobytes} kB masked>>" if kilobytes > 0 else safe


class _SchemaMasker(_TapeMasker):
    """A masker for JSON schemas, in which a property named `password` describes a secret but is none."""

    def in_place_of(self, secret: Any) -> Any:
        if not isinstance(secret, dict) or _SCHEMA_KEYWORDS.isdisjoint(secret):
            return super().in_place_of(secret)
        return {
            key: _TAPE.in_place_of(item) if key in _VALUES_IN_A_SCHEMA else self.value(item)
            for key, item in secret.items()
        }


_TAPE, _SCHEMAS = _TapeMasker(), _SchemaMasker()


def masked(value: Any) -> Any:
    """A copy of JSON, with its secrets masked as a tape has them."""
    return _TAPE.value(value)


def parse_request(content: bytes) -> Json:
    """Parse a body. Its messages are left as JSON, since nearly all are known from the call before."""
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
    """Masks the calls made in one working folder, and turns that folder and HOME into placeholders."""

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
        self._tool = functools.lru_cache(_REMEMBERED_ITEMS)(
            lambda text: self.without_folders(_SCHEMAS.value(storable_json(text)))
        )

    def for_request(self, request: Json) -> "Portable":
        """The one for this request. An agent may have its own folder, which the CLI names at the start."""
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
        """The request as a tape has it. Equal messages are one object, which must not be changed."""
        fields = {}
        for name, value in request.items():
            if name in ("tools", "system", "messages"):
                fields[name] = list(map(self._tool if name == "tools" else self._item, _encoded(value)))
            elif name not in _NOT_THE_PROMPT and value is not None:
                fields |= (_SCHEMAS if name in _FIELDS_WITH_SCHEMAS else _TAPE).mapping({name: value})
        return fields

    def with_folders(self, text: str) -> str:
        return text.replace(FOLDER, self._folders[FOLDER]).replace(HOME, self._folders[HOME])
