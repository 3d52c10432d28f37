"""Why a call paid again for what an earlier call had already sent."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from operator import attrgetter
from typing import NamedTuple, cast

from otel_claude_agent.cache.conversations import Conversations, Openings, PromptCall, is_edit_of, repeat_of
from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.likeness import MOSTLY, common_prefix, share_kept, sketch_keys
from otel_claude_agent.cache.prompt import (
    EMPTY,
    MESSAGES,
    SECTION_NAMES,
    SYSTEM,
    TOOLS,
    Breakpoint,
    Prefix,
    Prompt,
    location,
)
from otel_claude_agent.cache.rules import (
    FIVE_MINUTES_NS,
    LONG_TOKENS,
    LOOKBACK_POSITIONS,
    NOISE_TOKENS,
    cacheable_tokens,
)

_BLOCKS_LOOKED_BACK = 200
_ENTRIES_OF_A_PREFIX = 4
_WRITES_THAT_MAKE_A_HABIT = 3
_ESTIMATE_ERROR = 1.25
_HIDDEN_PROMPT_TOKENS = 3000
_LONG_BYTES = 4 * LONG_TOKENS


class JudgedCall(PromptCall, eq=False):
    model: str = ""
    rewrites: int = 0
    """How many calls in a row have written the same opening, with none reading it."""

    def tokens_to(self, section: int, prefix: Prefix) -> int:
        """The size of a prefix: measured at the last breakpoint and at the end, and by weight in between."""
        prompt = self.prompt
        size_bytes, whole = prompt.bytes_to(section, prefix), prompt.size_bytes
        if not (self.cached and prompt.breakpoints):
            return self.total * size_bytes // whole
        marked = prompt.bytes_to(*prompt.breakpoints[-1][:2])
        if size_bytes <= marked:
            return self.cached * size_bytes // marked
        return self.cached + (self.total - self.cached) * (size_bytes - marked) // (whole - marked)


class Finding(NamedTuple):
    cause: str
    location: str | None = None
    offset: int | None = None
    texts: tuple[bytes, bytes] | None = None
    tokens: int = 0
    """What could have been read and was not."""


class _Entry(NamedTuple):
    """A call marked this prefix, so it wrote an entry or renewed one."""

    call: JudgedCall
    breakpoint: Breakpoint


class Diagnosis:
    """Holds on to the calls of the last one or two `budget_bytes` of new text."""

    def __init__(self, budget_bytes: int) -> None:
        self._calls: Generations[PromptCall] = Generations(budget_bytes)
        self._entries: Generations[list[_Entry]] = Generations(budget_bytes)
        self._conversations = Conversations(self._calls, self._calls)
        self._openings = Openings(self._calls)

    def add(self, call: JudgedCall, new_bytes: int) -> Finding | None:
        """None if nothing is wrong. It sets `call.read` to 0 if the call read only its own writing."""
        self._calls.spend(new_bytes)
        self._entries.spend(new_bytes)
        previous = cast("JudgedCall | None", self._conversations.add(call))
        alike = cast("JudgedCall | None", self._openings.add(call))
        if call.prompt.has_server_tools and not call.is_measured:
            self._leave_out_later_passes(call)
        finding = None if previous and _read_all_of(call, previous) else self._find(call, previous, alike)
        self._keep_entries(call)
        return finding

    def _find(
        self, call: JudgedCall, previous: JudgedCall | None, alike: JudgedCall | None
    ) -> Finding | None:
        """Of several faults, the one that lost most."""
        if call.prompt.breakpoints and not call.cached:
            return self._ignored_breakpoint(call, previous)
        findings: list[Finding | None] = []
        if call.prompt.breakpoints and call.cached > call.read:
            findings += self._unread_entry(call, previous), self._change(call, previous, alike)
        findings += [_unmarked_repeat(call, old) for old in {previous: 0, alike: 0} if old]
        return max(filter(None, findings), key=attrgetter("tokens"), default=None)

    def _keep_entries(self, call: JudgedCall) -> None:
        prompt, entries = call.prompt, self._entries
        for breakpoint in prompt.breakpoints:
            section_key = prompt.text_key(breakpoint.section)
            kept = [_Entry(call, breakpoint)]
            for entry in entries.get(section_key + breakpoint.prefix.id) or ():
                if entry.call.cache != call.cache or entry.call.started_ns > call.started_ns:
                    kept.append(entry)
            entries[section_key + breakpoint.prefix.id] = kept[:_ENTRIES_OF_A_PREFIX]
            entries[section_key] = []  # So that a section with no entry need not be searched.

    def _entries_for(self, call: JudgedCall) -> Iterator[tuple[int, Prefix, _Entry]]:
        """Those that earlier calls left for prefixes of the call's marked part, longest first."""
        prompt = call.prompt
        last_section, last, _ = prompt.breakpoints[-1]
        for section in range(last_section, -1, -1):
            section_key = prompt.text_key(section)
            if self._entries.get(section_key) is None:
                continue
            prefix = last if section == last_section else prompt.sections[section]
            floor = prefix.count - _BLOCKS_LOOKED_BACK
            while prefix.count:
                if entries := self._entries.get(section_key + prefix.id):
                    # What the call's own cache had says more than what another had.
                    for entry in sorted(entries, key=lambda each: each.call.cache != call.cache):
                        if _could_have_served(entry.call, call):
                            yield section, prefix, entry
                prefix = prefix.before if prefix.count > floor else _marked_before(prompt, section, prefix)

    def _leave_out_later_passes(self, call: JudgedCall) -> None:
        """With server tools the counts are sums over passes, and each reads what the last one wrote."""
        prompt = call.prompt
        if not (call.read and prompt.breakpoints) or call.read == call.cached:
            return
        marked = prompt.bytes_to(*prompt.breakpoints[-1][:2])
        has_entry = any(entry.call.cache == call.cache for _, _, entry in self._entries_for(call))
        # Text has at least one token in six bytes, so a call that wrote less than that read a part.
        if not has_entry and (call.cached - call.read) * 6 >= marked:
            call.read, call.cached = 0, call.cached - call.read
            call.total = min(call.total, call.cached + prompt.size_bytes - marked)

    def _unread_entry(self, call: JudgedCall, previous: JudgedCall | None) -> Finding | None:
        """An earlier call left an entry for a prefix of this one, and it was not read."""
        for section, prefix, (old, breakpoint) in self._entries_for(call):
            is_other_account = old.cache != call.cache and old.model == call.model
            if not old.cached or (is_other_account and old is not previous):
                continue
            is_exact = breakpoint is old.prompt.breakpoints[-1] and old.is_measured and call.is_measured
            tokens = old.tokens_to(section, breakpoint.prefix)
            if is_exact and old.cache == call.cache and tokens - call.read <= NOISE_TOKENS:
                return None
            if old.prompt.has_server_tools and not old.is_measured:
                tokens = min(tokens, call.tokens_to(section, prefix))
            if not is_exact or old.model != call.model:
                # The counters do not measure this prefix, so the read has to fall well short of it.
                if call.read * _ESTIMATE_ERROR**2 > tokens or (call.read and section != MESSAGES):
                    return None
                if (
                    breakpoint is not old.prompt.breakpoints[-1]
                    and tokens < cacheable_tokens(call.model) * _ESTIMATE_ERROR
                ):
                    return None
            missed = min(tokens, call.cached) - call.read
            if missed <= NOISE_TOKENS:
                return None
            reason = _why_unread(call, old, breakpoint)
            return reason and reason._replace(tokens=missed)
        return None

    def _change(
        self, call: JudgedCall, previous: JudgedCall | None, alike: JudgedCall | None
    ) -> Finding | None:
        """The call is an earlier one with a change, rather than another prompt that begins like it."""
        if previous is not None and (finding := _lost_to_change(call, previous, is_next_turn=True)):
            return finding
        if alike is not None and alike is not previous and (finding := _lost_to_change(call, alike, False)):
            return finding
        for old in dict.fromkeys(self._with_a_like_preamble(call)):
            if old not in (None, previous, alike) and old and (finding := _lost_to_change(call, old, False)):
                return finding
        return None

    def _with_a_like_preamble(self, call: JudgedCall) -> list[JudgedCall | None]:
        """The latest calls that wrote the same tools in any order, or nearly the same long block."""
        prompt = call.prompt
        if call.read * _ESTIMATE_ERROR > call.cached:
            return []
        blocks = [prefix.block for prefix in (*prompt.system.after(), *prompt.messages.first(2).after())]
        longest = max(
            blocks, key=lambda block: block.size_bytes * (1 + 9 * (block.kind == "system")), default=None
        )
        keys: list[Hashable] = [*sketch_keys(longest), longest.fingerprint] if longest else []
        if prompt.tools.count:
            keys.append(frozenset(prefix.block.name for prefix in prompt.tools.after()))
        found = [self._calls.get((call.cache, key)) for key in keys]
        for key in keys:
            self._calls[call.cache, key] = call
        return cast("list[JudgedCall | None]", found)

    def _ignored_breakpoint(self, call: JudgedCall, previous: JudgedCall | None) -> Finding | None:
        marked = call.tokens_to(*call.prompt.breakpoints[-1][:2])
        if call.total * 20 < call.prompt.size_bytes:
            return None  # The counts are far too low for the text: a gateway left out those of the cache.
        lost = 0
        for section, prefix, (old, _) in self._entries_for(call):
            if old.cache == call.cache and call.started_ns - old.started_ns < FIVE_MINUTES_NS:
                lost = call.tokens_to(section, prefix)
                break
        is_short = marked < cacheable_tokens(call.model) * _ESTIMATE_ERROR
        if is_short and previous and (finding := _unmarked_repeat(call, previous)):
            return finding
        # Well above the minimum, something else ignored the breakpoint, such as a gateway.
        return Finding("too_short" if is_short else "unknown", tokens=lost)


