"""What a call lost against one earlier call, and why. The judge chooses which calls to compare."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct

from otel_claude_agent.cache.conversations import PromptCall, is_edit_of, repeat_of
from otel_claude_agent.cache.likeness import MOSTLY, share_in_common
from otel_claude_agent.cache.prompt import (
    EMPTY,
    MESSAGES,
    SYSTEM,
    TOOLS,
    Block,
    Breakpoint,
    Prefix,
    Prompt,
    location,
)
from otel_claude_agent.cache.rules import (
    FIVE_MINUTES_NS,
    LONG_TOKENS,
    NOISE_TOKENS,
    WORTH_A_FIX,
    WRITES_THAT_MAKE_A_HABIT,
    is_compacted,
)
from otel_claude_agent.core.verdicts import Cause
from otel_claude_agent.pricing.rates import TokenRates

_CHANGED = (Cause.TOOLS_CHANGED, Cause.SYSTEM_CHANGED, Cause.MESSAGES_CHANGED)
"""By section."""
_USUAL_RATES = TokenRates(1.0, 5.0, 0.1, 1.25, 2.0)
"""Against the price of input. They only decide whether a loss is worth naming, so any model's will do."""


class Finding(Struct, frozen=True, gc=False):
    """A fault of one call."""

    cause: Cause
    tokens: float = 0
    """What could have been read and was not."""
    location: str | None = None
    offset: int | None = None


class Point(Struct, frozen=True, order=True, gc=False):
    """A point in a prompt: after the first `count` blocks of a section. Later points compare as greater."""

    section: int
    blocks: int


START = Point(TOOLS, 0)


class JudgedCall(PromptCall, eq=False):
    """A call, with what the judge has worked out about it."""

    model: str = ""
    minimum: float = 0.0
    """The fewest tokens that its cache keeps."""
    marked_to: Point = START
    """Where its last breakpoint is."""
    read_to: Point = START
    """Where its read ended."""
    dropped_blocks: tuple[str, ...] = ()
    rewrites: int = 0
    """How many calls in a row before it have written the same opening, with none reading it."""

    @property
    def is_first_turn(self) -> bool:
        return self.prompt.messages.before_last_reply is None

    def tokens_to(self, point: Point) -> float:
        """The size of its prompt up to a point. It is exact where a counter ends there."""
        if self.is_measured and self.cached and point == self.marked_to:
            return self.cached
        if point == self.read_to:
            return self.read
        return self.prompt.tokens_to(point.section, self.prompt.sections[point.section].first(point.blocks))

    def unread_to(self, point: Point) -> float:
        """The tokens from the end of its read to a point within what it cached."""
        if point <= self.read_to:
            return 0
        return min(self.tokens_to(point) - self.read, self.cached - self.read)


def shared_breakpoint(call: JudgedCall, old: JudgedCall) -> Breakpoint | None:
    """The last breakpoint of the old call up to which the new one has the same text and has marked it."""
    section, repeated = repeat_of(call.prompt, old)
    end = min(Point(section, repeated.count), call.marked_to)
    for breakpoint in reversed(old.prompt.breakpoints):
        point = Point(breakpoint.section, breakpoint.prefix.count)
        if point <= end:
            return breakpoint if old.cached and old.tokens_to(point) >= old.minimum else None
    return None


def other_setup(call: JudgedCall, old: JudgedCall, section: int, tokens: float) -> Finding | None:
    """The model, account or setting that keeps the call from reading the old call's entry in a section."""
    if old.model != call.model:
        return Finding(Cause.MODEL_CHANGED, tokens, "model")
    if old.cache != call.cache:
        return Finding(Cause.ACCOUNT_CHANGED, tokens)
    before, now = old.prompt.settings, call.prompt.settings
    # On some models a change of thinking or effort loses more than the messages.
    name = before.first_change(now, section) or before.first_change(now)
    if name and (section == MESSAGES or name not in ("tool_choice", "images")):
        return Finding(Cause.PARAMETERS_CHANGED, tokens, name)
    return None


# A changed prompt


def changed_text(call: JudgedCall, old: JudgedCall, *, is_next_turn: bool) -> Finding | None:
    """The call is the old one with a change, and wrote again what follows or precedes that change."""
    difference = call.prompt.first_difference(old.prompt)
    if difference is None or not old.cached:
        return None
    section, shared = difference
    start = Point(section, shared.count)
    if start >= old.marked_to or (section == MESSAGES and _is_harmless(call, old, start, is_next_turn)):
        return None
    if is_next_turn or (section == MESSAGES and _is_same_turn(call, old, shared)):
        tokens = sum(_sent_again(call, old, each) for each in (TOOLS, SYSTEM, MESSAGES))
    else:
        tokens = _sent_again_by_like_prompt(call, old, section)
    tokens = min(tokens, _most_readable(call, old, start))
    if tokens <= 0 or call.read + tokens < call.minimum:
        return None
    if old.cache != call.cache:
        return other_setup(call, old, section, tokens)
    return _name_change(old.prompt, call.prompt, start, tokens)


