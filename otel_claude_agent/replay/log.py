"""What happened in a replay, and the lines that say so."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from otel_claude_agent.core.wording import counted, visible
from otel_claude_agent.replay import Outcome
from otel_claude_agent.replay.differences import Difference
from otel_claude_agent.replay.matching import TapedCall
from otel_claude_agent.replay.outline import Outline
from otel_claude_agent.spans.gaps import COST, TOKENS, Gap

_LINES_OF_A_KIND = 20


class ReplayLog:
    """Gathers the changes, refusals and blind spots of a replay, and words its outcome."""

    def __init__(self, path: Path, taped_calls: Sequence[TapedCall]) -> None:
        self.estimated_counts = 0
        self._path, self._taped_calls = path, taped_calls
        self._refusals: dict[str, None] = {}
        self._changes: dict[str, list[tuple[TapedCall, str]]] = {}
        self._blind_spots: dict[str, set[TapedCall]] = {}
        self._simulated = self._used_again = 0

    def answered(self, taped: TapedCall, difference: Difference | None, *, is_simulated: bool) -> None:
        self._simulated += is_simulated
        if difference:
            self._changes.setdefault(difference.location, []).append((taped, difference.detail))
            if taped.recording.usage and not is_simulated:
                self.cannot_know(taped, "a change that could not be billed afresh")

    def cannot_know(self, taped: TapedCall, blind_spot: str) -> None:
        """`blind_spot` follows "the effect of"."""
        self._blind_spots.setdefault(blind_spot, set()).add(taped)

    def used_again(self, taped: TapedCall) -> None:
        """Note that a changed call had this recording, and that the call which it belongs to has now come."""
        self._used_again += 1
        self.cannot_know(taped, "a new or changed call that was given another's answer")

    def not_on_tape(self, request: Outline) -> str:
        return self.refused(
            f"a call is not on the tape {self._path}, so record it again: {_described(request)}"
        )

    def refused(self, why: str) -> str:
        self._refusals[why] = None
        return why

    def outcome(self) -> Outcome:
        unused = [taped for taped in self._taped_calls if not taped.is_used]
        used = len(self._taped_calls) - len(unused)
        billed = (
            f"The usage of {self._simulated} is simulated" if self._simulated else "The usage is as recorded"
        )
        lines = [f"replayed {used} of {counted(len(self._taped_calls), 'call')} from {self._path}. {billed}"]
        lines += _first_few(self._change_lines())
        lines += _first_few(
            [f"a replay cannot know {each}: record again to judge it" for each in self._effects()]
        )
        if self.estimated_counts:
            lines.append(f"{counted(self.estimated_counts, 'request')} to count tokens got an estimate")
        lines += _first_few(
            [f"call {taped.number} went unused: {_described(taped.outline)}" for taped in unused]
        )
        refusals = self._all_refusals()
        lines += _first_few(refusals)
        gaps = self.gaps() if used else [Gap("every call on the tape, since the replay made none")]
        return Outcome([visible(line, 1000) for line in lines], bool(refusals), gaps)

    def gaps(self) -> list[Gap]:
        gaps = [Gap(f"{each}, which a replay cannot know", (COST, TOKENS)) for each in self._effects()]
        return [Gap("calls that the replay could not answer"), *gaps] if self._all_refusals() else gaps

    def _effects(self) -> list[str]:
        return [
            f"the effect of {what} ({_numbered(calls)})" for what, calls in sorted(self._blind_spots.items())
        ]

    def _all_refusals(self) -> list[str]:
        """With one for the calls that took others' answers, if no recording is left that was theirs."""
        if self._used_again <= sum(not taped.is_used for taped in self._taped_calls):
            return list(self._refusals)
        why = f"a call is not on the tape {self._path}, so record it again: it was given another's answer"
        return [*self._refusals, why]

    def _change_lines(self) -> list[str]:
        lines = []
        for location, found in self._changes.items():
            calls = {taped for taped, _ in found}
            _, detail = min(found, key=lambda each: each[0].number)
            verb = "differs" if len(calls) == 1 else "differ"
            lines.append(f"{_numbered(calls)} first {verb} at {location}: {detail}")
        return lines


def _described(request: Outline) -> str:
    messages = request.items["messages"]
    spoken = [item for item in messages if item.role != "system" and item.pieces]
    last = " ".join(spoken[-1].pieces[-1].essence.split()) if spoken else ""
    ending = f'"{last[:60]}{"…" * (len(last) > 60)}"'
    return f"{request.settings.get('model')}, {counted(len(messages), 'message')}, the last {ending}"


def _numbered(taped_calls: set[TapedCall]) -> str:
    """Such as `calls 1-3, 7`."""
    ranges: list[list[int]] = []
    for number in sorted(taped.number for taped in taped_calls):
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    numbers = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)
    return f"call{'s' * (len(taped_calls) > 1)} {numbers}"


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _LINES_OF_A_KIND
    return [*lines[:_LINES_OF_A_KIND], f"and {more} more like these"] if more > 0 else lines