def _read_all_of(call: JudgedCall, previous: JudgedCall) -> bool:
    """The usual healthy turn, told from the counters."""
    is_measured = call.is_measured and previous.is_measured and call.cache == previous.cache
    return is_measured and 0 < previous.cached == call.read >= previous.total - NOISE_TOKENS


def _marked_before(prompt: Prompt, section: int, prefix: Prefix) -> Prefix:
    earlier = [
        each.prefix
        for each in prompt.breakpoints
        if each.section == section and each.prefix.count < prefix.count
    ]
    return earlier[-1] if earlier else EMPTY


def _could_have_served(old: JudgedCall, new: JudgedCall) -> bool:
    """Calls end in any order: one that started later may have read what this one wrote."""
    return old.started_ns <= new.started_ns or (old.started_ns < new.answered_ns and old.read <= new.read)


def _why_unread(call: JudgedCall, old: JudgedCall, entry: Breakpoint) -> Finding | None:
    if old.model != call.model:
        is_subagent = call.by_agent and call.prompt.messages.before_last_reply is None
        return None if is_subagent else Finding("model_changed", "model")
    if old.cache != call.cache:
        return Finding("account_changed")
    if call.started_ns < old.answered_ns and old.read <= call.read:
        return None if call.by_agent else Finding("concurrent_write")
    if call.started_ns - old.started_ns >= entry.lifetime_ns:
        return Finding("expired")
    settings = old.prompt.settings, call.prompt.settings
    # On some models a change of thinking or effort loses more than the messages.
    name = settings[0].first_change(settings[1], entry.section) or settings[0].first_change(settings[1])
    if name and (entry.section == MESSAGES or name not in ("tool_choice", "images")):
        return Finding("parameters_changed", name)
    if not _is_in_reach(call, entry):
        return Finding("lookback_exceeded")
    if call.prompt.is_edited:
        # The first call after a compaction has a new, short prompt, which is the purpose of it.
        is_compacted = call.total * 2 < old.total
        return None if is_compacted else Finding("context_edited", "context_management")
    # A transcript leaves out what the CLI adds for each session, so two sessions may differ unseen.
    is_new_session = call.by_agent and call.prompt.messages.before_last_reply is None
    return None if is_new_session or (call.prompt.has_server_tools and call.read) else Finding("unknown")


