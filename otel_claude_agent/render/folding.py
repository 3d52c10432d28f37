"""Shortens a long tree: a loop, or a stretch of steps like those before it, becomes one row."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from otel_claude_agent.core.wording import counted, joined, listed, visible
from otel_claude_agent.runs.calls import NO_AGENT, CallRow
from otel_claude_agent.runs.events import Shown
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.summary import Spend
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import stop_reason_of

_LONG_RUN_STEPS = 40
_SHOWN_OF_A_KIND = 3
_SHORTEST_STRETCH = 6
_LONGEST_ROUND, _FEWEST_ROUNDS = 8, 3
_JUMP_TOKENS, _JUMP_FACTOR, _ENOUGH_FOR_A_MEDIAN = 4000, 5, 5


class Row(NamedTuple):
    """One row of the tree: a step, or a fold of several."""

    node: Node
    """For a fold, a stand-in that has the time and the totals of all its steps."""
    folded: str | None = None
    """What the fold holds, in words."""


def jumps(run: Run) -> dict[int, int]:
    """By step: the tokens that a prompt gained, where that is far more than usual, as after a huge result."""
    latest: dict[Hashable, CallRow] = {}
    gains: dict[int, int] = {}
    for chat in run.chats():
        call = chat.call
        if call and call.tokens_in and not call.usage_source:
            thread = chat.conversation, chat.agent if chat.depth else None
            before, latest[thread] = latest.get(thread), call
            if before and _has_more_messages(call, before):
                gains[chat.number] = call.tokens_in - before.tokens_in - before.tokens_out
    usual = statistics.median(gains.values()) if len(gains) >= _ENOUGH_FOR_A_MEDIAN else 0
    return {step: gain for step, gain in gains.items() if gain >= max(_JUMP_TOKENS, usual * _JUMP_FACTOR)}


def _has_more_messages(call: CallRow, before: CallRow) -> bool:
    return call.messages > before.messages if call.messages and before.messages else call.agent != NO_AGENT


class Folder:
    """Turns traces into rows. Give it them in order: it remembers the kinds of step that it has shown."""

    def __init__(self, run: Run, shown: Shown, jumps: dict[int, int]) -> None:
        self._jumps, self._shown = jumps, shown
        is_long = sum(bool(node.number) for node in run.nodes()) > _LONG_RUN_STEPS
        # Whoever asks for results or replies wants to read them.
        self._folds_stretches = is_long and not (shown.results or shown.content)
        self._seen: Counter[Hashable] = Counter()

    def rows(self, nodes: list[Node]) -> tuple[list[Row], bool]:
        """The rows of a trace, and whether all of it is like what came before."""
        rows, is_plain = [], []
        leads_to_jump = self._leading_to_jumps(nodes)
        for row, is_in_loop in self._with_loops_folded(nodes):
            kind = _kind(row.node)
            self._seen[kind] += 1
            is_old = self._folds_stretches and self._seen[kind] > _SHOWN_OF_A_KIND
            rows.append(row)
            is_plain.append(is_old and not is_in_loop and row.node not in leads_to_jump)
        return list(_with_stretches_folded(rows, is_plain)), all(is_plain)

    def _leading_to_jumps(self, nodes: list[Node]) -> set[Node]:
        """Each call whose prompt jumped, and the tools that ran just before it."""
        found, is_before_jump = set(), False
        for node in reversed(nodes):
            if node.operation == names.CHAT:
                is_before_jump = node.number in self._jumps
            if is_before_jump:
                found.add(node)
        return found

    def _with_loops_folded(self, nodes: list[Node]) -> Iterator[tuple[Row, bool]]:
        looks = [self._look(node, below) for node, below in zip(nodes, [*nodes[1:], None], strict=True)]
        start = 0
        while start < len(nodes):
            length, rounds = _loop_at(start, nodes, looks)
            yield from ((Row(node), rounds > 1) for node in nodes[start : start + length])
            rest = nodes[start + length : start + length * rounds]
            if rest:
                again = f"{rounds - 1:,} more times with the same arguments"
                yield Row(_stand_in(rest), joined((again, *_mishaps(rest)))), True
            start += length * rounds

    def _look(self, node: Node, following: Node | None) -> object:
        """Equal for steps that only their figures tell apart. One that cannot be told so gets its own."""
        attributes = node.step.attributes if node.step else {}
        is_unknown = node.operation == names.EXECUTE_TOOL and names.TOOL_ARGUMENTS not in attributes
        if is_unknown or node.number in self._jumps or (following and following.level > node.level):
            return node
        replies = attributes.get(names.OUTPUT_MESSAGES) if self._shown.content else None
        return (
            _kind(node),
            node.level,
            attributes.get(names.TOOL_ARGUMENTS),
            attributes.get(names.TOOL_RESULT),
            replies,
        )


def _kind(node: Node) -> Hashable:
    step, fault = node.step, node.cache_fault
    ending = step and (stop_reason_of(step.attributes), *sorted({event.name for event in step.events}))
    return node.operation, node.name, node.error, fault and fault.cause, ending


def _loop_at(start: int, nodes: list[Node], looks: list[object]) -> tuple[int, int]:
    """The length of a round and the number of rounds. With no loop, one round of one step."""
    for length in range(1, min(_LONGEST_ROUND, (len(nodes) - start) // _FEWEST_ROUNDS) + 1):
        if looks[start] != looks[start + length]:
            continue
        first, rounds = looks[start : start + length], 1
        if any(node.operation == names.EXECUTE_TOOL for node in nodes[start : start + length]):
            while looks[start + length * rounds : start + length * (rounds + 1)] == first:
                rounds += 1
        if rounds >= _FEWEST_ROUNDS:
            return length, rounds
    return 1, 1


def _with_stretches_folded(rows: list[Row], is_plain: list[bool]) -> Iterator[Row]:
    """A stretch is made of siblings, each with all that is below it."""
    start = 0
    while start < len(rows):
        level, end, whole_until = rows[start].node.level, start, start
        while end < len(rows) and is_plain[end] and rows[end].node.level >= level:
            end += 1
            if end == len(rows) or rows[end].node.level <= level:
                whole_until = end
        if whole_until - start >= _SHORTEST_STRETCH:
            yield fold([row.node for row in rows[start:whole_until]])
            start = whole_until
        else:
            yield rows[start]
            start += 1


def fold(nodes: list[Node]) -> Row:
    words = {names.CHAT: "chat", names.INVOKE_AGENT: "agent"}
    kinds = Counter(words.get(node.operation) or visible(node.name, 40) for node in nodes if node.operation)
    held = listed([f"{count:,} {kind}" for kind, count in kinds.most_common()], 8)
    return Row(_stand_in(nodes), joined((f"more of the same: {held}", *_mishaps(nodes))))


def _mishaps(nodes: list[Node]) -> tuple[object, ...]:
    failed, missed = sum(bool(node.error) for node in nodes), sum(bool(node.cache_fault) for node in nodes)
    return failed and f"{failed:,} failed", missed and counted(missed, "cache miss", "cache misses")


def _stand_in(nodes: list[Node]) -> Node:
    numbers = [node.number for node in nodes if node.number]
    return replace(
        nodes[0],
        operation=None,
        name=f"⋮ steps {min(numbers)} to {max(numbers)}" if numbers else "⋮",
        number=0,
        error=None,
        end_ns=max(node.end_ns for node in nodes),
        call=None,
        total=Spend.of(node.call for node in nodes if node.call),
    )
