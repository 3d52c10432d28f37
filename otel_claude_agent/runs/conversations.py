"""Tells which steps are one conversation, also where no span names it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans import names

_CANDIDATES = 16


def name_conversations(traces: list[Trace]) -> None:
    """A call with no id joins the call whose history it continues, and the other calls of its agent.

    Where its prompt is not known, it joins the rest of its trace.
    """
    chats = [node for trace in traces for node in trace.nodes if node.operation == names.CHAT]
    chats.sort(key=lambda node: node.start_ns)
    if all(chat.conversation for chat in chats):
        chats = []
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while (above := leaders.get(node)) is not None:
            leaders[node] = leaders.get(above, above)
            node = above
        return node

    for later, earlier in _links(chats):
        one, other = leader(earlier), leader(later)
        if one is not other and not (one.conversation and other.conversation):
            first, second = (one, other) if one.start_ns <= other.start_ns else (other, one)
            first.conversation = first.conversation or second.conversation
            leaders[second] = first
    named_traces: set[str] = set()
    for chat in chats:
        first = leader(chat)
        if not first.conversation:
            is_taken = first.trace_id in named_traces
            first.conversation = f"span:{first.span_id}" if is_taken else f"trace:{first.trace_id}"
            named_traces.add(first.trace_id)
        chat.conversation = chat.conversation or first.conversation
    for trace in traces:
        _name_other_steps(trace.nodes)


def requests_before(chats: Iterable[Node]) -> dict[Node, Node]:
    """The call that each continues; or else the latest of its conversation, or of its line of the app."""
    in_time = sorted(chats, key=lambda chat: chat.start_ns)
    by_call = {chat.call: chat for chat in in_time if chat.call}
    latest: dict[Hashable, Node] = {}
    found = {}
    for chat in in_time:
        if chat.usage_source:
            continue
        thread, line = (chat.conversation, chat.depth), (chat.run_id, chat.site, chat.name, chat.depth)
        if chat.call and chat.call.previous:
            found[chat] = by_call[chat.call.previous]
        elif before := latest.get(thread) or latest.get(line):
            found[chat] = before
        latest[thread] = latest[line] = chat
    return found


def _links(chats: list[Node]) -> Iterator[tuple[Node, Node]]:
    """Pairs of calls of one conversation, the later one first."""
    by_call = {chat.call: chat for chat in chats if chat.call}
    first_calls: dict[Hashable, Node] = {}
    short_prompts: dict[Hashable, list[Node]] = defaultdict(list)
    for chat in chats:
        call = chat.call
        has_prompt = call is not None and call.has_prompt
        if call and call.previous:
            yield chat, by_call[call.previous]
        elif previous := _only_call_that_fits(chat, short_prompts):
            yield chat, previous
        if home := chat.main_agent or (None if has_prompt else chat.trace_id):
            yield chat, first_calls.setdefault(home, chat)
        if chat.messages and not has_prompt:
            waiting = short_prompts[chat.run_id, chat.site, chat.name, chat.messages]
            waiting[:] = *waiting[-_CANDIDATES:], chat


def _only_call_that_fits(chat: Node, short_prompts: dict[Hashable, list[Node]]) -> Node | None:
    """A short prompt has no fingerprints. Its next turn has two more messages, and holds its reply."""
    if not chat.messages or not chat.spend:
        return None
    waiting = short_prompts.get((chat.run_id, chat.site, chat.name, chat.messages - 2), [])
    fitting = [
        each
        for each in waiting
        if each.spend
        and each.end_ns <= chat.start_ns
        and each.spend.tokens_in + each.spend.tokens_out - each.spend.thinking_tokens <= chat.spend.tokens_in
    ]
    if len(fitting) != 1:
        return None
    waiting.remove(fitting[0])
    return fitting[0]


def _name_other_steps(nodes: list[Node]) -> None:
    """An agent belongs with its first call, and a tool with the call before it."""
    if len(nodes) == 1:
        return
    latest = None
    for node in nodes:
        if node.operation == names.CHAT:
            latest = node.conversation
            agent = node.agent
            while agent and not agent.conversation:
                agent.conversation, agent = latest, agent.agent
        elif node.operation == names.EXECUTE_TOOL:
            node.conversation = node.conversation or latest
