"""Where the API accepts a cache breakpoint."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

from otel_claude_agent.cache.prompt import MESSAGES, SYSTEM, TOOLS, Prefix, Prompt
from otel_claude_agent.cache.rules import MAX_BREAKPOINTS, ONE_HOUR_NS
from otel_claude_agent.core.fields import blocks_of
from otel_claude_agent.core.records import BEDROCK, Endpoint
from otel_claude_agent.pricing.releases import release_of
from otel_claude_agent.wire.breakpoints import NewBreakpoint

_SECTIONS: tuple[Literal["tools", "system", "messages"], ...] = ("tools", "system", "messages")
_MARKABLE_TYPES = frozenset(("text", "image", "document", "search_result", "tool_use", "tool_result"))
"""Several other types refuse a breakpoint, so one that is not known to take it gets none."""
_CACHED_ON_BEDROCK_SINCE = (3, 7)
# Inside a text these quotes are escaped, so only fields match.
_BREAKPOINT = re.compile(rb'"cache_control":\{')
_ONE_HOUR = re.compile(rb'"ttl":"1h"')
_UNKNOWN_SIZE = re.compile(rb'"application/pdf"|"source":\{(?:"type":")?(?:file|url)|"file_id":')


class RoomInRequest:
    """The blocks of one request that can take a breakpoint of `ttl`, beside those that it has.

    `body` is the request as compact JSON. `held_messages` counts those that the server holds of a thread,
    which the prompt has and the request lacks.
    """

    def __init__(
        self, request: Mapping[str, Any], body: bytes, prompt: Prompt, ttl: str, held_messages: int = 0
    ) -> None:
        self._request = request
        self._ttl = ttl
        self._held_messages = held_messages
        self.free_slots = MAX_BREAKPOINTS - max(len(_BREAKPOINT.findall(body)), len(prompt.breakpoints))
        self.has_unknown_size = bool(_UNKNOWN_SIZE.search(body))
        self._hour_long: list[tuple[int, int]] = []
        self._short: list[tuple[int, int]] = []
        for section, prefix, lifetime_ns in prompt.breakpoints:
            (self._hour_long if lifetime_ns == ONE_HOUR_NS else self._short).append((section, prefix.count))
        if len(_ONE_HOUR.findall(body)) > len(self._hour_long):
            # One stands where the prompt does not show it, so the order of lifetimes cannot be kept.
            self.free_slots = 0

    def accepts(self, section: int, prefix: Prefix) -> bool:
        # The API wants every one-hour breakpoint before every five-minute one.
        if self._ttl == "5m" and self._hour_long and (section, prefix.count) <= self._hour_long[-1]:
            return False
        # The server keeps a thread's tools and system prompt, so a breakpoint there would outlast the call.
        if section != MESSAGES and self._request.get("thread"):
            return False
        _, item, block, _ = self.addition_at(section, prefix)
        if section == TOOLS:
            return _tool_can_be_marked(self._request["tools"][item])
        if section == SYSTEM:
            return can_be_marked(blocks_of(self._request["system"])[item])
        if item < 0 or (message := self._request["messages"][item]).get("clear_at"):
            return False
        return can_be_marked(blocks_of(message["content"])[block])

    def addition_at(self, section: int, prefix: Prefix) -> NewBreakpoint:
        follows_a_short_one = bool(self._short) and self._short[0] < (section, prefix.count)
        item = prefix.message - self._held_messages if section == MESSAGES else prefix.message
        return NewBreakpoint(
            _SECTIONS[section], item, prefix.index, "5m" if follows_a_short_one else self._ttl
        )


def has_a_cache(model: str, endpoint: Endpoint) -> bool:
    """False for the old models on Bedrock that refuse any breakpoint."""
    release = release_of(model)
    if endpoint.provider != BEDROCK or release is None:
        return True
    return release.version >= _CACHED_ON_BEDROCK_SINCE or release == ("haiku", (3, 5))


def can_be_marked(block: Any) -> bool:
    """Whether a block of the system prompt or of a message can take a breakpoint that it does not have."""
    if not isinstance(block, Mapping) or block.get("cache_control"):
        return False
    is_blank = block.get("type") == "text" and not str(block.get("text")).strip()
    return block.get("type") in _MARKABLE_TYPES and not is_blank


def _tool_can_be_marked(tool: Any) -> bool:
    """A toolset is left alone, since any of its members may be deferred."""
    if not isinstance(tool, Mapping):
        return False
    is_toolset = "toolset" in str(tool.get("type")) or "configs" in tool or "default_config" in tool
    return not (is_toolset or tool.get("defer_loading") or tool.get("cache_control"))
