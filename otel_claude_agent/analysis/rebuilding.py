"""Rebuilds a run's prompts from their fingerprints, links each to the turn before, and sizes their blocks.

A long run is read a batch at a time. Holding all prompts would nearly double the memory of a report on
100,000 calls, so a prompt is let go once its cost is split, and read again if its conversation comes back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator
from operator import attrgetter

from otel_claude_agent.analysis.parts import CostAllocator
from otel_claude_agent.analysis.sampling import STRETCHES, KeptPrompts
from otel_claude_agent.cache.conversations import Conversations, PromptCall
from otel_claude_agent.cache.encoding import BY_AGENT, Envelope, PromptDecoder, open_envelope
from otel_claude_agent.cache.generations import Memory
from otel_claude_agent.cache.prompt import MESSAGES, Prefix
from otel_claude_agent.cache.sizes import BlockSizes
from otel_claude_agent.runs.calls import CallRow

BATCH_CALLS = 10_000
"""What none of the last two batches has used is let go, and rebuilt if its conversation comes back."""


class Rebuilding:
    """One pass over a run, which fills in each call. Use one of `count`, `link` and `restore`, once."""

    def __init__(self, calls: list[CallRow], context: set[CallRow]) -> None:
        """`calls` are in the order of time. Those of `context` only describe blocks."""
        self._calls, self._context = calls, context
        self._is_long = len(calls) + len(context) > 2 * BATCH_CALLS
        self._size = size = BATCH_CALLS if self._is_long else 2 * BATCH_CALLS
        self._decoded, self._linked = Memory(size), Memory(size)
        self._decoder = PromptDecoder(self._decoded)
        self._conversations = Conversations[PromptCall](self._linked)
        self._owners: dict[Hashable, CallRow] = self._linked.new_dict()
        self._sizes: dict[int, BlockSizes] = defaultdict(BlockSizes)
        self._senders: dict[int, CallRow] = {}
        """By a cache plus the id of a history, the call of an earlier batch that sent it."""
        self._recalled: set[int] = set()
        """The histories that were read again for this batch."""
        self._let_go_ns = -1
        """The calls up to this time are no longer remembered."""

    def count(self, allocator: CostAllocator, needed: Container[CallRow] = ()) -> None:
        """Splits the cost of every call. Of a long run only a sample and the `needed` keep their prompts."""
        sample = KeptPrompts(self._calls)
        for batch, stretch in self._finished_batches(allocator):
            asking = [call.sent for call in batch if call.sent and call.asked_for_tool]
            for tools in {sent.prompt.tools for sent in asking if not sent.is_continued}:
                allocator.add_unseen_calls(tools)
            if self._is_long:
                for call in batch:
                    if call.sent and not sample.takes(call, stretch) and call not in needed:
                        call.sent = None

    def restore(self, wanted: set[CallRow]) -> None:
        """Gives these calls their prompts. Those that have one keep it."""
        kept = wanted | {call for call in self._calls if call.sent}
        last_ns = max(call.start_ns for call in wanted)
        self._calls = [call for call in self._calls if call.start_ns <= last_ns]
        self.link(kept)

    def link(self, needed: Container[CallRow]) -> None:
        """Finds which call continues which. Only the `needed` keep their prompts."""
        for batch, _ in self._finished_batches(None):
            for call in batch:
                if call not in needed:
                    call.sent = None

    def _finished_batches(self, allocator: CostAllocator | None) -> Iterator[tuple[list[CallRow], int]]:
        """Each batch with its stretch of time, once the next batch has had the chance to continue it."""
        context, size = self._context, self._size
        everything = sorted([*context, *self._calls], key=attrgetter("start_ns")) if context else self._calls
        last_ns = self._calls[-1].start_ns if self._calls else -1
        counted: list[CallRow] = []
        for start in range(0, len(everything), size):
            batch, stretch = everything[start : start + size], start * STRETCHES // len(everything)
            if batch[0].start_ns > last_ns:
                # Only context is left, and no call for it to describe.
                yield counted, stretch
                return
            self._decode(batch)
            earlier, counted = counted, [call for call in batch if call not in context]
            self._measure(counted, allocator)
            if self._is_long:
                self._note_senders(batch)
            for call in context.intersection(batch):
                call.sent = None
            self._recalled.clear()
            self._let_go_ns = everything[start - 1].start_ns if start else -1
            yield earlier, stretch
        yield counted, STRETCHES - 1

    def _decode(self, batch: list[CallRow]) -> None:
        waiting: list[tuple[CallRow, Envelope]] = []
        for call in batch:
            call.sent = call.previous = call.opener = None
            if call.encoded_prompt and (envelope := open_envelope(call.encoded_prompt)):
                if not self._decoder.knows_all_of(envelope):
                    self._recall(envelope.cache + envelope.messages.base)
                    if not self._decoder.knows_all_of(envelope):
                        waiting.append((call, envelope))
                        continue
                self._fill_in(call, envelope)
        # A span may refer to blocks that one which started later describes, so those go second.
        for call, envelope in waiting:
            self._fill_in(call, envelope)

    def _fill_in(self, call: CallRow, envelope: Envelope) -> None:
        call.sent = self._prompt_call(call, envelope)
        call.has_prompt, call.by_agent = call.sent is not None, bool(envelope.flags & BY_AGENT)

    def _prompt_call(self, call: CallRow, envelope: Envelope) -> PromptCall | None:
        self._decoded.spend(1)
        return self._decoder.call_of(envelope, call.start_ns, call.usage, PromptCall)

    def _measure(self, calls: list[CallRow], allocator: CostAllocator | None) -> None:
        by_cache: dict[int, list[PromptCall]] = defaultdict(list)
        for call in calls:
            if call.sent:
                by_cache[call.sent.cache].append(call.sent)
        for cache, same_cache in by_cache.items():
            self._sizes[cache].note_reads(same_cache)
        self._linked.spend(self._size)
        for call in calls:
            new_blocks = self._continue_conversation(call, call.sent) if call.sent else []
            if allocator:
                allocator.add_blocks(call, new_blocks)
                allocator.add(call)
        if allocator:
            allocator.settle()

    def _continue_conversation(self, call: CallRow, sent: PromptCall) -> list[Prefix]:
        """Sets the call's `previous` and `opener`. Returns the prefixes whose last block is new in it."""
        history = sent.prompt.messages.before_last_reply
        sender = self._senders.get(sent.cache + history.id) if history else None
        # After a long pause a span may describe its whole history again, which is then not new.
        if history and sender and (history.tokens < 0 or sender.start_ns <= self._let_go_ns):
            self._recall(sent.cache + history.id)
        before, new_blocks = self._link_and_size(call, sent)
        previous = self._owners.get(before) if before else None
        if previous:
            call.previous, call.opener = previous, previous.first_of_conversation
        return new_blocks

    def _link_and_size(self, call: CallRow, sent: PromptCall) -> tuple[PromptCall | None, list[Prefix]]:
        """What it continues, and the prefixes whose last block is new in it."""
        self._owners[sent] = call
        before = self._conversations.add(sent)
        return before, self._sizes[sent.cache].measure(sent, before)

    def _note_senders(self, batch: list[CallRow]) -> None:
        """Keep the way back to each history, for when its prompts have been let go."""
        for call in batch:
            if sent := call.sent:
                prompt = sent.prompt
                self._senders[sent.cache + prompt.messages.id] = call
                # What follows the last breakpoint, such as the time, may be left out of the next turn.
                if prompt.breakpoints and (last := prompt.breakpoints[-1]).section == MESSAGES:
                    self._senders[sent.cache + last.prefix.id] = call

    def _recall(self, history: int) -> None:
        """Reads again the conversation that led to a history, so that its next call finds all of it."""
        turns: dict[CallRow, Envelope] = {}
        call = None if history in self._recalled else self._senders.get(history)
        self._recalled.add(history)
        while call and call not in turns and (envelope := open_envelope(call.encoded_prompt or "")):
            turns[call] = envelope
            call = call.previous or self._senders.get(envelope.cache + envelope.messages.base)
        for call, envelope in reversed(turns.items()):
            if (sent := self._prompt_call(call, envelope)) and call not in self._context:
                self._link_and_size(call, sent)
