"""Which calls of a long run are simulated. Savings are found on these, and scaled up to the whole.

A sample holds whole conversations that began in a few stretches of time. Calls picked at random would not do,
since what a call reads depends on the calls just before it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from operator import attrgetter

from otel_claude_agent.runs.calls import CallRow

STRETCHES = 4
"""A sample comes from this many stretches of time, so that a change during the run shows in it."""
SIMULATED_CALLS = 2000
"""About this many calls of a run are simulated, which takes about a second."""
LIVE_CALLS = 1000
"""A live trace keeps only its first calls, since the program's exit waits for their simulation."""

_FEWEST_SIMULATED_CALLS = 100
"""For a group of calls, however small its share of the bill."""


class KeptPrompts:
    """Chooses the calls that keep their prompts while a long run is read, before its groups are known.

    It keeps several times what `sample_of` will take: the first conversations of each line of the app in each
    stretch of time.
    """

    def __init__(self, calls: list[CallRow]) -> None:
        sites = len({None, *(call.site for call in calls)})
        self._quota = max(SIMULATED_CALLS // sites, _FEWEST_SIMULATED_CALLS // STRETCHES)
        self._taken = Counter[Hashable]()

    def takes(self, call: CallRow, stretch: int) -> bool:
        """A conversation that has begun is kept whole, up to a limit."""
        if call.previous and not call.previous.sent:
            return False
        has_room = self._taken[call.site, stretch] < self._quota * (STRETCHES if call.previous else 1)
        self._taken[call.site, stretch] += has_room
        return has_room


def sample_of(group: list[CallRow], share_of_bill: float) -> list[CallRow]:
    """The calls of a group to simulate, in the order of time. A costlier group gets more."""
    per_stretch = max(round(SIMULATED_CALLS * share_of_bill), _FEWEST_SIMULATED_CALLS) // STRETCHES
    size = per_stretch * STRETCHES
    calls = [call for call in group if call.sent]
    if len(calls) <= size:
        return calls
    conversations: dict[CallRow, list[CallRow]] = defaultdict(list)
    for call in calls:
        conversations[call.first_of_conversation].append(call)
    chosen: list[CallRow] = []
    passed, taken = 0, Counter[int]()
    for conversation in conversations.values():
        stretch = passed * STRETCHES // len(calls)
        passed += len(conversation)
        if taken[stretch] < per_stretch:
            chosen += conversation[:size]
            taken[stretch] += len(conversation)
    return sorted(chosen, key=attrgetter("start_ns"))
