"""Sorts the calls that the app made itself by their line, and finds the lines that work through a list."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from otel_claude_agent.analysis.what_ifs.what_if import MANY_CALLS
from otel_claude_agent.runs.calls import CallRow

NEARLY_ALL = 0.9
"""A line is judged by this share of its calls, so that a few second tries or long answers do not count."""

Lines = list[list[CallRow]]
"""For each line of the app and each model, its calls in the order of time."""


def own_lines(calls: Iterable[CallRow]) -> Lines:
    """Only calls that were priced and answered, and whose parameters the app chose, as the CLI's are not."""
    lines: dict[Hashable, list[CallRow]] = defaultdict(list)
    for call in calls:
        is_foreign = call.by_agent or call.sized_prompt or call.usage_source
        if call.cost_usd and call.rates.input and not (is_foreign or call.error or call.is_partial):
            lines[call.site, call.callers, call.model].append(call)
    return list(lines.values())


def jobs_among(lines: Lines, calls: Iterable[CallRow]) -> Lines:
    """The lines that make many calls, of which none continues another. Only those calls are kept."""
    continued = {call.previous for call in calls}
    jobs = []
    for line in lines:
        if len(line) >= MANY_CALLS:
            independent = _independent(line, continued)
            if len(independent) >= len(line) * NEARLY_ALL:
                jobs.append(independent)
    return jobs


def _independent(line: Sequence[CallRow], continued: set[CallRow | None]) -> list[CallRow]:
    """A short prompt has no fingerprints to link it by, but a later turn has more messages than a first."""
    fewest = min((call.messages for call in line if call.messages), default=0)
    return [call for call in line if call.messages == fewest and not call.previous and call not in continued]
