"""Tells which steps are one conversation, also where no span names it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from operator import attrgetter

from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans import names

_CANDIDATES = 16
"""How many of the latest short prompts of one kind are tried as the turn before a call."""


def name_conversations(traces: list[Trace]) -> None:
    """Gives every model call, tool call and agent the name of its conversation.

    A call with no id joins the call whose history it continues, which is known once the calls have been in a
    `Bill`, and the other calls of its agent. Where its prompt is not known, it joins the rest of its trace.
    """
    chats = {node.call: node for trace in traces for node in trace.nodes if node.call}
    if not all(chat.conversation for chat in chats.values()):
        _name_calls({call: chats[call] for call in sorted(chats, key=attrgetter("start_ns"))})
    for call, chat in chats.items():
        call.conversation = chat.conversation
    for trace in traces:
        _name_other_steps(trace.nodes)


def has_given_name(conversation: str | None) -> bool:
    """Whether the program named it. Otherwise it is named after the id of its first call."""
    return conversation is not None and not conversation.startswith(("trace:", "span:"))


def requests_before(calls: Iterable[Node]) -> dict[Node, Node]:
    """The call that each continues; or else the latest of its conversation, or of its line of the app."""
    chats = {chat.call: chat for chat in sorted(calls, key=attrgetter("start_ns")) if chat.call}
    latest: dict[Hashable, Node] = {}
    found = {}
    for call, chat in chats.items():
        if call.usage_source:
            continue
        thread, line = (chat.conversation, chat.depth), (chat.run_id, call.site, call.model, chat.depth)
        before = chats[call.previous] if call.previous else latest.get(thread) or latest.get(line)
        if before:
            found[chat] = before
        latest[thread] = latest[line] = chat
    return found


def _name_calls(chats: dict[CallRow, Node]) -> None:
    """`chats` are in the order of time. A conversation with no id is named after its first call."""
    joined_to: dict[Node, Node] = {}

    def first_of(chat: Node) -> Node:
        while chat in joined_to:
            earlier = joined_to[chat]
            # Skipping a link on the way keeps the next search short.
            joined_to[chat] = joined_to.get(earlier, earlier)
            chat = earlier
        return chat

    for later, earlier in _links(chats):
        one, other = first_of(earlier), first_of(later)
        if one is not other and not (one.conversation and other.conversation):
            first, second = (one, other) if one.start_ns <= other.start_ns else (other, one)
            first.conversation = first.conversation or second.conversation
            joined_to[second] = first
    named_traces: set[str] = set()
    for chat in chats.values():
        first = first_of(chat)
        if not first.conversation:
            is_taken = first.trace_id in named_traces
            first.conversation = f"span:{first.span_id}" if is_taken else f"trace:{first.trace_id}"
            named_traces.add(first.trace_id)
        chat.conversation = chat.conversation or first.conversation


def _links(chats: dict[CallRow, Node]) -> Iterator[tuple[Node, Node]]:
    """Pairs of calls of one conversation, the later one first."""
    first_calls: dict[Hashable, Node] = {}
    short_prompts: dict[Hashable, list[CallRow]] = defaultdict(list)
    for call, chat in chats.items():
        previous = call.previous or _only_call_that_fits(call, short_prompts)
        if previous:
            yield chat, chats[previous]
        home = chat.main_agent or (None if call.has_prompt else chat.trace_id)
        if home:
            first = first_calls.setdefault(home, chat)
            if first is not chat:
                yield chat, first
        if call.messages and not call.has_prompt:
            waiting = short_prompts[call.run_id, call.site, call.model, call.messages]
            waiting[:] = *waiting[-_CANDIDATES:], call


def _only_call_that_fits(call: CallRow, short_prompts: dict[Hashable, list[CallRow]]) -> CallRow | None:
    """A short prompt has no fingerprints. Its next turn has two more messages, and holds its reply."""
    if not call.messages:
        return None
    waiting = short_prompts.get((call.run_id, call.site, call.model, call.messages - 2), [])
    fitting = [
        each
        for each in waiting
        if each.end_ns <= call.start_ns
        and each.tokens_in + each.tokens_out - each.usage.thinking_tokens <= call.tokens_in
    ]
    if len(fitting) != 1:
        return None
    waiting.remove(fitting[0])
    return fitting[0]


def _name_other_steps(nodes: list[Node]) -> None:
    """An agent belongs with its first call, and a tool with the call before it."""
    latest = None
    for node in nodes:
        if node.call:
            latest = node.conversation
            agent = node.agent
            while agent and not agent.conversation:
                agent.conversation, agent = latest, agent.agent
        elif node.operation == names.EXECUTE_TOOL:
            node.conversation = node.conversation or latest
