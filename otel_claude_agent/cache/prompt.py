"""A request body as the cache sees it: a row of blocks, some of them marked."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, ONE_HOUR_NS
from otel_claude_agent.core.fields import fields_of, list_of
from otel_claude_agent.core.records import previous_turn_of

MAX_BLOCKS = 20_000
TOOLS, SYSTEM, MESSAGES = range(3)
SECTION_NAMES = ("tools", "system", "messages")

FRAMING_BYTES = 16
_MEDIA_BYTES = 6000  # An image's tokens do not grow with its encoding: it weighs about this much text.
_BLOCK_MEMORY_BYTES = 400
_SETTINGS = ("speed", "thinking", "tool_choice", "output_format", "mcp_servers", "inference_geo")
_SERVER_TOOLS = ("web_", "code_execution", "tool_search", "advisor", "mcp_toolset")

compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Block(NamedTuple):
    """Two blocks are equal when the cache takes them for the same."""

    section: int
    role: str
    kind: str
    text: bytes
    """The block's text, or its JSON where it has none."""
    details: bytes
    """The JSON of what it has beside its text."""

    @property
    def weight(self) -> int:
        """A stand-in for its share of the tokens."""
        size = len(self.text) + len(self.details) + FRAMING_BYTES
        is_media = size > _MEDIA_BYTES and self.kind != "text" and b'"base64"' in self.text
        return _MEDIA_BYTES if is_media else size


@dataclass(slots=True)
class Prompt:
    blocks: list[Block]
    places: list[tuple[int, int]]
    """For each block, its index in its section, and within its message."""
    weights: list[int]
    """`weights[n]` is the weight of the first n blocks."""
    breakpoints: dict[int, int]
    """The length in blocks of each marked prefix, with its lifetime in nanoseconds."""
    settings: dict[str, int]
    """A hash of each parameter that the cache depends on."""
    is_reworked: bool
    """The server adds to this prompt or cuts it, so the counters do not measure what was sent."""

    @property
    def marked(self) -> int:
        """How many blocks lie before the last breakpoint."""
        return max(self.breakpoints, default=0)

    @property
    def size(self) -> int:
        return sum(len(block.text) + len(block.details) + _BLOCK_MEMORY_BYTES for block in self.blocks)

    def location(self, index: int) -> str:
        section, (outer, inner) = self.blocks[index].section, self.places[index]
        return f"{SECTION_NAMES[section]}[{outer}]" + (f".content[{inner}]" if section == MESSAGES else "")


def load_body(body: bytes) -> dict[str, Any] | None:
    """None for a body that is not a whole prompt."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return request if isinstance(request, dict) and previous_turn_of(request) is None else None


def read_prompt(request: dict[str, Any] | None) -> Prompt | None:
    """None for a prompt that is too long to compare."""
    if request is None:
        return None
    found = [(TOOLS, "", (index, 0), tool) for index, tool in enumerate(list_of(request.get("tools")))]
    found += [(SYSTEM, "", (index, 0), part) for index, part in enumerate(_parts(request.get("system")))]
    for outer, message in enumerate(map(fields_of, list_of(request.get("messages")))):
        role = str(message.get("role"))
        found += [(MESSAGES, role, (outer, i), part) for i, part in enumerate(_parts(message.get("content")))]
        if len(found) > MAX_BLOCKS:
            return None

    prompt = Prompt([], [], [], {}, _settings(request), bool(request.get("context_management")))
    for section, role, place, part in found:
        # A deferred tool stays out of the prompt until the model finds it.
        if not isinstance(part, dict) or part.get("defer_loading"):
            continue
        block, marker = _read_block(section, role, part)
        prompt.blocks.append(block)
        prompt.places.append(place)
        _mark(prompt, marker)
        if block.kind == "compaction" or (section == TOOLS and block.kind.startswith(_SERVER_TOOLS)):
            prompt.is_reworked = True
    if prompt.blocks:
        _mark(prompt, request.get("cache_control"))
    prompt.is_reworked |= bool(request.get("mcp_servers"))
    prompt.weights = [0, *accumulate(block.weight for block in prompt.blocks)]
    return prompt


def _parts(content: Any) -> list[Any] | tuple[Any, ...]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list_of(content)


def _mark(prompt: Prompt, marker: Any) -> None:
    if isinstance(marker, dict):
        prompt.breakpoints[len(prompt.blocks)] = ONE_HOUR_NS if marker.get("ttl") == "1h" else FIVE_MINUTES_NS


def _read_block(section: int, role: str, part: dict[str, Any]) -> tuple[Block, Any]:
    kind, text, marker = str(part.get("type")), part.get("text"), part.get("cache_control")
    if isinstance(text, str) and len(part) == 2:
        return Block(section, role, kind, _utf8(text), b""), None
    fields = _significant(part)
    if kind == "tool_result":
        inner = [fields_of(piece) for piece in _parts(part.get("content"))]
        marker = next((piece["cache_control"] for piece in inner if piece.get("cache_control")), marker)
        fields["content"] = pieces = [_significant(piece) for piece in inner]
        if len(pieces) == 1 and pieces[0].keys() == {"type", "text"}:
            text = fields.pop("content")[0]["text"]
    if not isinstance(text, str):
        return Block(section, role, kind, _utf8(compact_json(fields)), b""), marker
    details = {key: value for key, value in fields.items() if key not in ("type", "text")}
    return Block(section, role, kind, _utf8(text), _utf8(compact_json(details)) if details else b""), marker


def _significant(part: Any) -> dict[str, Any]:
    """The order of a block's own keys does not reach the model. The order inside a tool's input does."""
    return {key: part[key] for key in sorted(part) if key != "cache_control" and part[key] is not None}


def _settings(request: dict[str, Any]) -> dict[str, int]:
    given = {name: request.get(name) for name in (*_SETTINGS, "anthropic_beta")}
    output_config = fields_of(request.get("output_config"))
    given |= {f"output_config.{name}": output_config.get(name) for name in ("effort", "format")}
    return {name: hash(repr(value)) for name, value in given.items() if value is not None}


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


MAX_BODY_BYTES = 16 * 2**20
