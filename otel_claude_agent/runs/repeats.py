"""Finds the spans that stand for one and the same call, and leaves one of them to count.

An id alone proves nothing, since some gateways give every response the same one.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter

from otel_claude_agent.core.usage import UsageSource
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import TRANSCRIPT_SCOPE

_NEAR = 6
"""How many spans of transports and frameworks may lie between two views of one call."""
_NEIGHBOURS = 32
"""How many calls on each side in time are tried as another view of a call."""
_CLOCK_SKEW_NS = 10**9
_SHARE_OF_TIME = 0.8
"""How much of their time two spans must share when nothing else tells that they are one call."""
_TRUSTED_FIRST = {names.SCOPE: 0, TRANSCRIPT_SCOPE: 1}
_BORROWED = (names.TOOL_ARGUMENTS, names.TOOL_RESULT)

_start = attrgetter("start_ns")


def mark_repeats(nodes: Iterable[Node]) -> None:
    """Marks every span whose call another span stands for. The nodes must be in their trees."""
    nodes = list(nodes)
    if all(node.tracer == TRANSCRIPT_SCOPE for node in nodes):
        return  # Their importer has left one of each call.
    chats = [node for node in nodes if node.call]
    tools = [node for node in nodes if node.operation == names.EXECUTE_TOOL]
    repeats = dict(_seen_twice_by_one_tracer(chats))
    repeats.update(_wrappers(chats))
    repeats.update(_seen_by_several(chats, repeats, _rank_of_chat, _is_same_chat))
    repeats.update(_nested_tools(tools))
    repeats.update(_seen_by_several(tools, repeats, _rank_of_tool, _is_same_tool))
    for repeat, kept in repeats.items():
        _hand_over(repeat, kept)
    for repeat in repeats:
        repeat.mark_as_repeat()
    if repeats:
        _mark_emptied_agents(nodes, chats)
    for node in nodes:
        node.call_id = None


def _hand_over(repeat: Node, kept: Node) -> None:
    """Gives the span that counts what only its repeat knows."""
    kept.conversation = kept.conversation or repeat.conversation
    if repeat.tags:
        kept.tags = repeat.tags | (kept.tags or {})
    # A framework's span may have lost its content on the way to the file, while ours has it.
    if kept.step and repeat.step:
        for name in _BORROWED:
            if name in repeat.step.attributes:
                kept.step.attributes.setdefault(name, repeat.step.attributes[name])


def _mark_emptied_agents(nodes: list[Node], chats: list[Node]) -> None:
    """A transcript's agent is a repeat too, if all its calls were also traced."""
    with_calls = {agent for chat in chats if chat.call for agent in (chat.agent, chat.main_agent)}
    for node in nodes:
        if (
            node.operation == names.INVOKE_AGENT
            and node.tracer == TRANSCRIPT_SCOPE
            and node not in with_calls
        ):
            node.mark_as_repeat()


def _rank_of_chat(node: Node) -> tuple[int, str]:
    """Our own span comes first, as it alone has the exact cost and the cache's diagnosis."""
    return _TRUSTED_FIRST.get(node.tracer, 2), node.tracer


def _rank_of_tool(node: Node) -> tuple[bool, bool, int, str]:
    """A span that timed the tool comes before an inferred one, and the caller's before the server's."""
    return node.is_remote, node.is_inferred, *_rank_of_chat(node)


def _seen_twice_by_one_tracer(chats: list[Node]) -> Iterator[tuple[Node, Node]]:
    """A batch whose results were read twice, or a call that passed through a traced gateway."""
    by_id: dict[str, list[Node]] = defaultdict(list)
    times_seen = Counter([node.call_id for node in chats])
    for node in chats:
        if node.call_id and times_seen[node.call_id] > 1:
            by_id[node.call_id].append(node)
    for same_id in by_id.values():
        is_one_response = len(set(map(_counts, same_id))) == 1
        latest: dict[Hashable, Node] = {}
        for node in sorted(same_id, key=lambda node: (node.start_ns, -node.end_ns)):
            key = node.tracer, _counts(node)
            earlier = latest.get(key)
            if earlier and ((_usage_source(node) and is_one_response) or _is_relayed(node, earlier)):
                yield node, earlier
            else:
                latest[key] = node


