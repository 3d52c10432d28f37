"""Which recording answers a request: by what the model has said so far, and then by closeness."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from otel_claude_agent.replay.outline import Item, Outline, Outliner, said_in
from otel_claude_agent.replay.recording import Recording

_OF_ONE_SETTING = 0.01
"""The distance of a changed setting. A wholly different message is 1 away, and tells far more."""
_OF_ANY_CHANGE = 0.001
"""So that an item with the same words is still further away than the very same item."""


@dataclass(eq=False)
class TapedCall:
    """A recording, and how far this replay has used it."""

    number: int
    recording: Recording
    outline: Outline
    attempts: int = 0
    taken_by: Outline | None = None
    """The request that it answered, if that was a changed one. Its own request may yet come."""

    @property
    def is_used(self) -> bool:
        return self.attempts > len(self.recording.retries)


class Matcher:
    """Gives each request of a replay the recording that is to answer it."""

    def __init__(self, recordings: Sequence[Recording], outliner: Outliner) -> None:
        self.taped_calls = [
            TapedCall(number, recording, outliner.outline(recording.request, by_agent=recording.by_agent))
            for number, recording in enumerate(recordings, 1)
        ]
        answers = [recording.answer for recording in recordings if recording.answer]
        self._answers = {
            each for answer in answers for each in (*said_in(answer["content"]), answer.get("id"))
        }
        self._by_history: dict[tuple[str, ...], list[TapedCall]] = defaultdict(list)
        self._by_last_turn: dict[tuple[str, ...], list[TapedCall]] = defaultdict(list)
        for taped in self.taped_calls:
            history = self.history_of(taped.outline)
            self._by_history[history].append(taped)
            self._by_last_turn[history[-1:]].append(taped)
        self._distances: dict[tuple[Item, Item], float] = {}

    def history_of(self, outline: Outline) -> tuple[str, ...]:
        """What the taped model has said so far. Examples and prefills in its role are the program's."""
        return tuple(filter(self._answers.__contains__, outline.said))

    def find(self, request: Outline, *, by_agent: bool) -> TapedCall | None:
        """The closest unused recording, or the request's own if a changed call has used it.

        A program may have begun to drop old turns, so failing the whole history, the last turn will do.
        """
        history = self.history_of(request)
        for alike in (self._by_history.get(history, ()), self._by_last_turn.get(history[-1:], ())):
            taped_calls = [taped for taped in alike if taped.recording.by_agent == by_agent]
            unused = [taped for taped in taped_calls if not taped.is_used]
            taken = [taped for taped in taped_calls if taped.is_used and self._is_owed_to(request, taped)]
            if unused or taken:
                return self._closest(request, unused + taken)
        return None

    def _is_owed_to(self, request: Outline, taped: TapedCall) -> bool:
        """Whether the request has the recording's messages, and is closer than the call that took it."""
        if taped.taken_by is None or request.essence_of_messages != taped.outline.essence_of_messages:
            return False
        return self._distance(request, taped.outline)[0] < self._distance(taped.taken_by, taped.outline)[0]

    def _closest(self, request: Outline, taped_calls: list[TapedCall]) -> TapedCall:
        """The recording whose request is most like this one. Of equally close ones, the earliest."""
        best, least = taped_calls[0], (float("inf"), 0.0)
        for taped in taped_calls if len(taped_calls) > 1 else ():
            if (distance := self._distance(request, taped.outline)) < least:
                best, least = taped, distance
                if not any(distance):
                    break
        return best

    def _distance(self, one: Outline, other: Outline) -> tuple[float, float]:
        """How far apart two requests are: first in what matters, and then in dates, paths and ids."""
        essential = incidental = 0.0
        if one.settings != other.settings:
            names = one.settings.keys() | other.settings.keys()
            essential = _OF_ONE_SETTING * sum(
                one.settings.get(name) != other.settings.get(name) for name in names
            )
        for section, mine in one.items.items():
            if mine == (theirs := other.items[section]):
                continue
            shared = set(mine).intersection(theirs)
            unshared = ([item for item in reversed(items) if item not in shared] for items in (mine, theirs))
            for first, second in itertools.zip_longest(*unshared):
                if first is None or second is None:
                    essential += 1
                elif first.essence == second.essence:
                    incidental += self._between(first, second)
                else:
                    essential += self._between(first, second)
        return essential, incidental

    def _between(self, one: Item, other: Item) -> float:
        """The share of their words that two different items do not have in common."""
        if (distance := self._distances.get((one, other))) is None:
            shared = len(one.words & other.words)
            distance = 1 + _OF_ANY_CHANGE - shared / (len(one.words) + len(other.words) - shared or 1)
            self._distances[one, other] = distance
        return distance
