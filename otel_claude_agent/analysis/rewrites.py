"""The ways in which an app could send its calls so that more of each is the same as before.

Each finder looks for one mistake in a group of calls. If it sees it, it returns the advice and a function
that rewrites the calls as the app would then send them. Whether that saves money is for the simulator
to say.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from msgspec.structs import replace

from otel_claude_agent.analysis.simulated_calls import SimulatedCall
from otel_claude_agent.analysis.switches import writes_its_own_blocks
from otel_claude_agent.cache.breakpoint_positions import BreakpointPosition, Rule
from otel_claude_agent.cache.prompt import (
    EMPTY,
    MESSAGES,
    SECTION_NAMES,
    SYSTEM,
    Block,
    CacheParameters,
    Prefix,
    Prompt,
    location,
)
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, FIXES, is_compacted
from otel_claude_agent.core.verdicts import Cause
from otel_claude_agent.runs.calls import CallRow

SHORT_BYTES = 1000
"""Text of up to this length is taken for a time, an id or a note, which the app could send elsewhere."""
LONGEST_HISTORY_TOKENS = 180_000
"""A history is not rewritten to more than this, since it has to fit a context window of 200,000."""

_EVERY_CALL = "differs from call to call"


@dataclass(frozen=True, eq=False)
class Rewrite:
    """One mistake in a group of calls, the advice for it, and the change that the advice would make."""

    cause: Cause
    title: str
    """The same for every mistake of its kind."""
    advice: str
    apply: Callable[[Sequence[SimulatedCall]], None]
    lengthens_prompts: bool = False


def find_rewrites(calls: Sequence[SimulatedCall]) -> list[Rewrite]:
    """In the order in which to apply them."""
    found = (
        _one_cache(calls),
        _same_tool_definitions(calls),
        _same_tool_order(calls),
        _same_tools(calls),
        _steady_system(calls),
        _split_blocks(calls, SYSTEM),
        _split_blocks(calls, MESSAGES),
        _append_only(calls),
        _same_settings(calls),
        _no_context_editing(calls),
        _wait_for_the_first(calls),
    )
    return [rewrite for rewrite in found if rewrite]


def _turns(calls: Sequence[SimulatedCall]) -> Iterator[tuple[SimulatedCall, SimulatedCall]]:
    """Each call that continues another, after that other."""
    return ((call.previous, call) for call in calls if call.previous)


def _how_it_varies(calls: Sequence[SimulatedCall], value_of: Callable[[Prompt], object]) -> str:
    """By how many calls differ from the turn before, or for a first turn from the call before."""
    changes = sum(
        value_of(call.prompt) != value_of((call.previous or before).prompt)
        for before, call in pairwise(calls)
    )
    if changes <= 1 < len(calls) - 1:
        return "changed during the run"
    return _EVERY_CALL if 2 * changes >= len(calls) - 1 else "differs between some calls"


def _tools_vary(calls: Sequence[SimulatedCall]) -> str:
    return _how_it_varies(calls, attrgetter("tools.id"))


def _blocks(row: Prefix) -> list[Block]:
    return [prefix.block for prefix in row.after()]


def _row(blocks: Sequence[Block]) -> Prefix:
    row = EMPTY
    for block in blocks:
        row = row.extend(block)
    return row


def _one_cache(calls: Sequence[SimulatedCall]) -> Rewrite | None:
    """A conversation moves between models or accounts."""
    moves = [(old, new) for old, new in _turns(calls) if old.sent.cache != new.sent.cache]
    if not moves:
        return None

    def apply(calls: Sequence[SimulatedCall]) -> None:
        # On the dearest of its models, so that the saving does not rest on a weaker one.
        dearest: dict[CallRow, SimulatedCall] = {}
        for call in calls:
            best = dearest.setdefault(call.billed.first_of_conversation, call)
            if call.rates.input > best.rates.input:
                dearest[call.billed.first_of_conversation] = call
        for call in calls:
            best = dearest[call.billed.first_of_conversation]
            call.sent.cache, call.rates, call.minimum = best.sent.cache, best.rates, best.minimum

    cause = (
        Cause.MODEL_CHANGED
        if any(old.billed.model != new.billed.model for old, new in moves)
        else Cause.ACCOUNT_CHANGED
    )
    return Rewrite(cause, "Keep a conversation on one cache", FIXES[cause], apply)


# Tools


def _tool_rows(calls: Sequence[SimulatedCall]) -> list[list[Block]]:
    rows = {call.prompt.tools.id: call.prompt.tools for call in calls}
    return list(map(_blocks, rows.values()))


def _rewrite_tools(
    rewrite: Callable[[list[Block]], list[Block]],
) -> Callable[[Sequence[SimulatedCall]], None]:
    def apply(calls: Sequence[SimulatedCall]) -> None:
        rewritten: dict[Prefix, Prefix] = {}
        for call in calls:
            tools = call.prompt.tools
            if tools not in rewritten:
                rewritten[tools] = _row(rewrite(_blocks(tools)))
            call.prompt.tools = rewritten[tools]

    return apply


def _names(tools: list[Block]) -> frozenset[str | None]:
    return frozenset(tool.name for tool in tools)


def _same_tool_definitions(calls: Sequence[SimulatedCall]) -> Rewrite | None:
    """The same tools are offered, but the definition of one varies."""
    first: dict[Hashable, Block] = {}
    changed = None
    for tools in _tool_rows(calls):
        names = _names(tools)
        for tool in tools:
            if tool.name and first.setdefault((names, tool.name), tool).fingerprint != tool.fingerprint:
                changed = changed or tool.name
    if not changed:
        return None

    def rewrite(tools: list[Block]) -> list[Block]:
        names = _names(tools)
        return [first.get((names, tool.name), tool) for tool in tools]

    advice = f"The definition of the tool {changed} {_tools_vary(calls)}: keep it the same."
    return Rewrite(
        Cause.TOOLS_CHANGED, "Keep the tools' definitions the same", advice, _rewrite_tools(rewrite)
    )


def _same_tool_order(calls: Sequence[SimulatedCall]) -> Rewrite | None:
    """The same tools are offered in another order."""
    rows = _tool_rows(calls)
    if len({tuple(tool.name for tool in tools) for tools in rows}) == len(set(map(_names, rows))):
        return None
    sort = _rewrite_tools(lambda tools: sorted(tools, key=lambda tool: tool.name or ""))
    advice = f"The order of the tools {_tools_vary(calls)}: sort them."
    return Rewrite(Cause.TOOLS_CHANGED, "Sort the tools", advice, sort)


def _same_tools(calls: Sequence[SimulatedCall]) -> Rewrite | None:
    """One prompt is sent with several sets of tools."""

    def prompt_of(call: SimulatedCall) -> Hashable:
        """Subagents are meant to have tools of their own, so an agent's count only within a conversation."""
        system = call.as_sent.prompt.system
        if call.sent.by_agent or not system.count:
            return call.billed.first_of_conversation
        return max(_blocks(system), key=attrgetter("size_bytes")).family

    offered: dict[Hashable, dict[str | None, Block]] = {}
    differing = set()
    for key, tools in dict.fromkeys((prompt_of(call), call.prompt.tools) for call in calls):
        own = {tool.name: tool for tool in _blocks(tools)}
        if offered.setdefault(key, own).keys() != own.keys():
            differing.add(key)
            offered[key] = own | offered[key]
    if not differing:
        return None
    rows = {key: _row(list(offered[key].values())) for key in differing}

    def apply(calls: Sequence[SimulatedCall]) -> None:
        for call in calls:
            call.prompt.tools = rows.get(prompt_of(call), call.prompt.tools)

    advice = f"The set of tools {_tools_vary(calls)}: offer all of them every time, in one order."
    return Rewrite(
        Cause.TOOLS_CHANGED, "Offer the same tools on every call", advice, apply, lengthens_prompts=True
    )


