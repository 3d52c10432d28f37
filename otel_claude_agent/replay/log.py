"""What happened in a replay, and the lines that say so."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from otel_claude_agent.core.wording import counted, visible
from otel_claude_agent.replay import Outcome
from otel_claude_agent.replay.differences import Difference
from otel_claude_agent.replay.matching import TapedCall
from otel_claude_agent.replay.outline import Outline

_LINES_OF_A_KIND = 20


class ReplayLog:
    def __init__(self, path: Path, taped_calls: Sequence[TapedCall]) -> None:
        self.estimated_counts = 0
        self._path, self._taped_calls = path, taped_calls
        self._refusals: dict[str, None] = {}
        self._changes: dict[str, list[tuple[TapedCall, str]]] = {}
        self._simulated = 0
        self._unbillable: list[TapedCall] = []

    def answered(self, taped: TapedCall, difference: Difference | None, *, is_simulated: bool) -> None:
        self._simulated += is_simulated
        if difference:
            self._changes.setdefault(difference.location, []).append((taped, difference.detail))
            if taped.recording.usage and not is_simulated:
                self._unbillable.append(taped)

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
        changes = []
        for location, found in self._changes.items():
            found.sort(key=lambda each: each[0].number)
            verb = "differs" if len(found) == 1 else "differ"
            changes.append(
                f"{_numbered([taped for taped, _ in found])} first {verb} at {location}: {found[0][1]}"
            )
        lines += _first_few(changes)
        if self._unbillable:
            lines.append(
                f"{_numbered(self._unbillable)} could not be billed afresh, so the recorded usage stands"
            )
        if self.estimated_counts:
            lines.append(f"{counted(self.estimated_counts, 'request')} to count tokens got an estimate")
        lines += _first_few(
            [f"call {taped.number} went unused: {_described(taped.outline)}" for taped in unused]
        )
        lines += _first_few(list(self._refusals))
        return Outcome([visible(line, 1000) for line in lines], has_failed=bool(self._refusals))


def _described(request: Outline) -> str:
    messages = request.items["messages"]
    spoken = [item for item in messages if item.value.get("role") != "system" and item.pieces]
    last = " ".join(spoken[-1].pieces[-1].essence.split()) if spoken else ""
    ending = f'"{last[:60]}{"…" * (len(last) > 60)}"'
    return f"{request.settings.get('model')}, {counted(len(messages), 'message')}, the last {ending}"


def _numbered(taped_calls: list[TapedCall]) -> str:
    """Such as `calls 1-3, 7`."""
    spans: list[list[int]] = []
    for taped in taped_calls:
        if spans and spans[-1][1] == taped.number - 1:
            spans[-1][1] = taped.number
        else:
            spans.append([taped.number, taped.number])
    numbers = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
    return f"call{'s' * (len(taped_calls) > 1)} {numbers}"


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _LINES_OF_A_KIND
    return [*lines[:_LINES_OF_A_KIND], f"and {more} more like these"] if more > 0 else lines
