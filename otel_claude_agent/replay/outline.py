"""A request as replay compares it: its tools, system blocks and messages, each reduced to its essence."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.records import previous_turn_of
from otel_claude_agent.replay.incidental import REMINDER, essence_of
from otel_claude_agent.replay.portable import with_text
from otel_claude_agent.replay.recording import Json, blocks_of
from otel_claude_agent.testing.prompt_cache import BILLING_BLOCK

SECTIONS = ("tools", "system", "messages")
_WORD = re.compile(r"\w+")
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Piece(NamedTuple):
    """One block, or a reminder that the CLI put into one."""

    index_: int
    essence: str
    names: tuple[str, ...] = ()
    call_id: str | None = None
    """For a tool's result."""


@dataclass(eq=False)
class Item:
    """A tool, a block of the system prompt, or a message. Equal ones are one object."""

    value: Json
    """Without its markers."""
    pieces: list[Piece]
    essence: int
    said: tuple[str, ...]
    """For a turn of the model's: its texts, and the ids of its tool calls."""

    @functools.cached_property
    def text(self) -> str:
        """All its strings, as they were sent."""
        texts: list[str] = []

        def keep(text: str) -> str:
            texts.append(text)
            return text

        with_text(self.value, keep)
        return " ".join(texts)

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return frozenset(_WORD.findall(self.text))


Place = tuple[str, int, int]
"""A section, the index of an item, and that of a block in the item."""


@dataclass(eq=False)
class Outline:
    items: dict[str, list[Item]]
    markers: dict[Place, Json]
    settings: Json
    """Every other field of the request."""

    @functools.cached_property
    def said(self) -> tuple[str, ...]:
        """What is in the model's role so far."""
        said = tuple(each for item in self.items["messages"] for each in item.said)
        return (*said, previous) if (previous := previous_turn_of(self.settings)) else said

    def as_request(self) -> Json:
        sections = {section: [item.value for item in items] for section, items in self.items.items()}
        for (section, number, index), marker in self.markers.items():
            value = sections[section][number]
            if section != "messages":
                sections[section][number] = {**value, "cache_control": marker}
            elif blocks := list(value["content"]):
                index = min(index, len(blocks) - 1)
                blocks[index] = {**blocks[index], "cache_control": marker}
                sections[section][number] = {**value, "content": blocks}
        return {**self.settings, **sections}


class Outliner:
    """It remembers each item that it has read, as a conversation repeats them in every call."""

    def __init__(self) -> None:
        self._by_text: dict[tuple[bytes, bool], Item] = {}
        self._by_identity: dict[tuple[int, bool], tuple[Json, Item, dict[int, Json]]] = {}

    def outline(self, request: Json, *, by_agent: bool) -> Outline:
        settings = {name: value for name, value in request.items() if name not in SECTIONS}
        betas = settings.pop("betas", None)
        # The CLI asks for other betas when it has a base URL, as it has in a replay.
        if betas and not by_agent:
            named = betas if isinstance(betas, list) else str(betas).split(",")
            settings["betas"] = ",".join(sorted({str(beta).strip() for beta in named}))
        outline = Outline({section: [] for section in SECTIONS}, {}, settings)
        for section, items in outline.items.items():
            for value in request.get(section, ()):
                if section == "system" and str(value.get("text")).startswith(BILLING_BLOCK):
                    continue
                known = self._by_identity.get((id(value), by_agent))
                _, item, markers = known or self._read(value, section == "messages", by_agent)
                for index, marker in markers.items():
                    outline.markers[section, len(items), index] = marker
                items.append(item)
        return outline

    def _read(self, value: Json, is_message: bool, by_agent: bool) -> tuple[Json, Item, dict[int, Json]]:
        split = [_unmarked(block) for block in (blocks_of(value.get("content")) if is_message else [value])]
        blocks = [block for block, _ in split]
        plain = {**value, "content": blocks} if is_message else blocks[0]
        key = msgspec.json.encode(plain), by_agent
        if (item := self._by_text.get(key)) is None:
            role = str(value.get("role")) if is_message else ""
            pieces = _pieces_of(blocks, by_agent)
            essence = hash((role, *(piece.essence for piece in pieces)))
            said = said_in(blocks) if role == "assistant" else ()
            item = self._by_text[key] = Item(plain, pieces, essence, said)
        markers = {index: marker for index, (_, marker) in enumerate(split) if marker}
        # It holds the value, so that no other gets its id.
        known = self._by_identity[id(value), by_agent] = value, item, markers
        return known


def said_in(blocks: list[Json]) -> tuple[str, ...]:
    """A framework may join an answer's texts, or put them before its tool calls."""
    text = "".join(str(block.get("text", "")) for block in blocks)
    words = "".join(essence_of(text, [], by_agent=False).split())
    calls = [str(block.get("id")) for block in blocks if block.get("type") == "tool_use"]
    return tuple(filter(None, (words, *calls)))


def _unmarked(block: Json) -> tuple[Json, Json]:
    """The block in one spelling, and its marker if it has one."""
    plain = {key: value for key, value in block.items() if key != "cache_control" and value is not None}
    marker = block.get("cache_control")
    if plain.get("type") == "tool_result" and isinstance(plain.get("content"), list):
        split = [_unmarked(part) for part in blocks_of(plain["content"])]
        plain["content"] = [part for part, _ in split]
        marker = next((inner for _, inner in split if inner), marker)
    return plain, dict(fields_of(marker))


def _pieces_of(blocks: list[Json], by_agent: bool) -> list[Piece]:
    """Tools that ran at once may give their results in any order, so those are sorted."""
    results, others = [], []
    for index, block in enumerate(blocks):
        if block.get("type") != "tool_result":
            others.append(_piece(index, _shown(block), by_agent))
            continue
        parts = map(_shown, blocks_of(block.get("content")))
        text = "\n".join(part if isinstance(part, str) else _encode_sorted(part).decode() for part in parts)
        if by_agent:
            # The CLI adds its reminders to whichever result came last.
            others += [_piece(index, reminder, by_agent) for reminder in REMINDER.findall(text)]
            text = REMINDER.sub("", text)
        piece = _piece(index, "error: " * bool(block.get("is_error")) + text, by_agent)
        results.append(piece._replace(call_id=str(block.get("tool_use_id"))))
    results.sort(key=lambda piece: piece.call_id or "")
    return results + [piece for piece in others if piece.essence]


def _shown(block: Json) -> Any:
    """Thinking came from the tape, which may lack its text or its signature."""
    if block.get("type") == "text":
        return str(block.get("text"))
    return str(block["type"]) if block.get("type") in ("thinking", "redacted_thinking") else block


def _piece(index: int, shown: Any, by_agent: bool) -> Piece:
    names: list[str] = []
    if not isinstance(shown, str):
        shown = msgspec.json.decode(_encode_sorted(shown))
    essence = with_text(shown, lambda text: essence_of(text, names, by_agent=by_agent))
    return Piece(
        index, essence if isinstance(essence, str) else _encode_sorted(essence).decode(), tuple(names)
    )