def _is_harmless(call: JudgedCall, old: JudgedCall, change: Point, is_next_turn: bool) -> bool:
    """Does the change of messages lie after the last breakpoint, or is it an agent's new task or summary?"""
    is_meant = call.by_agent and (not is_next_turn or is_compacted(call.total, old.total))
    return is_meant or change >= call.marked_to


def _most_readable(call: JudgedCall, old: JudgedCall, change: Point) -> int:
    """The counters' bound on what a change lost. Up to the change, the two calls' counts are comparable."""
    is_comparable = call.read_to <= change and old.cache == call.cache and old.is_measured
    return (min(call.cached, old.cached) if is_comparable else call.cached) - call.read


def _is_same_turn(call: JudgedCall, old: JudgedCall, shared: Prefix) -> bool:
    """Is it a second try at the old call's turn, with an edit in the history?"""
    messages = call.prompt.messages
    has_same_end = messages.block.fingerprint == old.prompt.messages.block.fingerprint
    return has_same_end and bool(shared.count) and not old.is_first_turn and is_edit_of(old, messages)


def _marked_part(call: JudgedCall, section: int) -> Prefix:
    return _part_before(call.prompt, call.marked_to, section)


def _read_part(call: JudgedCall, section: int) -> Prefix:
    return _part_before(call.prompt, call.read_to, section)


def _part_before(prompt: Prompt, point: Point, section: int) -> Prefix:
    """As much of a section as lies before the point."""
    if section > point.section:
        return EMPTY
    row = prompt.sections[section]
    return row if section < point.section else row.first(point.blocks)


def _sent_again(call: JudgedCall, old: JudgedCall, section: int, *, anywhere: bool = True) -> float:
    """The tokens that the call wrote in a section, and that the old call had cached too.

    Without `anywhere`, the count stops with the first block that differs.
    """
    mine = _marked_part(call, section)
    if not mine.count:
        return 0
    theirs, read = _marked_part(old, section), _read_part(call, section)
    same = mine.shared_with(theirs)
    tokens = max(same.tokens - read.tokens, 0)
    for prefix, share in _likeness_after(mine, theirs, same, anywhere):
        # A block with a small change would have been read whole.
        if prefix.count > read.count:
            tokens += prefix.block.tokens * (1 if share >= MOSTLY else share)
    return tokens


def _likeness_after(
    mine: Prefix, theirs: Prefix, same: Prefix, anywhere: bool
) -> Iterator[tuple[Prefix, float]]:
    """Each of my blocks after the part that is the same, with the share of it that the other row has."""
    if not anywhere:
        mine, theirs = mine.first(same.count + 1), theirs.first(same.count + 1)
    gone = [prefix.block for prefix in theirs.after(same.count)]
    fingerprints = {block.fingerprint for block in gone}
    for index, prefix in enumerate(mine.after(same.count) if gone else ()):
        if prefix.block.fingerprint in fingerprints:
            yield prefix, 1.0
        elif index < len(gone):
            yield prefix, share_in_common(gone[index], prefix.block)


def _sent_again_by_like_prompt(call: JudgedCall, old: JudgedCall, section: int) -> float:
    """For calls of two conversations. It is 0 unless most of the section that differs was sent before."""
    tools, system = _sent_again(call, old, TOOLS), _sent_again(call, old, SYSTEM)
    messages = _sent_again(call, old, MESSAGES, anywhere=False)
    if section == MESSAGES:
        # Unrelated prompts share tools and system prompts, so only the messages are evidence.
        is_like = _is_most_of(messages, call, old, MESSAGES) and is_worth_a_fix(call, messages)
    elif call.by_agent and call.prompt.tools.count != old.prompt.tools.count:
        is_like = False  # A subagent has tools of its own.
    elif call.prompt.system.count or old.prompt.system.count:
        is_like = _is_most_of(system, call, old, SYSTEM)
    else:
        is_like = _is_most_of(tools, call, old, TOOLS)
    return tools + system + messages if is_like else 0


def _is_most_of(tokens: float, call: JudgedCall, old: JudgedCall, section: int) -> bool:
    """Are these most of what either call has in the section, after the part that was read?"""
    longer = max(_marked_part(call, section).tokens, _marked_part(old, section).tokens)
    return tokens > 0 and tokens >= MOSTLY * (longer - _read_part(call, section).tokens)


def _name_change(old: Prompt, new: Prompt, start: Point, tokens: float) -> Finding:
    section, count = start.section, start.blocks + 1
    was, now = old.sections[section].first(count), new.sections[section].first(count)
    # One of the two may have ended, or gone on to its next message.
    blocks = [prefix for prefix in (now, was) if prefix.count == count]
    place = location(section, min(blocks, key=attrgetter("message")))
    offset = _offset(was.block, now.block) if len(blocks) == 2 and was.message == now.message else None
    return Finding(_CHANGED[section], tokens, place, offset)


