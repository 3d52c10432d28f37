"""The bill as it would be after the fixes, call by call. What-ifs are priced on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from random import Random

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.call_groups import cost_of
from otel_claude_agent.analysis.fixes import FixesFound
from otel_claude_agent.analysis.sampling import SIMULATED_CALLS
from otel_claude_agent.analysis.simulated_calls import SimulatedCall, play
from otel_claude_agent.analysis.what_ifs.what_if import WORTH_A_WHAT_IF, Saving
from otel_claude_agent.cache.simulator import CacheUse
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.runs.calls import CallRow


class FixedBill:
    """What each call would use and cost once the fixes are made."""

    def __init__(self, bill: Bill, found: FixesFound) -> None:
        self.before = bill
        self.cost_usd = found.fixes[-1].bill_after_usd if found.fixes else bill.cost_usd
        self.least_saving_usd = self.cost_usd * WORTH_A_WHAT_IF
        self.groups = found.groups
        self._changed = [each for each in found.groups if each.plan.changes or each.calls is not each.unfixed]

    def usage_of(self, call: CallRow) -> Usage:
        if call in self._simulated:
            return self._simulated[call]
        for calls, before, after in self._samples:
            if call in calls:
                return _scaled(after, call.usage, call.usage.input_tokens / before.input_tokens)
        return call.usage

    def cost_of(self, call: CallRow) -> float:
        change = call.rates.cost(self.usage_of(call)) - call.rates.cost(call.usage)
        return call.cost_usd + change * call.price_factor

    def saving(self, calls: Sequence[CallRow], saved_by: Callable[[CallRow], float]) -> Saving:
        """The sum of `saved_by` over some priced calls. Of very many, a sample is priced."""
        sample = _sample_of(calls)
        usd = sum(map(saved_by, sample))
        if sample is calls:
            is_guessed = any(not group.isdisjoint(calls) for group, _, _ in self._samples)
            return Saving(usd, len(calls), calls, is_guessed)
        return Saving(usd * cost_of(calls) / cost_of(sample), len(calls), calls, True)

    def may_save_enough(self, *kinds: str) -> bool:
        """Whether these parts of the bill cost enough for a what-if, which spares a simulation if not."""
        cost_usd = sum(part.cost_usd for part in self.before.parts if part.kind in kinds)
        return cost_usd > 0 and cost_usd >= self.least_saving_usd

    @cached_property
    def _simulated(self) -> dict[CallRow, Usage]:
        """The usage of the simulated calls of each group that has a fix."""
        return {
            call.billed: _usage_after(call, use)
            for fixed in self._changed
            for call, use in zip(fixed.calls, play(fixed.calls, fixed.plan), strict=True)
        }

    @cached_property
    def _samples(self) -> list[tuple[set[CallRow], Usage, Usage]]:
        """For each such group that was sampled: its calls, and the input of its sample before and after."""
        return [
            (
                set(group.calls),
                _total_input([call.usage for call in group.sample]),
                _total_input([self._simulated.get(call, call.usage) for call in group.sample]),
            )
            for group in (fixed.group for fixed in self._changed)
            if group.is_sampled
        ]


def _sample_of(calls: Sequence[CallRow]) -> Sequence[CallRow]:
    """Seeded, so that a report is the same each time. Every nth call would follow a pattern in the app."""
    return calls if len(calls) <= SIMULATED_CALLS else Random(0).sample(calls, SIMULATED_CALLS)


def _usage_after(call: SimulatedCall, use: CacheUse) -> Usage:
    """The prompt's share of the counters is replaced. What later passes of the call added stays."""
    usage, sent = call.billed.usage, call.as_sent
    total = (call.prompt.tokens + call.moved_tokens) * call.scale
    return replace(
        usage,
        fresh_tokens=max(usage.fresh_tokens + round(total - use.cached) - (sent.total - sent.cached), 0),
        cache_read_tokens=usage.cache_read_tokens + round(use.read) - sent.read,
        cache_write_tokens=usage.cache_write_tokens
        + round(use.cached - use.read)
        - (sent.cached - sent.read),
        cache_write_1h_tokens=round(use.for_an_hour - use.read),
    )


def _total_input(usages: Sequence[Usage]) -> Usage:
    return Usage(
        fresh_tokens=sum(usage.fresh_tokens for usage in usages),
        cache_read_tokens=sum(usage.cache_read_tokens for usage in usages),
        cache_write_tokens=sum(usage.cache_write_tokens for usage in usages),
        cache_write_1h_tokens=sum(usage.cache_write_1h_tokens for usage in usages),
    )


def _scaled(sample: Usage, own: Usage, share: float) -> Usage:
    """A call's own usage, with its share of a sample's input in place of its own."""
    return replace(
        own,
        fresh_tokens=round(sample.fresh_tokens * share),
        cache_read_tokens=round(sample.cache_read_tokens * share),
        cache_write_tokens=round(sample.cache_write_tokens * share),
        cache_write_1h_tokens=round(sample.cache_write_1h_tokens * share),
    )
