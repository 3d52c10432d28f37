"""The ways in which an app could send its calls so that more of each is the same as before.

Each finder looks for one mistake in a group of calls. If it sees it, it returns the advice and a function
that rewrites the calls as the mended app would send them. Whether that saves money is for the simulator
to say.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.places import SPLIT, BreakpointPosition
from otel_claude_agent.cache.prompt import (
    EMPTY,
    MESSAGES,
    SYSTEM,
    Block,
    CacheParameters,
    Prefix,
    Prompt,
    location,
)
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, FIXES
from otel_claude_agent.pricing.rates import TokenRates
from otel_claude_agent.runs.calls import CallRow

_SHORT_BYTES = 1000
_EVERY_CALL = "differs from call to call"
_LONGEST_HISTORY_TOKENS = 180_000


class SimulatedCall(Struct, eq=False):
    """A call as the simulator is to send it."""

    call: CallRow
    sent: PromptCall
    """A copy, which rewrites change."""
    places: dict[BreakpointPosition, int]
    """Its breakpoints, each with its lifetime."""
    rates: TokenRates
    scale: float
    """Tokens billed for each token of its blocks."""
    minimum: float
    least_read: float = 0.0
    """It read this much from an entry that no call in the run is seen to write."""
    most_read: float = float("inf")
    """It read no more than this, though nothing visible says why."""
    moved_tokens: float = 0.0
    """What a rewrite has moved to after the last breakpoint."""
    previous: SimulatedCall | None = None
    unplayed_ns: int = 0
    """The time up to this call that was filled by calls which the sample leaves out."""

    @property
    def prompt(self) -> Prompt:
        return self.sent.prompt

    @property
    def as_sent(self) -> PromptCall:
        assert self.call.sent is not None
        return self.call.sent


def copy_drafts(drafts: Sequence[SimulatedCall]) -> list[SimulatedCall]:
    copies: dict[SimulatedCall | None, SimulatedCall] = {}
    for draft in drafts:
        sent = replace(draft.sent, prompt=replace(draft.prompt))
        copies[draft] = replace(draft, sent=sent, previous=copies.get(draft.previous))
    return list(copies.values())


@dataclass(frozen=True, eq=False)
class Rewrite:
    cause: str
    advice: str
    apply: Callable[[Sequence[SimulatedCall]], None]
    lengthens_prompts: bool = False


def find_rewrites(drafts: Sequence[SimulatedCall]) -> list[Rewrite]:
    """In the order in which to apply them."""
    found = (
        _one_cache(drafts),
        _same_tool_definitions(drafts),
        _same_tool_order(drafts),
        _same_tools(drafts),
        _steady_system(drafts),
        _split_blocks(drafts, SYSTEM),
        _split_blocks(drafts, MESSAGES),
        _append_only(drafts),
        _same_settings(drafts),
        _no_context_editing(drafts),
        _wait_for_the_first(drafts),
    )
    return [rewrite for rewrite in found if rewrite]


def _turns(drafts: Sequence[SimulatedCall]) -> Iterator[tuple[SimulatedCall, SimulatedCall]]:
    return ((draft.previous, draft) for draft in drafts if draft.previous)


def _how_it_varies(drafts: Sequence[SimulatedCall], value_of: Callable[[Prompt], object]) -> str:
    """By how many calls differ from the turn before, or for a first turn from the call before."""
    changes = sum(
        value_of(draft.prompt) != value_of((draft.previous or before).prompt)
        for before, draft in pairwise(drafts)
    )
    if changes <= 1 < len(drafts) - 1:
        return "changed during the run"
    return _EVERY_CALL if 2 * changes >= len(drafts) - 1 else "differs between some calls"


def _tools_vary(drafts: Sequence[SimulatedCall]) -> str:
    return _how_it_varies(drafts, attrgetter("tools.id"))


def _row(blocks: Sequence[Block]) -> Prefix:
    row = EMPTY
    for block in blocks:
        row = row.extend(block)
    return row


def _one_cache(drafts: Sequence[SimulatedCall]) -> Rewrite | None:
    moves = [(old, new) for old, new in _turns(drafts) if old.sent.cache != new.sent.cache]
    if not moves:
        return None

    def apply(drafts: Sequence[SimulatedCall]) -> None:
        # On the dearest of its models, so that the saving does not rest on a weaker one.
        dearest: dict[CallRow, SimulatedCall] = {}
        for draft in drafts:
            best = dearest.setdefault(draft.call.first_of_conversation, draft)
            if draft.rates.input > best.rates.input:
                dearest[draft.call.first_of_conversation] = draft
        for draft in drafts:
            best = dearest[draft.call.first_of_conversation]
            draft.sent.cache, draft.rates, draft.minimum = best.sent.cache, best.rates, best.minimum

    cause = (
        "model_changed" if any(old.call.model != new.call.model for old, new in moves) else "account_changed"
    )
    return Rewrite(cause, FIXES[cause], apply)


# Tools


def _tool_rows(drafts: Sequence[SimulatedCall]) -> list[list[Block]]:
    rows = {draft.prompt.tools.id: draft.prompt.tools for draft in drafts}
    return [[prefix.block for prefix in row.after()] for row in rows.values()]


def _rewrite_tools(
    rewrite: Callable[[list[Block]], list[Block]],
) -> Callable[[Sequence[SimulatedCall]], None]:
    def apply(drafts: Sequence[SimulatedCall]) -> None:
        rewritten: dict[Prefix, Prefix] = {}
        for draft in drafts:
            tools = draft.prompt.tools
            if tools not in rewritten:
                rewritten[tools] = _row(rewrite([prefix.block for prefix in tools.after()]))
            draft.prompt.tools = rewritten[tools]

    return apply


def _names(tools: list[Block]) -> frozenset[str | None]:
    return frozenset(tool.name for tool in tools)


def _same_tool_definitions(drafts: Sequence[SimulatedCall]) -> Rewrite | None:
    first: dict[Hashable, Block] = {}
    changed = None
    for tools in _tool_rows(drafts):
        names = _names(tools)
        for tool in tools:
            if tool.name and first.setdefault((names, tool.name), tool).fingerprint != tool.fingerprint:
                changed = changed or tool.name
    if not changed:
        return None

    def rewrite(tools: list[Block]) -> list[Block]:
        names = _names(tools)
        return [first.get((names, tool.name), tool) for tool in tools]

    advice = f"The definition of the tool {changed} {_tools_vary(drafts)}: keep it the same."
    return Rewrite("tools_changed", advice, _rewrite_tools(rewrite))


def _same_tool_order(drafts: Sequence[SimulatedCall]) -> Rewrite | None:
    rows = _tool_rows(drafts)
    if len({tuple(tool.name for tool in tools) for tools in rows}) == len(set(map(_names, rows))):
        return None
    sort = _rewrite_tools(lambda tools: sorted(tools, key=lambda tool: tool.name or ""))
    return Rewrite("tools_changed", f"The order of the tools {_tools_vary(drafts)}: sort them.", sort)


def _same_tools(drafts: Sequence[SimulatedCall]) -> Rewrite | None:
    def prompt_of(draft: SimulatedCall) -> Hashable:
        """Subagents are meant to have tools of their own, so an agent's count only within a conversation."""
        system = draft.as_sent.prompt.system
        if draft.sent.by_agent or not system.count:
            return draft.call.first_of_conversation
        return max((prefix.block for prefix in system.after()), key=lambda each: each.size_bytes).family

    offered: dict[Hashable, dict[str | None, Block]] = {}
    differing = set()
    for key, tools in dict.fromkeys((prompt_of(draft), draft.prompt.tools) for draft in drafts):
        own = {prefix.block.name: prefix.block for prefix in tools.after()}
        if offered.setdefault(key, own).keys() != own.keys():
            differing.add(key)
            offered[key] = own | offered[key]
    if not differing:
        return None
    rows = {key: _row(list(offered[key].values())) for key in differing}

    def apply(drafts: Sequence[SimulatedCall]) -> None:
        for draft in drafts:
            draft.prompt.tools = rows.get(prompt_of(draft), draft.prompt.tools)

    advice = f"The set of tools {_tools_vary(drafts)}: offer all of them every time, in one order."
    return Rewrite("tools_changed", advice, apply, lengthens_prompts=True)