def _offset(was: Block, now: Block) -> int | None:
    """Where the two first differ, if a describer has compared them, or another variant with the new one."""
    if now.change and (now.change.earlier == was.fingerprint or now.family == was.family):
        return now.change.offset
    return was.change.offset if was.change and was.change.earlier == now.fingerprint else None


# A missing breakpoint


def is_worth_a_fix(call: JudgedCall, tokens: float, also_written: float = 0) -> bool:
    """Are these tokens a long text, or would reading them cut the call's cost by as much as a fix must?

    `also_written` is the fresh input that the fix would write to the cache as well.
    """
    if tokens >= LONG_TOKENS:
        return True
    rates = _USUAL_RATES
    cost = rates.input_cost(call.total - call.cached, call.read, call.cached - call.read)
    saving = tokens * (rates.input - rates.cache_read) - also_written * (rates.cache_write - rates.input)
    return tokens > NOISE_TOKENS and saving >= WORTH_A_FIX * (cost + call.output * rates.output)


def unmarked_repeat(call: JudgedCall, old: JudgedCall) -> Finding | None:
    """A text was sent again after the call's last breakpoint, or with none at all."""
    is_all_marked = call.total - call.cached <= NOISE_TOKENS
    if (
        is_all_marked
        or call.total < call.minimum
        or old.cache != call.cache
        or not _came_soon_after(call, old)
    ):
        return None
    section, prefix = repeat_of(call.prompt, old)
    if section == TOOLS and call.prompt.system.count:
        return None  # Unrelated prompts may share their tools.
    end = Point(section, prefix.count)
    if call.cached and end < call.marked_to:
        return None
    if section == MESSAGES and prefix.id == old.prompt.messages.id and old.is_measured:
        tokens: float = old.total
    else:
        tokens = call.tokens_to(end) + _shared_part_of_next_block(call.prompt, old.prompt)
    tokens = min(tokens, call.total, old.total)
    if tokens < call.minimum or not is_worth_a_fix(call, tokens - call.cached, call.total - tokens):
        return None
    return Finding(Cause.NO_BREAKPOINT, tokens - call.read)


def unmarked_history(call: JudgedCall, previous: JudgedCall) -> Finding | None:
    """Behind what it read, a turn sent earlier messages again with no breakpoint, and not all in place."""
    messages, before = call.prompt.messages, previous.prompt.messages
    if not call.read or call.total - call.cached <= NOISE_TOKENS or not _came_soon_after(call, previous):
        return None
    marked = _marked_part(call, MESSAGES)
    sent_before = {prefix.block.fingerprint for prefix in before.after(min(marked.count, before.count))}
    unmarked = (prefix.block for prefix in messages.after(marked.count))
    tokens = sum(block.tokens for block in unmarked if block.fingerprint in sent_before)
    tokens = min(tokens, call.total - call.cached)
    is_fault = is_worth_a_fix(call, tokens, call.total - call.cached - tokens)
    return Finding(Cause.NO_BREAKPOINT, tokens) if is_fault else None


def rewritten_repeat(call: JudgedCall, old: JudgedCall, *, is_next_turn: bool) -> Finding | None:
    """A text was sent again and written, since the old call had no breakpoint where the repeat ends."""
    if call.by_agent or not old.cached or old.cache != call.cache or not _came_soon_after(call, old):
        return None
    section, prefix = repeat_of(call.prompt, old)
    end = Point(section, prefix.count)
    tokens = call.unread_to(end)
    if end > call.marked_to or call.read + tokens < call.minimum or not is_worth_a_fix(call, tokens):
        return None
    if any(Point(each.section, each.prefix.count) == end for each in old.prompt.breakpoints):
        return None
    if is_next_turn:
        is_fault = section == MESSAGES and prefix.id == old.prompt.messages.id
    else:
        # A new conversation may yet read what it wrote, so a cold write is a fault only as a habit.
        call.rewrites = old.rewrites + 1 if end < call.marked_to else 0
        is_habit = call.rewrites >= (1 if call.read else WRITES_THAT_MAKE_A_HABIT - 1)
        preamble = call.prompt.system if call.prompt.system.count else call.prompt.tools
        is_fault = is_habit and (prefix is preamble or section == MESSAGES)
    return Finding(Cause.NO_BREAKPOINT, tokens) if is_fault else None


def _came_soon_after(call: JudgedCall, old: JudgedCall) -> bool:
    """Would an entry that the old call had written still be there for this one?"""
    breakpoints = call.prompt.breakpoints
    lifetime_ns = breakpoints[-1].lifetime_ns if breakpoints else FIVE_MINUTES_NS
    return 0 <= call.started_ns - old.started_ns < lifetime_ns


def _shared_part_of_next_block(prompt: Prompt, old: Prompt) -> float:
    """The tokens that the first blocks which differ have in common, as a document with each question."""
    difference = prompt.first_difference(old)
    if difference is None:
        return 0
    section, count = difference[0], difference[1].count + 1
    was, now = old.sections[section].first(count), prompt.sections[section].first(count)
    return now.block.tokens * share_in_common(was.block, now.block) if was.count == now.count == count else 0