# Text that varies


def _shared_part(block: Block) -> Block:
    """What the block has in common with its variants, as a block that is equal for all of them."""
    tokens = block.tokens * block.shared_bytes / block.size_bytes
    return Block(block.kind, None, block.shared_bytes, block.family + 1, tokens=tokens)


class _VaryingSystem:
    """Finds what varies in the system prompts of some calls: a line in a long block, or a whole block."""

    def __init__(self, calls: Sequence[SimulatedCall]) -> None:
        with_earlier_turns = (*calls, *(old for old, _ in _turns(calls)))
        systems = dict.fromkeys(call.prompt.system for call in with_earlier_turns)
        self.rows = {system: _blocks(system) for system in systems}
        self.lines: dict[int, int] = {}
        """The index of each block in which a line varies, by its family."""
        self.blocks: dict[tuple[int, int], int] = {}
        """The index of each block that varies as a whole, by its `_block_key`."""
        for system in self.rows:
            for prefix in system.after():
                block = prefix.block
                if block.shared_bytes and block.size_bytes - block.shared_bytes < SHORT_BYTES:
                    self.lines[block.family] = prefix.message
        turns = {(old.prompt.system, new.prompt.system) for old, new in _turns(calls)}
        neighbours = {(old.prompt.system, new.prompt.system) for old, new in pairwise(calls)}
        for old, new in turns | neighbours:
            self._compare(self.rows[old], self.rows[new], is_turn=(old, new) in turns)

    def _compare(self, before: list[Block], row: list[Block], *, is_turn: bool) -> None:
        """Between two turns any change counts. Between other calls, a last block may be one user's own."""
        for index, (was, now) in enumerate(zip(before, row, strict=False)):
            if was.fingerprint == now.fingerprint or _block_key(before, index) != _block_key(row, index):
                continue
            is_short, is_last = now.size_bytes < SHORT_BYTES, index == len(row) - 1
            if was.family == now.family:
                if is_turn:
                    self.lines[now.family] = index
            elif (is_short or len(row) > 1) if is_turn else (is_short and not is_last):
                self.blocks[_block_key(row, index)] = index

    def steady_part(self, system: Prefix) -> Prefix:
        """The system prompt without what varies."""
        steady, row = EMPTY, self.rows[system]
        for index, block in enumerate(row):
            if _block_key(row, index) not in self.blocks:
                is_varied = block.shared_bytes and block.family in self.lines
                steady = steady.extend(_shared_part(block) if is_varied else block, index - steady.message)
        return steady