# Text that varies


def _shared_part(block: Block) -> Block:
    tokens = block.tokens * block.shared_bytes / block.size_bytes
    return Block(block.kind, None, block.shared_bytes, block.family + 1, tokens=tokens)


def _steady_system(drafts: Sequence[SimulatedCall]) -> Rewrite | None:
    """A line or a block of the system prompt varies, such as the time."""
    systems = {draft.prompt.system: [each.block for each in draft.prompt.system.after()] for draft in drafts}
    turns = {(old.prompt.system, new.prompt.system) for old, new in _turns(drafts)}
    neighbours = {(old.prompt.system, new.prompt.system) for old, new in pairwise(drafts)}
    lines: dict[int, int] = {}
    blocks: dict[tuple[int, int], int] = {}

    def block_key(row: list[Block], index: int) -> tuple[int, int]:
        """A block that varies is known by its index, and by the longest block beside it."""
        longest = max(row[:index] + row[index + 1 :], key=lambda each: each.size_bytes, default=None)
        return index, longest.family if longest else 0

    for system in systems:
        for prefix in system.after():
            if (
                prefix.block.shared_bytes
                and prefix.block.size_bytes - prefix.block.shared_bytes < _SHORT_BYTES
            ):
                lines[prefix.block.family] = prefix.message
    for old, new in turns | neighbours:
        before, row, is_turn = systems[old], systems[new], (old, new) in turns
        for index, (was, now) in enumerate(zip(before, row, strict=False)):
            if was.fingerprint == now.fingerprint or block_key(before, index) != block_key(row, index):
                continue
            if was.family == now.family:
                if is_turn:
                    lines[now.family] = index
            elif (is_turn and len(row) > 1) or (
                now.size_bytes < _SHORT_BYTES and (is_turn or index < len(row) - 1)
            ):
                blocks[block_key(row, index)] = index
    if len(systems) < 2 or not (lines or blocks):
        return None

    def steady(row: list[Block]) -> Prefix:
        system = EMPTY
        for index, block in enumerate(row):
            if block_key(row, index) not in blocks:
                is_varied = block.shared_bytes and block.family in lines
                system = system.extend(_shared_part(block) if is_varied else block, index - system.message)
        return system

    def apply(drafts: Sequence[SimulatedCall]) -> None:
        rewritten = {system: steady(row) for system, row in systems.items()}
        for draft in drafts:
            system = draft.prompt.system
            draft.prompt.system = rewritten[system]
            draft.moved_tokens += system.tokens - rewritten[system].tokens
            if draft.sent.by_agent and (opener := draft.call.first_of_conversation.sent):
                # The CLI marks the end of the prompt, so what is moved there sets each conversation apart.
                draft.prompt.settings = CacheParameters(
                    {**draft.prompt.settings.values, "moved": opener.prompt.system.id}
                )

    what = f"A part of system[{min(lines.values())}]" if lines else f"system[{min(blocks.values())}]"
    if drafts[0].sent.by_agent:
        what, target = "A part of the agent's system prompt", "into the prompt that you send it"
    else:
        target = "to the end of the last message, after the last marker"
    how = _how_it_varies(drafts, attrgetter("system.id"))
    example = ", as a time or an id does" * (how == _EVERY_CALL)
    return Rewrite("system_changed", f"{what} {how}{example}: move it {target}.", apply)


