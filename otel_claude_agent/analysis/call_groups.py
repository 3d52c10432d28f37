"""Sorts a run's calls into groups that one change to the app would change together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.sampling import sample_of
from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.runs.calls import CallRow

WORTH_A_LOOK = 0.005
"""The least share of the whole bill that a group of calls has to cost."""
_LONG_BYTES = 2000
"""An opening of this length could be cached, so lines of the app that share one affect each other."""


class Line(NamedTuple):
    """A line of the app that makes calls. Behind a wrapper of the app's own, its callers tell it apart."""

    site: str | None
    callers: tuple[str, ...]
    frameworks: tuple[str, ...]
    by_agent: bool

    @classmethod
    def of(cls, call: CallRow) -> Line:
        return cls(call.site, call.callers, call.frameworks, call.by_agent)


class CallGroup(NamedTuple):
    """Some calls, and those of them that are simulated. Both are in the order of time."""

    calls: list[CallRow]
    sample: list[CallRow]

    @property
    def is_sampled(self) -> bool:
        return len(self.sample) < len(self.calls)

    @property
    def scale(self) -> float:
        """What the group costs for each dollar of its sample."""
        return cost_of(self.calls) / cost_of(self.sample)


def cost_of(calls: Iterable[CallRow]) -> float:
    return sum(call.cost_usd for call in calls)


def groups_of(bill: Bill) -> list[CallGroup]:
    """The groups that cost enough to be worth a look.

    A group has the calls of one line, and of the lines that share its conversations, or that send the same
    long opening with their breakpoints in the same sections.
    """
    least_usd = bill.cost_usd * WORTH_A_LOOK
    calls = [call for call in bill.calls if call.has_prompt and call.rates.input and call.cost_usd]
    return [
        CallGroup(group, sample_of(group, cost_of(group) / bill.cost_usd))
        for group in _grouped(calls, least_usd)
        if cost_of(group) > least_usd
    ]


def _grouped(calls: list[CallRow], least_usd: float) -> Iterable[list[CallRow]]:
    lines = [Line.of(call) for call in calls]
    leaders: dict[Line, Line] = {}

    def leader(line: Line) -> Line:
        while (above := leaders.setdefault(line, line)) != line:
            line = above
        return line

    for one, other in _related_lines(calls, lines, least_usd):
        leaders[leader(one)] = leader(other)
    leader_of = {line: leader(line) for line in set(lines)}
    groups = defaultdict(list)
    for call, line in zip(calls, lines, strict=True):
        groups[leader_of[line]].append(call)
    return groups.values()


def _related_lines(calls: list[CallRow], lines: list[Line], least_usd: float) -> set[tuple[Line, Line]]:
    pairs: set[tuple[Line, Line]] = set()
    first_senders: dict[Hashable, Line] = {}
    costs: dict[Line, float] = defaultdict(float)
    for call, line in zip(calls, lines, strict=True):
        costs[line] += call.cost_usd
        previous = call.previous
        if previous is None:
            openings = _long_openings(call.sent) if call.sent else ()
            pairs.update((line, first_senders.setdefault((key, line.frameworks), line)) for key in openings)
        elif previous.site != call.site or previous.callers != call.callers:
            pairs.add((line, Line.of(previous)))
    # A wrapper's callers that are each too small for a look may be worth one together.
    return pairs | {(line, line._replace(callers=())) for line, usd in costs.items() if usd <= least_usd}


def _long_openings(sent: PromptCall) -> Iterator[Hashable]:
    """A key for its tools, its system prompt and its first message, if they are long."""
    prompt = sent.prompt
    marked = tuple([breakpoint.section for breakpoint in prompt.breakpoints])
    for opening in (prompt.tools, prompt.system, prompt.messages.first(1)):
        if opening.size_bytes >= _LONG_BYTES:
            text = opening.block.family if opening.block.shared_bytes else opening.id
            yield sent.cache, sent.by_agent, marked, text