def _block_key(row: list[Block], index: int) -> tuple[int, int]:
    """A block that varies is known by its index, and by the longest block beside it."""
    longest = max(row[:index] + row[index + 1 :], key=attrgetter("size_bytes"), default=None)
    return index, longest.family if longest else 0


def _steady_system(calls: Sequence[SimulatedCall]) -> Rewrite | None:
    """A line or a block of the system prompt varies, such as the time."""
    varying = _VaryingSystem(calls)
    lines, blocks = varying.lines, varying.blocks
    if len(varying.rows) < 2 or not (lines or blocks):
        return None

    def apply(calls: Sequence[SimulatedCall]) -> None:
        rewritten = {system: varying.steady_part(system) for system in varying.rows}
        for call in calls:
            system = call.prompt.system
            call.prompt.system = rewritten[system]
            call.moved_tokens += system.tokens - rewritten[system].tokens
            if call.sent.by_agent and (opener := call.billed.first_of_conversation.sent):
                # The CLI marks the end of the prompt, so what is moved there sets each conversation apart.
                call.prompt.settings = CacheParameters(
                    {**call.prompt.settings.values, "moved": opener.prompt.system.id}
                )

    what = f"A part of system[{min(lines.values())}]" if lines else f"system[{min(blocks.values())}]"
    if calls[0].sent.by_agent:
        what, target = "A part of the agent's system prompt", "into the prompt that you send it"
    elif writes_its_own_blocks(calls[0].billed):
        target = "to the end of the last message, after the last breakpoint"
    else:
        what, target = "A part of the system prompt", "into the user's message"
    how = _how_it_varies(calls, attrgetter("system.id"))
    example = ", as a time or an id does" * (how == _EVERY_CALL)
    advice = f"{what} {how}{example}: move it {target}."
    return Rewrite(Cause.SYSTEM_CHANGED, "Keep the system prompt the same", advice, apply)


def _split_blocks(calls: Sequence[SimulatedCall], section: int) -> Rewrite | None:
    """A long text is sent again in one block with something else, such as a document with each question."""
    if calls[0].sent.by_agent:
        return None
    members: dict[int, set[int]] = {}
    locations: dict[int, str] = {}
    visited: set[Prefix] = set()
    for call in calls:
        prefix = call.prompt.sections[section]
        # Only the opening of a conversation can be the same as that of another.
        while prefix.count and prefix not in visited:
            visited.add(prefix)
            block = prefix.block
            if block.shared_bytes and prefix.before_last_reply is None:
                members.setdefault(family := block.family, set()).add(block.fingerprint)
                locations[family] = location(section, prefix)
            prefix = prefix.before
    families = {family for family, variants in members.items() if len(variants) > 1}
    if not families:
        return None

    def apply(calls: Sequence[SimulatedCall]) -> None:
        rewritten: dict[Prefix, tuple[Prefix, BreakpointPosition | None]] = {EMPTY: (EMPTY, None)}
        for call in calls:
            last = known = call.prompt.sections[section]
            while known not in rewritten:
                known = known.before
            row, position = rewritten[known]
            for prefix in last.after(known.count):
                block, step = prefix.block, prefix.message - prefix.before.message
                is_first_variant = position is None and block.shared_bytes and block.family in families
                if is_first_variant and prefix.before_last_reply is None:
                    row = _extend_with_halves(row, block, step)
                    position = BreakpointPosition(section, Rule.SPLIT, row.message, row.index)
                else:
                    row = row.extend(block, step)
                rewritten[prefix] = row, position
            if position is not None:
                setattr(call.prompt, SECTION_NAMES[section], row)
                call.positions = {**call.positions, position: FIVE_MINUTES_NS}

    commonest = max(families, key=lambda family: len(members[family]))
    advice = (
        f"Most of {locations[commonest]} is the same from call to call: "
        "give that part a block of its own, put it first, and put a breakpoint on it."
    )
    cause = Cause.SYSTEM_CHANGED if section == SYSTEM else Cause.MESSAGES_CHANGED
    return Rewrite(cause, "Give the shared text a block of its own", advice, apply)