def _split_blocks(drafts: Sequence[SimulatedCall], section: int) -> Rewrite | None:
    """A long text is sent again in one block with something else, such as a document with each question."""
    if drafts[0].sent.by_agent:
        return None
    members: dict[int, set[int]] = {}
    places: dict[int, str] = {}
    visited: set[Prefix] = set()
    for draft in drafts:
        prefix = draft.prompt.sections[section]
        # Only the opening of a conversation can be the same as that of another.
        while prefix.count and prefix not in visited:
            visited.add(prefix)
            block = prefix.block
            if block.shared_bytes and prefix.before_last_reply is None:
                members.setdefault(family := block.family, set()).add(block.fingerprint)
                places[family] = location(section, prefix)
            prefix = prefix.before
    families = {family for family, variants in members.items() if len(variants) > 1}
    if not families:
        return None

    def apply(drafts: Sequence[SimulatedCall]) -> None:
        rewritten: dict[Prefix, tuple[Prefix, BreakpointPosition | None]] = {EMPTY: (EMPTY, None)}
        for draft in drafts:
            last = known = draft.prompt.sections[section]
            while known not in rewritten:
                known = known.before
            row, place = rewritten[known]
            for prefix in last.after(known.count):
                block, step = prefix.block, prefix.message - prefix.before.message
                if (
                    place is None
                    and prefix.before_last_reply is None
                    and block.shared_bytes
                    and block.family in families
                ):
                    shared = _shared_part(block)
                    own = replace(
                        block,
                        size_bytes=block.size_bytes - shared.size_bytes,
                        tokens=block.tokens - shared.tokens,
                    )
                    row = row.extend(shared, step).extend(own, 0)
                    row.index -= 1
                    place = BreakpointPosition(section, SPLIT, row.message, row.index)
                else:
                    row = row.extend(block, step)
                rewritten[prefix] = row, place
            if place is not None:
                setattr(draft.prompt, "system" if section == SYSTEM else "messages", row)
                draft.places = {**draft.places, place: FIVE_MINUTES_NS}

    commonest = max(families, key=lambda family: len(members[family]))
    advice = (
        f"Most of {places[commonest]} is the same from call to call: "
        "give that part a block of its own, put it first, and mark it with cache_control."
    )
    return Rewrite("system_changed" if section == SYSTEM else "messages_changed", advice, apply)


