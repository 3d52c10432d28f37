"""A model of the documented prompt cache, so that a hit has to be earned."""

import hashlib
import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.core.fields import blocks_of
from otel_claude_agent.loopback.messages import Json
from otel_claude_agent.testing.refusals import takes_a_breakpoint

LOOKBACK_POSITIONS = 20
LIFETIMES = {"5m": 300, "1h": 3600}
CHARACTERS_PER_TOKEN = 4
BILLING_BLOCK = "x-anthropic-billing-header:"
"""The Claude CLI opens its system prompt with this. It varies with the first message, and is not prompt."""


@dataclass
class _Prefix:
    """The prompt up to and including one block."""

    digest: bytes
    tokens: int
    position: int
    ttl: str | None


@dataclass
class _Entry:
    lifetime: float
    used_at: float
    readable_at: float


def count_tokens(block: Any) -> int:
    """A stand-in for the tokenizer."""
    content = block.get("text") if isinstance(block, dict) else None
    return math.ceil(len(content if isinstance(content, str) else json.dumps(block)) / CHARACTERS_PER_TOKEN)


class PromptCache:
    """The cache of the scripted API, which works out the usage of each request."""

    def __init__(self, minimum_tokens: int, count_tokens: Callable[[Json], int] = count_tokens) -> None:
        self.minimum_tokens = minimum_tokens
        self.count_tokens = count_tokens
        self.clock_offset = 0.0
        self._entries: dict[bytes, _Entry] = {}
        self._lock = threading.Lock()

    def bill(self, body: Json, workspace: str, response_delay: float) -> Json:
        """The input side of `usage`. What is written becomes readable when the response begins."""
        prefixes = _prefixes(body, workspace, self.count_tokens)
        breakpoints = [prefix for prefix in prefixes if prefix.ttl and prefix.tokens >= self.minimum_tokens]
        now = time.monotonic() + self.clock_offset
        written = dict.fromkeys(LIFETIMES, 0)
        with self._lock:
            read = cached = self._read(prefixes, breakpoints, now)
            for prefix in breakpoints:
                if prefix.ttl and prefix.tokens > cached:
                    written[prefix.ttl] += prefix.tokens - cached
                    cached = prefix.tokens
                    self._entries[prefix.digest] = _Entry(LIFETIMES[prefix.ttl], now, now + response_delay)
        return {
            "input_tokens": (prefixes[-1].tokens if prefixes else 0) - cached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": tokens for ttl, tokens in written.items()},
        }

    def _read(self, prefixes: list[_Prefix], breakpoints: list[_Prefix], now: float) -> int:
        longest = 0
        for prefix in prefixes:
            entry = self._entries.get(prefix.digest)
            if entry is None or not entry.readable_at <= now < entry.used_at + entry.lifetime:
                continue
            if any(
                prefix.tokens <= marked.tokens and marked.position - prefix.position < LOOKBACK_POSITIONS
                for marked in breakpoints
            ):
                entry.used_at = now
                longest = prefix.tokens
        return longest


def _prefixes(body: Json, workspace: str, count_tokens: Callable[[Json], int]) -> list[_Prefix]:
    cache = [workspace, *map(body.get, ("model", "inference_geo", "mcp_servers"))]
    digest = hashlib.sha256(json.dumps(cache).encode())
    prefixes: list[_Prefix] = []
    tokens = position = 0
    previous_type = last_markable = None
    for setting, block in _blocks(body):
        breakpoint, content = _breakpoint_of(block), _unmarked(block)
        if content.get("type") == "tool_result" and isinstance(content.get("content"), list):
            breakpoint = next(filter(None, map(_breakpoint_of, content["content"])), breakpoint)
            content["content"] = [*map(_unmarked, content["content"])]
        # The order of a block's own keys does not matter; the order inside a tool's input does.
        digest.update(json.dumps([setting, sorted(content.items())]).encode())
        tokens += count_tokens(content)
        block_type = block.get("type")
        position += not (block_type == previous_type and block_type in ("tool_use", "tool_result"))
        previous_type = block_type
        prefixes.append(
            _Prefix(digest.digest(), tokens, position, breakpoint.get("ttl", "5m") if breakpoint else None)
        )
        last_markable = prefixes[-1] if takes_a_breakpoint(block) else last_markable
    if last_markable and (automatic := body.get("cache_control")):
        last_markable.ttl = automatic.get("ttl", "5m")
    return prefixes


def _breakpoint_of(block: Json) -> Json | None:
    return block.get("cache_control")


def _unmarked(block: Json) -> Json:
    return {key: value for key, value in block.items() if key != "cache_control" and value is not None}


def _blocks(body: Json) -> Iterator[tuple[Any, Json]]:
    """Each block in cache order, with the settings that invalidate it when they change."""
    messages = [
        (message.get("role"), block)
        for message in body.get("messages") or ()
        for block in blocks_of(message.get("content"))
    ]
    for tool in body.get("tools") or ():
        # A deferred tool stays out of the prompt until the model finds it.
        if not tool.get("defer_loading"):
            yield None, tool
    output = body.get("output_config") or {}
    cites = any(block.get("citations") == {"enabled": True} for _, block in messages)
    settings = [body.get("speed"), body.get("output_format"), output.get("format"), cites]
    for block in blocks_of(body.get("system")):
        if not str(block.get("text")).startswith(BILLING_BLOCK):
            yield settings, block
    has_image = any(block.get("type") == "image" for _, block in messages)
    settings = [*settings, body.get("tool_choice"), body.get("thinking"), output.get("effort"), has_image]
    for role, block in messages:
        yield [role, settings], block