def _wrappers(chats: list[Node]) -> Iterator[tuple[Node, Node]]:
    """A span that was only taken for a model call, and has calls below it, repeats them or adds them up."""
    if any(node.is_inferred for node in chats):
        for node in chats:
            yield from ((above, node) for above in _above(node) if above.call and above.is_inferred)


def _is_relayed(inner: Node, outer: Node) -> bool:
    if inner.start_ns >= outer.end_ns or inner.end_ns > outer.end_ns:
        return False
    return _server(inner) != _server(outer) or outer in _above(inner)


def _nested_tools(tools: list[Node]) -> Iterator[tuple[Node, Node]]:
    """An MCP server's span, or a second span for the same id, below the caller's."""
    outermost: dict[Node, Node] = {}
    for node in tools:
        crosses_a_wire = node.is_remote
        for above in _above(node):
            crosses_a_wire = crosses_a_wire or above.is_remote
            if above.operation is None:
                continue
            has_same_id = node.call_id is not None and node.call_id == above.call_id
            is_tool = above.operation == names.EXECUTE_TOOL
            if is_tool and _has_same_name(above, node) and (crosses_a_wire or has_same_id):
                outermost[node] = outermost.get(above, above)
                yield node, outermost[node]
            break


def _seen_by_several(
    nodes: list[Node],
    repeats: dict[Node, Node],
    rank: Callable[[Node], tuple[object, ...]],
    is_same: Callable[[Node, Node], bool],
) -> list[tuple[Node, Node]]:
    """Pairs the spans of each tracer, one to one, with those of the tracers that rank before it."""
    by_rank: dict[tuple[object, ...], list[Node]] = defaultdict(list)
    for node in nodes:
        if node not in repeats:
            by_rank[rank(node)].append(node)
    if len(by_rank) == 1:
        return []
    found: list[tuple[Node, Node]] = []
    kept: list[Node] = []
    for _, spans in sorted(by_rank.items()):
        pairs = _pairs(spans, kept, is_same) if kept else {}
        found += pairs.items()
        kept += (node for node in spans if node not in pairs)
    return found


def _pairs(spans: list[Node], kept: list[Node], is_same: Callable[[Node, Node], bool]) -> dict[Node, Node]:
    kept.sort(key=_start)
    by_id: dict[str | None, list[Node]] = defaultdict(list)
    around: dict[Node, list[Node]] = defaultdict(list)
    for node in kept:
        by_id[_identity(node)].append(node)
        for above in _above(node):
            if above.operation == node.operation:
                around[above].append(node)
    pairs: dict[Node, Node] = {}
    free = set(kept)
    # The surest evidence goes first, so that a guess never takes the partner of a certain match.
    searches: tuple[Callable[[Node], Iterable[Node]], ...] = (
        lambda node: _neighbours(by_id.get(_identity(node) or "", []), node),
        lambda node: (*_above(node), *around.get(node, ())),
        lambda node: _neighbours(kept, node),
    )
    for candidates in searches:
        for node in spans:
            if node in pairs or not free:
                continue
            same = [other for other in candidates(node) if other in free and is_same(node, other)]
            if same:
                pairs[node] = min(same, key=lambda other: _distance(node, other))
                free.remove(pairs[node])
    return pairs | _requests_of_streams([node for node in spans if node not in pairs], kept)


def _requests_of_streams(spans: list[Node], kept: list[Node]) -> dict[Node, Node]:
    """Some tracers give a stream two spans: one for the request, with no usage, and one for the response."""
    pairs = {}
    for node in spans:
        if node.call and not any(_counts(node)):
            for other in _neighbours(kept, node):
                if _has_same_name(node, other) and _overlap_ns(node, other) > 0:
                    pairs[node] = other
                    break
    return pairs


def _identity(node: Node) -> str | None:
    """What an agent's own totals add to its calls has no response, and so goes by its conversation."""
    return node.conversation if _usage_source(node) == UsageSource.RECONCILED else node.call_id