# History


def _edit(old: SimulatedCall, new: SimulatedCall) -> Prefix | None:
    """The first block of the old call's messages that the new call does not send in the same place."""
    before, messages = old.as_sent.prompt.messages, new.as_sent.prompt.messages
    is_compaction = new.sent.by_agent and messages.size_bytes * 2 < before.size_bytes
    if is_compaction or messages.first(before.count).id == before.id:
        return None
    return before.first(before.shared_with(messages).count + 1)


def _append_only(drafts: Sequence[SimulatedCall]) -> Rewrite | None:
    edits = [(old, new, edit) for old, new in _turns(drafts) if (edit := _edit(old, new))]
    if not edits:
        return None
    edited = {new.call for _, new, _ in edits}

    def apply(drafts: Sequence[SimulatedCall]) -> None:
        own = {draft: draft.prompt.messages for draft in drafts}
        for old, new in _turns(drafts):
            history, messages = old.prompt.messages, own[new]
            if new.call in edited and messages.before_last_reply:
                start = messages.before_last_reply.count
            elif history is not own[old] and messages.first(own[old].count).id == own[old].id:
                start = own[old].count
            else:
                continue
            if history.tokens < _LONGEST_HISTORY_TOKENS:
                new.prompt.messages = history.extend_like(messages.after(start))

    old, new, edit = edits[len(edits) // 2]
    before_last_reply, before = new.as_sent.prompt.messages.before_last_reply, old.as_sent.prompt.messages
    if before_last_reply and before_last_reply.message < before.message:
        advice = "Old messages are dropped from the history, so the rest is written again: keep them."
    elif edit.message == before.message:
        advice = "The last message is changed once it is history: send it again exactly as it was."
    else:
        advice = f"The history is edited, as at {location(MESSAGES, edit)}: only append to it."
    return Rewrite("messages_changed", advice, apply, lengthens_prompts=True)


def _same_settings(drafts: Sequence[SimulatedCall]) -> Rewrite | None:
    def change(old: SimulatedCall, new: SimulatedCall) -> str | None:
        name = old.prompt.settings.first_change(new.prompt.settings)
        return None if name in ("images", "citations") else name  # Those are content, not a choice.

    def apply(drafts: Sequence[SimulatedCall]) -> None:
        for old, new in _turns(drafts):
            if change(old, new):
                new.prompt.settings = old.prompt.settings

    turns = ((old, new) for old, new in _turns(drafts) if old.prompt.settings is not new.prompt.settings)
    name = next((name for old, new in turns if (name := change(old, new))), None)
    advice = f"{name} changes within a conversation: keep it the same."
    return Rewrite("parameters_changed", advice, apply) if name else None


def _no_context_editing(drafts: Sequence[SimulatedCall]) -> Rewrite | None:
    if not any(draft.prompt.is_edited and draft.most_read < float("inf") for draft in drafts):
        return None

    def apply(drafts: Sequence[SimulatedCall]) -> None:
        for draft in drafts:
            if draft.prompt.is_edited and draft.prompt.tokens < _LONGEST_HISTORY_TOKENS:
                draft.scale, draft.most_read = max(draft.scale, 1.0), float("inf")

    advice = "The server clears old context so often that the rest is written again: raise its trigger."
    return Rewrite("context_edited", advice, apply)


def _wait_for_the_first(drafts: Sequence[SimulatedCall]) -> Rewrite | None:
    """An agent decides by itself when its subagents start."""
    if drafts[0].sent.by_agent or all(
        old.sent.answered_ns <= new.sent.started_ns for old, new in pairwise(drafts)
    ):
        return None

    def apply(drafts: Sequence[SimulatedCall]) -> None:
        for draft in drafts:
            draft.sent.answered_ns = draft.sent.started_ns

    return Rewrite("concurrent_write", FIXES["concurrent_write"], apply)
