"""The requests that the API is documented to refuse for their breakpoints or for their pre-warming.

It shares no code with `control/`, whose breakpoints it checks.
"""

from collections.abc import Iterator

from otel_claude_agent.core.fields import blocks_of
from otel_claude_agent.loopback.messages import Json
from otel_claude_agent.wire.routes import CONVERSE, Route

MAX_BREAKPOINTS = 4
_TYPES_WITHOUT_BREAKPOINTS = ("thinking", "redacted_thinking", "fallback", "mcp_tool_listing")
_UNCACHED_ON_BEDROCK = ("claude-3-haiku", "claude-3-sonnet", "claude-3-opus", "claude-3-5-sonnet-20240620")


def why_refused(request: Json, route: Route) -> str | None:
    """The API's reason, or None for a valid request. `request` is in the Messages API's form."""
    reasons = (
        *_misplaced_breakpoints(request, route),
        *_conflicting_breakpoints(request),
        *_unsupported_on_bedrock(request, route),
        *_invalid_pre_warming(request, route),
    )
    return reasons[0] if reasons else None


def takes_a_breakpoint(block: Json) -> bool:
    return block.get("type") not in _TYPES_WITHOUT_BREAKPOINTS and block.get("text") != ""


def _misplaced_breakpoints(request: Json, route: Route) -> Iterator[str]:
    for tool in request.get("tools") or ():
        members = [tool.get("default_config") or {}, *_configs_of(tool)]
        if tool.get("cache_control") and any(each.get("defer_loading") for each in (tool, *members)):
            yield "cache_control cannot be set on a tool that is deferred."
        if any(each.get("cache_control") for each in members):
            yield "cache_control cannot be set inside a toolset's configs."
    for message in request.get("messages") or ():
        is_marked = any(block.get("cache_control") for block in blocks_of(message.get("content")))
        if is_marked and message.get("clear_at") == "next_user_message":
            yield "cache_control cannot be set in a system message that is cleared."
    for block in _blocks(request):
        if block.get("cache_control") and not takes_a_breakpoint(block):
            yield f"cache_control cannot be set on this {block.get('type')} block."
        citations = block.get("citations")
        if isinstance(citations, list) and any(each.get("cache_control") for each in citations):
            yield "cache_control cannot be set on a citation."
        if route.format == CONVERSE and any(piece.get("cache_control") for piece in _pieces_of(block)):
            yield "A cachePoint cannot be inside a toolResult."


def _conflicting_breakpoints(request: Json) -> Iterator[str]:
    lifetimes = _explicit_lifetimes(request)
    if automatic := request.get("cache_control"):
        last = [block for block in _blocks(request) if takes_a_breakpoint(block)][-1:]
        if any(_lifetime_of(block) not in (None, automatic.get("ttl", "5m")) for block in last):
            yield "The top-level cache_control has another ttl than the last block's."
        lifetimes.append(automatic.get("ttl", "5m"))
    if len(lifetimes) > MAX_BREAKPOINTS:
        yield f"At most {MAX_BREAKPOINTS} blocks may have cache_control; found {len(lifetimes)}."
    if lifetimes != sorted(lifetimes, key=lambda lifetime: lifetime != "1h"):
        yield "A one-hour cache_control block must not follow a five-minute one."


def _unsupported_on_bedrock(request: Json, route: Route) -> Iterator[str]:
    if not route.is_bedrock:
        return
    if request.get("cache_control"):
        yield "cache_control: Extra inputs are not permitted"
    if _explicit_lifetimes(request) and any(name in str(route.model) for name in _UNCACHED_ON_BEDROCK):
        yield "You invoked an unsupported model or your request did not allow prompt caching."


def _invalid_pre_warming(request: Json, route: Route) -> Iterator[str]:
    if request.get("max_tokens") != 0:
        return
    conflicts = {
        "streaming": request.get("stream") or route.is_stream,
        "thinking": (request.get("thinking") or {}).get("type") == "enabled",
        "an output format": (request.get("output_config") or {}).get("format"),
        "a forced tool": (request.get("tool_choice") or {}).get("type") in ("any", "tool"),
    }
    for name, is_used in conflicts.items():
        if is_used:
            yield f"max_tokens: 0 cannot be used with {name}."


def _blocks(request: Json) -> list[Json]:
    """In the order of the cache: tools, system, messages."""
    said = (block for message in request.get("messages") or () for block in blocks_of(message.get("content")))
    return [*(request.get("tools") or ()), *blocks_of(request.get("system")), *said]


def _pieces_of(block: Json) -> list[Json]:
    return list(blocks_of(block.get("content"))) if block.get("type") == "tool_result" else []


def _configs_of(toolset: Json) -> list[Json]:
    configs = toolset.get("configs") or ()
    return [each for each in (configs.values() if isinstance(configs, dict) else configs) if each]


def _explicit_lifetimes(request: Json) -> list[str]:
    parts = (part for block in _blocks(request) for part in (*_pieces_of(block), block))
    return [lifetime for part in parts if (lifetime := _lifetime_of(part))]


def _lifetime_of(block: Json) -> str | None:
    cache_control = block.get("cache_control")
    return str(cache_control.get("ttl", "5m")) if cache_control else None