def _is_in_reach(call: JudgedCall, entry: Breakpoint) -> bool:
    prompt, place = call.prompt, (entry.section, entry.prefix.count)
    section, prefix, _ = next(
        each for each in prompt.breakpoints if (each.section, each.prefix.count) >= place
    )
    between = sum(last.position for last in prompt.sections[entry.section : section])
    return between + prefix.position - entry.prefix.position < LOOKBACK_POSITIONS


def _unmarked_repeat(call: JudgedCall, old: JudgedCall) -> Finding | None:
    """A long text was sent again, and no breakpoint let it be read."""
    if old.cache != call.cache or not 0 <= call.started_ns - old.started_ns < FIVE_MINUTES_NS:
        return None
    least = max(cacheable_tokens(call.model), LONG_TOKENS)
    if min(call.total, old.total) - call.read < least:
        return None
    _, section, prefix = repeat_of(call.prompt, old)
    is_whole = section == MESSAGES and prefix.id == old.prompt.messages.id
    tokens = min(old.total, call.total) if is_whole else min(call.tokens_to(section, prefix), old.total)
    if section == TOOLS and call.prompt.system.count:
        return None  # Unrelated prompts may share their tools.
    if not is_whole and not call.cached:
        tokens += call.total * _shared_opening(call, old) // call.prompt.size_bytes
    size_bytes = call.prompt.bytes_to(section, prefix)
    if not old.is_measured and tokens > size_bytes // 2 + _HIDDEN_PROMPT_TOKENS:
        tokens = size_bytes // 4  # The count is a sum over the server's passes.
    if tokens - call.read < least:
        return None
    if tokens > call.cached + NOISE_TOKENS:
        return Finding("no_breakpoint", tokens=tokens - call.read) if tokens - call.cached >= least else None
    # It is written again, since the only breakpoint after it is on something that varies.
    is_marked = any(
        each.section == section and each.prefix.id == prefix.id for each in call.prompt.breakpoints
    )
    if is_marked or is_whole or call.by_agent or call.read > old.read or old.cached == old.read:
        return None
    call.rewrites = old.rewrites + 1
    is_habit = call.rewrites >= _WRITES_THAT_MAKE_A_HABIT and call.prompt.messages.count > prefix.count * (
        section == MESSAGES
    )
    is_preamble = section != MESSAGES and prefix is (
        call.prompt.system if call.prompt.system.count else call.prompt.tools
    )
    return Finding("no_breakpoint", tokens=tokens - call.read) if is_habit and is_preamble else None