def _neighbours(in_time: list[Node], node: Node) -> list[Node]:
    middle = bisect_left(in_time, node.start_ns, key=_start)
    return in_time[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS]


def _is_same_chat(one: Node, other: Node) -> bool:
    has_same_id = _identity(one) is not None and _identity(one) == _identity(other)
    if has_same_id and _usage_source(one) == _usage_source(other) == UsageSource.RECONCILED:
        return True
    if has_same_id and (_overlap_ns(one, other) > 0 or _counts(one) == _counts(other)):
        is_timed = not (_usage_source(one) or _usage_source(other))
        return not is_timed or _overlap_ns(one, other) > -_CLOCK_SKEW_NS
    return _overlap_ns(one, other) > 0 and _look_like_one_chat(one, other)


def _look_like_one_chat(one: Node, other: Node) -> bool:
    """For two calls that overlap in time: by their places, or else their counts, or else their times."""
    (input_one, output_one), (input_other, output_other) = _counts(one), _counts(other)
    # A framework may make up an id of its own, so one that differs proves nothing here.
    if _is_inside(one, other) or _is_inside(other, one):
        return not (output_one and output_other) or output_one == output_other or not _has_two_ids(one, other)
    if _has_two_ids(one, other) and one.trace_id != other.trace_id:
        return False
    if output_one and output_other:
        return output_one == output_other and bool(_ways_to_count_input(one) & _ways_to_count_input(other))
    longer_ns = max(one.end_ns - one.start_ns, other.end_ns - other.start_ns)
    if input_one and input_other:
        return bool(_ways_to_count_input(one) & _ways_to_count_input(other))
    return _overlap_ns(one, other) >= longer_ns * _SHARE_OF_TIME and _has_same_name(one, other)


def _is_same_tool(one: Node, other: Node) -> bool:
    if not _has_same_name(one, other):
        return False
    if one.call_id and one.call_id == other.call_id:
        return _overlap_ns(one, other) > -_CLOCK_SKEW_NS
    if _overlap_ns(one, other) < 0:
        return False
    if one.is_inferred or other.is_inferred:
        return not _has_two_ids(one, other) or one.trace_id == other.trace_id
    return not _has_two_ids(one, other) and (_is_inside(one, other) or _is_inside(other, one))


def _has_two_ids(one: Node, other: Node) -> bool:
    return bool(one.call_id and other.call_id and one.call_id != other.call_id)


def _has_same_name(one: Node, other: Node) -> bool:
    """A caller may put a server's name before a tool's, and a framework a provider's before a model's."""
    shorter, longer = sorted((one.name, other.name), key=len)
    if one.operation == names.CHAT:
        return shorter in longer
    return shorter == longer or longer.endswith(f"_{shorter}")


def _counts(node: Node) -> tuple[int, int]:
    return (node.call.tokens_in, node.call.tokens_out) if node.call else (0, 0)


def _usage_source(node: Node) -> str | None:
    return node.call.usage_source if node.call else None


def _server(node: Node) -> str | None:
    return node.call.server if node.call else None


def _ways_to_count_input(node: Node) -> set[int]:
    """Some tracers leave the cached tokens out."""
    call = node.call
    if call is None:
        return set()
    unread = call.tokens_in - call.usage.cache_read_tokens
    return {call.tokens_in, unread, unread - call.usage.cache_write_tokens}


def _overlap_ns(one: Node, other: Node) -> int:
    """Negative for a gap."""
    return min(one.end_ns, other.end_ns) - max(one.start_ns, other.start_ns)


def _distance(one: Node, other: Node) -> tuple[bool, int]:
    apart_ns = abs(one.start_ns - other.start_ns) + abs(one.end_ns - other.end_ns)
    return _counts(one)[1] != _counts(other)[1], apart_ns


def _is_inside(inner: Node, outer: Node) -> bool:
    return outer in _above(inner)


def _above(node: Node) -> Iterator[Node]:
    """The nearest ancestors, as far as the first that is a call or an agent."""
    above = node.parent
    for _ in range(_NEAR):
        if above is None:
            return
        yield above
        if above.operation not in (None, node.operation):
            return
        above = above.parent
