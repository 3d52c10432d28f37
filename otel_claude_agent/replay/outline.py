"""A request as replay compares it: its tools, system blocks and messages, each reduced to its essence."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.records import previous_turn_of
from otel_claude_agent.replay.incidental import FINE_TIME, REMINDER, TIME_IN_MINUTES, essence_of
from otel_claude_agent.replay.portable import SIZE_LEFT_OUT, with_text
from otel_claude_agent.replay.recording import Json, blocks_of
from otel_claude_agent.testing.prompt_cache import BILLING_BLOCK

SECTIONS = ("tools", "system", "messages")
_WORD = re.compile(r"\w+")
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Piece(NamedTuple):
    """One block, or a reminder that the CLI put into one."""

    block: int
    """The index of the block in its item."""
    essence: str
    """Its text, with placeholders for dates, paths and ids."""
    names: tuple[str, ...] = ()
    """Those paths and ids."""
    times: tuple[str, ...] = ()
    """Those of the times that have seconds."""
    call_id: str | None = None
    """For a tool's result."""


@dataclass(eq=False)
class Item:
    """A tool, a block of the system prompt, or a message. Equal ones are one object."""

    value: Json
    """Without its breakpoints."""
    role: str
    """That of a message. It is empty for a tool or a block of the system prompt."""
    pieces: list[Piece]
    essence: int
    """A hash that is the same for items that differ only in dates, paths and ids."""
    said: tuple[str, ...]
    """For a turn of the model's: its texts, and the ids of its tool calls."""

    @property
    def blocks(self) -> list[Json]:
        return self.value["content"] if self.role else [self.value]

    @functools.cached_property
    def has_times(self) -> bool:
        return any(piece.times for piece in self.pieces)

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
    def kilobytes_masked(self) -> int:
        return sum(map(int, SIZE_LEFT_OUT.findall(self.text)))

    @functools.cached_property
    def minutes(self) -> list[str]:
        """The times with no seconds in what the program wrote, as against its tools and the model."""
        blocks = [] if self.role == "assistant" else self.blocks
        return [time for block in blocks for time in TIME_IN_MINUTES.findall(str(block.get("text", "")))]

    @functools.cached_property
    def encoded(self) -> bytes:
        return msgspec.json.encode(self.value)

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """Without the times of day, which would make two calls seem alike by chance."""
        return frozenset(_WORD.findall(FINE_TIME.sub("", self.text)))


BreakpointPosition = tuple[str, int, int]
"""A section, the index of an item, and that of a block in the item."""


@dataclass(eq=False)
class Outline:
    """A request: the items of each section, where its breakpoints stand, and its settings."""

    items: dict[str, list[Item]]
    breakpoints: dict[BreakpointPosition, Json]
    settings: Json
    """Every other field of the request."""

    @functools.cached_property
    def said(self) -> tuple[str, ...]:
        """What is in the model's role so far."""
        said = tuple([each for item in self.items["messages"] for each in item.said])
        return (*said, previous) if (previous := previous_turn_of(self.settings)) else said

    @functools.cached_property
    def essence_of_messages(self) -> int:
        return hash(tuple([item.essence for item in self.items["messages"]]))

    def cached_counts(self) -> dict[str, int]:
        """For each section that the cached prefix reaches, how many of its items are in that prefix."""
        counts = {section: len(self.items[section]) for section in SECTIONS}
        if self.settings.get("cache_control"):
            return counts
        if not self.breakpoints:
            return {}
        last, index = max((SECTIONS.index(section), index) for section, index, _ in self.breakpoints)
        return {section: counts[section] for section in SECTIONS[:last]} | {SECTIONS[last]: index + 1}

    def as_request(self) -> tuple[Json, list[bytes]]:
        """The request without its messages, and the JSON of each of them. The breakpoints are put back."""
        sections = {section: [item.value for item in self.items[section]] for section in ("tools", "system")}
        messages = [item.encoded for item in self.items["messages"]]
        for (section, number, index), breakpoint in self.breakpoints.items():
            if section != "messages":
                sections[section][number] = {**sections[section][number], "cache_control": breakpoint}
                continue
            message = msgspec.json.decode(messages[number])
            if blocks := message["content"]:
                blocks[min(index, len(blocks) - 1)]["cache_control"] = breakpoint
                messages[number] = msgspec.json.encode(message)
        return {**self.settings, **sections, "messages": []}, messages


class _Reading(NamedTuple):
    value: Json
    """Held so that no other value gets its `id()`."""
    item: Item
    breakpoints: dict[int, Json]
    """By the index of their block."""