def _shared_opening(call: JudgedCall, old: JudgedCall) -> int:
    """How many bytes are the same at the start of the first block that differs."""
    if (difference := call.prompt.first_difference(old.prompt)) is None:
        return 0
    section, count = difference[0], difference[1].count + 1
    was, now = old.prompt.sections[section].first(count), call.prompt.sections[section].first(count)
    return common_prefix(was.block.text, now.block.text) if was.count == now.count == count else 0


def _lost_to_change(call: JudgedCall, old: JudgedCall, is_next_turn: bool) -> Finding | None:
    missed = min(old.cached, call.cached) - call.read
    new, was = call.prompt, old.prompt
    if missed <= 0 or not was.breakpoints or not _could_have_served(old, call):
        return None
    section, shared = new.first_difference(was) or (MESSAGES, new.messages)
    place = section, shared.count
    if any(
        (prompt.breakpoints[-1].section, prompt.breakpoints[-1].prefix.count) <= place
        for prompt in (new, was)
    ):
        return None
    if call.by_agent and section == MESSAGES and (not is_next_turn or call.total * 2 < old.total):
        return None  # Another task for the same agent, or a compaction.
    is_new_text = section == MESSAGES and was.messages.count == new.messages.count == 1
    if is_new_text and share_kept(was.messages.block, new.messages.block) < MOSTLY:
        return None  # The commonest case, told at once: another question or document under the same prompt.
    if _read_past(call, old, place):
        return None
    unread = _unread_blocks(call, old, section, shared)
    is_same_turn = (
        was.messages.before_last_reply is not None
        and was.messages.block.fingerprint == new.messages.block.fingerprint
    )
    is_same_conversation = is_next_turn or (
        is_same_turn and section == MESSAGES and shared.count and is_edit_of(old, new.messages)
    )
    if not (is_same_conversation or _is_same_prompt(call, old, section, unread)):
        return None
    # A block with a small change would have been read whole.
    reusable = sum([each.size_bytes * (1 if each.kept >= MOSTLY else each.kept) for each in unread])
    share = reusable / max(sum([each.size_bytes for each in unread]), 1)
    tokens = min(missed, max(1, round((old.cached - call.read) * share)))
    if old.model != call.model:
        return Finding("model_changed", "model", tokens=tokens)
    return _difference(call, old, section, shared.count + 1, tokens)


def _read_past(call: JudgedCall, old: JudgedCall, place: tuple[int, int]) -> bool:
    """Did it read more than the two share? Then it continues a call that this process has not seen."""
    prompt = call.prompt
    if old.model != call.model or not (call.is_measured and old.is_measured):
        return False
    within = sum((each.section, each.prefix.count) <= place for each in old.prompt.breakpoints)
    # Had so long an entry been within the shared part, the earlier call would have read it or written it.
    if call.read > old.read and within <= bool(old.read):
        return True
    marked = prompt.bytes_to(*prompt.breakpoints[-1][:2])
    after = marked - prompt.bytes_to(place[0], prompt.sections[place[0]].first(place[1]))
    framing = 16 * (
        prompt.breakpoints[-1].prefix.count - place[1] * (place[0] == prompt.breakpoints[-1].section)
    )
    return (call.cached - call.read) * 2 * marked < call.cached * (after - framing)


