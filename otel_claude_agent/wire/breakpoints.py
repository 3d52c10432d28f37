"""Add cache breakpoints to a copy of a request, in the Messages API's format or in Converse's.

Only the containers on the way to a marked block are copied. The request that was given is never edited.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from otel_claude_agent.core.fields import blocks_of
from otel_claude_agent.wire.events import Json
from otel_claude_agent.wire.routes import CONVERSE


class NewBreakpoint(NamedTuple):
    """A breakpoint to add, by the position of its block in the Messages API's form of the request."""

    section: Literal["tools", "system", "messages"]
    position: int
    """That of the tool, the system block or the message. A system prompt that is a string is block 0."""
    block: int = 0
    """In a message, the position of the block. Content that is a string is block 0."""
    ttl: str = "5m"


def with_breakpoints(format: str, body: Mapping[str, Any], breakpoints: Iterable[NewBreakpoint]) -> Json:
    """A copy of the body with those breakpoints. Whether the API allows them is for the caller to know."""
    mark = _with_cache_point if format == CONVERSE else _with_cache_control
    marked = dict(body)
    for section, position, block, ttl in breakpoints:
        lifetime = {} if ttl == "5m" else {"ttl": ttl}
        if section == "messages":
            messages = marked["messages"] = list(marked["messages"])
            content = mark(messages[position]["content"], block, lifetime)
            messages[position] = {**messages[position], "content": content}
        elif section == "system" or format != CONVERSE:
            marked[section] = mark(marked[section], position, lifetime)
        elif "toolConfig" in marked:
            tools = mark(marked["toolConfig"]["tools"], position, lifetime)
            marked["toolConfig"] = {**marked["toolConfig"], "tools": tools}
    return marked


def _with_cache_control(content: Any, position: int, lifetime: Mapping[str, str]) -> list[Json]:
    blocks: list[Json] = list(blocks_of(content))
    blocks[position] = {**blocks[position], "cache_control": {"type": "ephemeral", **lifetime}}
    return blocks


def _with_cache_point(entries: Any, position: int, lifetime: Mapping[str, str]) -> list[Json]:
    """A `cachePoint` is an entry of its own, after its block, and has no position in the Messages form."""
    marked = list(entries)
    blocks = [index for index, entry in enumerate(marked) if "cachePoint" not in entry]
    # The tools past these are in `additionalModelRequestFields`, where Converse has no cache points.
    if position < len(blocks):
        marked.insert(blocks[position] + 1, {"cachePoint": {"type": "default", **lifetime}})
    return marked