class Outliner:
    """Makes outlines. It remembers each item that it has read, as a conversation repeats them."""

    def __init__(self) -> None:
        self._by_text: dict[tuple[bytes, bool], Item] = {}
        self._by_identity: dict[bool, dict[int, _Reading]] = {False: {}, True: {}}

    def outline(self, request: Json, *, by_agent: bool) -> Outline:
        settings = {name: value for name, value in request.items() if name not in SECTIONS}
        betas = settings.pop("betas", None)
        # The CLI asks for other betas when it has a base URL, as it has in a replay.
        if betas and not by_agent:
            named = betas if isinstance(betas, list) else str(betas).split(",")
            settings["betas"] = ",".join(sorted({str(beta).strip() for beta in named}))
        outline, known = Outline({}, {}, settings), self._by_identity[by_agent]
        for section in SECTIONS:
            values = request.get(section, ())
            if section == "system":
                values = [each for each in values if not str(each.get("text")).startswith(BILLING_BLOCK)]
            items = outline.items[section] = []
            for value in values:
                _, item, breakpoints = known.get(id(value)) or self._read(
                    value, section == "messages", by_agent
                )
                if breakpoints:
                    outline.breakpoints |= {
                        (section, len(items), index): each for index, each in breakpoints.items()
                    }
                items.append(item)
        return outline

    def item(self, value: Json, *, is_message: bool, by_agent: bool) -> Item:
        """The one item for a value that has no breakpoints."""
        key = msgspec.json.encode(value), by_agent
        if key not in self._by_text:
            role, blocks = (
                (str(value.get("role") or "user"), value["content"]) if is_message else ("", [value])
            )
            pieces = _pieces_of(blocks, by_agent)
            essence = hash((role, *(piece.essence for piece in pieces)))
            said = said_in(blocks) if role == "assistant" else ()
            self._by_text[key] = Item(value, role, pieces, essence, said)
        return self._by_text[key]

    def _read(self, value: Json, is_message: bool, by_agent: bool) -> _Reading:
        split = [
            _split_breakpoint(block) for block in (blocks_of(value.get("content")) if is_message else [value])
        ]
        blocks = [block for block, _ in split]
        plain = {**value, "content": blocks} if is_message else blocks[0]
        item = self.item(plain, is_message=is_message, by_agent=by_agent)
        breakpoints = {index: breakpoint for index, (_, breakpoint) in enumerate(split) if breakpoint}
        reading = self._by_identity[by_agent][id(value)] = _Reading(value, item, breakpoints)
        return reading


def said_in(blocks: list[Json]) -> tuple[str, ...]:
    """A turn's text and the ids of its tool calls. The text is joined, as a framework may join it too."""
    text = "".join(str(block.get("text", "")) for block in blocks)
    words = "".join(essence_of(text, [], by_agent=False).split())
    calls = [str(block.get("id")) for block in blocks if block.get("type") == "tool_use"]
    return tuple(filter(None, (words, *calls)))


def _split_breakpoint(block: Json) -> tuple[Json, Json]:
    """The block in one spelling, and its breakpoint if it has one."""
    plain = {key: value for key, value in block.items() if key != "cache_control" and value is not None}
    breakpoint = block.get("cache_control")
    if plain.get("type") == "tool_result" and isinstance(plain.get("content"), list):
        split = [_split_breakpoint(part) for part in blocks_of(plain["content"])]
        plain["content"] = [part for part, _ in split]
        breakpoint = next((inner for _, inner in split if inner), breakpoint)
    return plain, dict(fields_of(breakpoint))


def _pieces_of(blocks: list[Json], by_agent: bool) -> list[Piece]:
    """An item's pieces. Tools that ran at once give their results in any order, so those are sorted."""
    results, others = [], []
    for index, block in enumerate(blocks):
        if block.get("type") != "tool_result":
            others.append(_piece(index, _compared_part(block), by_agent))
            continue
        parts = map(_compared_part, blocks_of(block.get("content")))
        text = "\n".join(part if isinstance(part, str) else _encode_sorted(part).decode() for part in parts)
        if by_agent:
            # The CLI adds its reminders to whichever result came last.
            others += [_piece(index, reminder, by_agent) for reminder in REMINDER.findall(text)]
            text = REMINDER.sub("", text)
        piece = _piece(index, "error: " * bool(block.get("is_error")) + text, by_agent)
        results.append(piece._replace(call_id=str(block.get("tool_use_id"))))
    results.sort(key=lambda piece: piece.call_id or "")
    return results + [piece for piece in others if piece.essence]


def _compared_part(block: Json) -> Any:
    """What is compared of a block. Of thinking it is only the type, since a tape may lack the rest."""
    if block.get("type") == "text":
        return str(block.get("text"))
    return str(block["type"]) if block.get("type") in ("thinking", "redacted_thinking") else block


def _piece(index: int, shown: Any, by_agent: bool) -> Piece:
    names: list[str] = []
    times: list[str] = []

    def reduce(text: str) -> str:
        times.extend(FINE_TIME.findall(text))
        return essence_of(text, names, by_agent=by_agent)

    if isinstance(shown, str):
        essence = reduce(shown)
    else:
        essence = _encode_sorted(with_text(msgspec.json.decode(_encode_sorted(shown)), reduce)).decode()
    return Piece(index, essence, tuple(names), tuple(times))