class _Unread(NamedTuple):
    """Blocks that the old call cached and the new one did not read."""

    section: int
    size_bytes: int
    kept: float
    """The share of them that was sent again."""
    is_opening: bool
    """They come before the model's first reply."""


def _unread_blocks(call: JudgedCall, old: JudgedCall, section: int, shared: Prefix) -> list[_Unread]:
    new, was = call.prompt, old.prompt
    unread: list[_Unread] = []
    last_section, last, _ = was.breakpoints[-1]
    first_section, first = _end_of_read(call, old, section, shared)
    for each in range(first_section, last_section + 1):
        mine, theirs = new.sections[each], last if each == last_section else was.sections[each]
        same, read = theirs.shared_with(mine), first.size_bytes if each == first_section else 0
        if same.size_bytes > read:
            opening = same
            while opening.before_last_reply and each == section:
                opening = opening.before_last_reply
            opening_weight = max(opening.size_bytes - read, 0)
            unread += (
                _Unread(each, opening_weight, 1, True),
                _Unread(each, same.size_bytes - read - opening_weight, 1, False),
            )
        if not (gone := theirs.after(same.count)):
            continue
        sent = mine.after(same.count)
        sent_again = {prefix.block.fingerprint for prefix in sent}
        for index, prefix in enumerate(gone):
            block = prefix.block
            kept = float(block.fingerprint in sent_again)
            # Under another system prompt, only the very same messages show that it is the same conversation.
            may_vary = (each == section and not index) or (block.sketch and each <= max(SYSTEM, section))
            if not kept and may_vary and index < len(sent):
                kept = share_kept(block, sent[index].block)
            unread.append(_Unread(each, block.size_bytes, kept, prefix.before_last_reply is None))
    return unread


def _end_of_read(call: JudgedCall, old: JudgedCall, section: int, shared: Prefix) -> tuple[int, Prefix]:
    """The longest prefix that the two share and that the call has read."""
    if not call.read:
        return TOOLS, EMPTY
    for prefix in (shared, shared.before_last_reply) if section == MESSAGES else ():
        if prefix and old.tokens_to(section, prefix) <= call.read * _ESTIMATE_ERROR:
            return section, prefix
    marked = [
        each
        for each in old.prompt.breakpoints
        if (each.section, each.prefix.count) <= (section, shared.count)
    ]
    return marked[-1][:2] if marked else (section, shared)


def _is_same_prompt(call: JudgedCall, old: JudgedCall, section: int, unread: list[_Unread]) -> bool:
    """Unrelated prompts share tools and system prompts, so only the section that differs is evidence."""

    def kept_and_share(blocks: list[_Unread]) -> tuple[float, float]:
        kept = sum([each.size_bytes * each.kept for each in blocks])
        return kept, kept / max(sum([each.size_bytes for each in blocks]), 1)

    if section == MESSAGES:
        # Another question is a fault only if a long text before it was written again.
        kept, share = kept_and_share(
            [each for each in unread if each.section == MESSAGES and each.is_opening]
        )
        return kept >= _LONG_BYTES and share >= MOSTLY
    if call.by_agent and call.prompt.tools.count != old.prompt.tools.count:
        return False  # A subagent has tools of its own.
    system = [each for each in unread if each.section == SYSTEM]
    kept, share = kept_and_share([each for each in unread if section <= each.section < MESSAGES])
    # After a part that was read, a short block with a breakpoint of its own is likely one user's own context.
    is_worth_sharing = not call.read or kept >= _LONG_BYTES
    return is_worth_sharing and share >= MOSTLY and (not system or kept_and_share(system)[1] >= MOSTLY)


def _difference(call: JudgedCall, old: JudgedCall, section: int, count: int, tokens: int) -> Finding:
    was, now = old.prompt.sections[section].first(count), call.prompt.sections[section].first(count)
    cause, place = f"{SECTION_NAMES[section]}_changed", location(section, now if now.count == count else was)
    before, after = was.block.text, now.block.text
    if was.count != now.count or before == after:
        return Finding(cause, place, tokens=tokens)
    # The first byte that differs may be in the middle of a character.
    offset = len(before[: common_prefix(before, after)].decode(errors="ignore"))
    return Finding(cause, place, offset, (before, after), tokens)
