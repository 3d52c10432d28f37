"""Where the cache breakpoints of a Messages API request go."""

import itertools
from collections.abc import Iterator

from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.core.fields import fields_of, list_of

MAX_BREAKPOINTS = 4
_SHORTEST_CHARACTERS = 2048
"""About 512 tokens, the least that any model caches."""
_CANNOT_BE_MARKED = ("thinking", "redacted_thinking")


def with_breakpoints(request: Json, ttl: str) -> Json:
    """A copy with our markers in the slots that the caller's own have left free."""
    if ttl == "off":
        return request
    tools = [dict(tool) for tool in request.get("tools", ())]
    system = [dict(block) for block in request.get("system", ())]
    messages = [
        {**message, "content": [dict(block) for block in message["content"]]}
        for message in request["messages"]
    ]
    in_order = [*tools, *system, *(block for message in messages for block in message["content"])]
    if not _may_be_cached(in_order):
        return request
    position_of = {id(block): position for position, block in enumerate(in_order)}
    theirs = [(position, marker) for position, block in enumerate(in_order) for marker in _markers(block)]
    if automatic := request.get("cache_control"):
        theirs.append((len(in_order) - 1, automatic))
    taken = {position for position, _ in theirs}
    wanted = dict.fromkeys(position_of[id(block)] for block in _worth_marking(tools, system, messages))
    free = [position for position in wanted if position not in taken]
    for position in free[: max(MAX_BREAKPOINTS - len(theirs), 0)]:
        in_order[position]["cache_control"] = _marker(position, ttl, theirs)
    marked = {"tools": tools, "system": system, "messages": messages}
    return {**request, **{name: part for name, part in marked.items() if part}}


def _may_be_cached(blocks: list[Json]) -> bool:
    """A marker on a short request does nothing, except that the trace would report it as a fault."""
    sizes = (_SHORTEST_CHARACTERS if "source" in block else len(ascii(block)) for block in blocks)
    return any(size >= _SHORTEST_CHARACTERS for size in itertools.accumulate(sizes))


def _worth_marking(tools: list[Json], system: list[Json], messages: list[Json]) -> Iterator[Json]:
    """The most valuable first."""
    yield from _last_markable([*tools, *system])
    yield from _last_markable(messages[-1]["content"])
    # A long fixed text is often followed by a short one that varies.
    yield from _last_markable(system[:1])
    # The last request ended here, which may be further back than the API looks from the end.
    earlier_questions = [message for message in messages[:-1] if message["role"] == "user"]
    if earlier_questions:
        yield from _last_markable(earlier_questions[-1]["content"])


def _last_markable(blocks: list[Json]) -> list[Json]:
    return [
        block
        for block in blocks
        if block.get("type") not in _CANNOT_BE_MARKED
        and block.get("text") != ""
        and not block.get("defer_loading")
    ][-1:]


def _markers(block: Json) -> list[Json]:
    holders = (block, *map(fields_of, list_of(block.get("content"))))
    return [holder["cache_control"] for holder in holders if holder.get("cache_control")]


def _marker(position: int, ttl: str, theirs: list[tuple[int, Json]]) -> Json:
    """The API wants every one-hour marker before every five-minute one."""
    if any(at > position and marker.get("ttl") == "1h" for at, marker in theirs):
        ttl = "1h"
    elif any(at < position and marker.get("ttl") != "1h" for at, marker in theirs):
        ttl = "5m"
    return {"type": "ephemeral", "ttl": "1h"} if ttl == "1h" else {"type": "ephemeral"}