def _extend_with_halves(row: Prefix, block: Block, step: int) -> Prefix:
    """With the block's shared part and then its own part, both at the index that the block had."""
    shared = _shared_part(block)
    own = replace(block, size_bytes=block.size_bytes - shared.size_bytes, tokens=block.tokens - shared.tokens)
    row = row.extend(shared, step).extend(own, 0)
    row.index -= 1
    return row


# History


def _edit(old: SimulatedCall, new: SimulatedCall) -> Prefix | None:
    """The first block of the old call's messages that the new call does not send in the same place."""
    before, messages = old.as_sent.prompt.messages, new.as_sent.prompt.messages
    is_compaction = new.sent.by_agent and is_compacted(messages.size_bytes, before.size_bytes)
    if is_compaction or messages.first(before.count).id == before.id:
        return None
    return before.first(before.shared_with(messages).count + 1)


def _append_only(calls: Sequence[SimulatedCall]) -> Rewrite | None:
    """A turn does not send the history of the turn before as it was."""
    edits = [(old, new, edit) for old, new in _turns(calls) if (edit := _edit(old, new))]
    if not edits:
        return None
    edited = {new.billed for _, new, _ in edits}

    def apply(calls: Sequence[SimulatedCall]) -> None:
        own = {call: call.prompt.messages for call in calls}
        for old, new in _turns(calls):
            history, messages = old.prompt.messages, own[new]
            if new.billed in edited and messages.before_last_reply:
                start = messages.before_last_reply.count
            elif history is not own[old] and messages.first(own[old].count).id == own[old].id:
                start = own[old].count
            else:
                continue
            if history.tokens < LONGEST_HISTORY_TOKENS:
                new.prompt.messages = history.extend_like(messages.after(start))

    old, new, edit = edits[len(edits) // 2]
    before_last_reply, before = new.as_sent.prompt.messages.before_last_reply, old.as_sent.prompt.messages
    if before_last_reply and before_last_reply.message < before.message:
        advice = "Old messages are dropped from the history, so the rest is written again: keep them."
    elif edit.message == before.message:
        advice = "The last message is changed once it is history: send it again exactly as it was."
    else:
        advice = f"The history is edited, as at {location(MESSAGES, edit)}: only append to it."
    return Rewrite(
        Cause.MESSAGES_CHANGED, "Only append to the history", advice, apply, lengthens_prompts=True
    )


def _same_settings(calls: Sequence[SimulatedCall]) -> Rewrite | None:
    """A setting such as `tool_choice` changes within a conversation."""

    def change(old: SimulatedCall, new: SimulatedCall) -> str | None:
        name = old.prompt.settings.first_change(new.prompt.settings)
        return None if name in ("images", "citations") else name  # Those are content, not a choice.

    def apply(calls: Sequence[SimulatedCall]) -> None:
        for old, new in _turns(calls):
            if change(old, new):
                new.prompt.settings = old.prompt.settings

    turns = ((old, new) for old, new in _turns(calls) if old.prompt.settings is not new.prompt.settings)
    name = next((name for old, new in turns if (name := change(old, new))), None)
    advice = f"{name} changes within a conversation: keep it the same."
    return Rewrite(Cause.PARAMETERS_CHANGED, "Keep the settings the same", advice, apply) if name else None


def _no_context_editing(calls: Sequence[SimulatedCall]) -> Rewrite | None:
    """The server clears old context, and what follows it is written again."""
    if not any(call.prompt.is_edited and call.most_read < float("inf") for call in calls):
        return None

    def apply(calls: Sequence[SimulatedCall]) -> None:
        for call in calls:
            if call.prompt.is_edited and call.prompt.tokens < LONGEST_HISTORY_TOKENS:
                call.scale, call.most_read = max(call.scale, 1.0), float("inf")

    advice = "The server clears old context so often that the rest is written again: raise its trigger."
    return Rewrite(Cause.CONTEXT_EDITED, "Clear old context less often", advice, apply)


def _wait_for_the_first(calls: Sequence[SimulatedCall]) -> Rewrite | None:
    """Calls are sent before the first has written what they share. An agent decides that by itself."""
    if calls[0].sent.by_agent or all(
        old.sent.answered_ns <= new.sent.started_ns for old, new in pairwise(calls)
    ):
        return None

    def apply(calls: Sequence[SimulatedCall]) -> None:
        for call in calls:
            call.sent.answered_ns = call.sent.started_ns

    return Rewrite(Cause.CONCURRENT_WRITE, "Let one call go first", FIXES[Cause.CONCURRENT_WRITE], apply)
