"""How often each kind of prefix is sent again in time to be read from the cache.

Nobody knows that of one new text, but an app has habits: its documents repeat or they do not, and its
conversations go on or they do not.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from otel_claude_agent.core.recent import Recent

NEXT_TURN, TOOL_RESULT = "the end of a conversation's next turn", "the end of a tool's result"

USUAL_START = 0.9, 1.5
"""Returns and trials to begin with. Even an hour-long write is then worth a first try, and writing stops
after three texts that did not come back."""
CONVERSATION_START = 5.0, 6.0
"""A conversation that has gone on is trusted for longer, since many may be waiting for their next turn."""
MEMORY_TRIALS = 64
"""At this many trials the counts are halved, so that a change of habit shows soon."""
TRIALS_OF_ITS_OWN = 8
"""After so many, a prompt's own record says more than that of the whole app."""
_REMEMBERED_HABITS = 10_000


@dataclass(slots=True)
class Tally:
    """How many prefixes of one kind were sent, and how many of them came back."""

    returns: float = 0
    trials: float = 0


@dataclass(slots=True)
class Trial:
    """One sending of a prefix, which is waiting to see whether the prefix comes back."""

    tallies: tuple[Tally, ...]
    readable_ns: int
    """From when a write could be read. A prefix that comes back sooner would have gained nothing."""

    def note_return(self) -> None:
        for tally in self.tallies:
            tally.returns += 1


class Habits:
    """Keeps a tally for each kind of prefix, both for the whole app and for each of its prompts."""

    def __init__(self) -> None:
        self._tallies: Recent[Hashable, Tally] = Recent(_REMEMBERED_HABITS)

    def chance_of_return(self, prompt: Hashable, kind: Hashable) -> float:
        """A prefix that has not come back yet counts as one that never will."""
        own, whole_app = self._tallies_of(prompt, kind)
        tally = own if own.trials >= TRIALS_OF_ITS_OWN else whole_app
        returns, trials = CONVERSATION_START if kind in (NEXT_TURN, TOOL_RESULT) else USUAL_START
        return min((tally.returns + returns) / (tally.trials + trials), 1.0)

    def start_trial(self, prompt: Hashable, kind: Hashable, readable_ns: int) -> Trial:
        tallies = self._tallies_of(prompt, kind)
        for tally in tallies:
            if tally.trials >= MEMORY_TRIALS:
                tally.returns /= 2
                tally.trials /= 2
            tally.trials += 1
        return Trial(tallies, readable_ns)

    def _tallies_of(self, prompt: Hashable, kind: Hashable) -> tuple[Tally, Tally]:
        return self._tally((prompt, kind)), self._tally((None, kind))

    def _tally(self, key: Hashable) -> Tally:
        tally = self._tallies.get(key) or Tally()
        self._tallies.put(key, tally)
        return tally
