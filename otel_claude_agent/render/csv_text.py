"""`report --csv`: a `--by` table or the model calls, in a form that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TextIO

from otel_claude_agent.analysis.groups import Breakdown, Group
from otel_claude_agent.render.call_rows import call_as_json
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.grouping import ROUTE, labels_in, tag_value

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
"""Excel takes the full-width signs for the plain ones."""

Row = Mapping[str, object]


def write_groups(breakdown: Breakdown, out: TextIO) -> None:
    """A column for each key, and then the figures of `report --json`."""

    def figures_of(group: Group) -> Row:
        return {**group.spend.as_json(), "firstStep": group.first_step, **group.speed_as_json()}

    _write(breakdown.keys, ((group.values, figures_of(group)) for group in breakdown.groups), out)


def write_calls(calls: Sequence[CallRow], out: TextIO) -> None:
    """A column for each label and for the route, and then the figures of a call."""
    keys = sorted({key for call in calls for key in labels_in(call.tags)})
    if ROUTE not in keys and any(tag_value(call.tags, ROUTE) for call in calls):
        keys.append(ROUTE)
    _write(keys, (([tag_value(call.tags, key) for key in keys], call_as_json(call)) for call in calls), out)


def _write(keys: Sequence[str], rows: Iterable[tuple[Sequence[str | None], Row]], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    for position, (values, figures) in enumerate(rows):
        if position == 0:
            headings = [f"label.{key}" if key in figures else key for key in keys]
            writer.writerow(_cells([*headings, *figures]))
        writer.writerow(_cells([*values, *figures.values()]))


def _cells(values: Iterable[object]) -> Iterator[object]:
    return (_as_text(value) if isinstance(value, str) else value for value in values)


def _as_text(text: str) -> str:
    """What a terminal would obey is escaped, and a leading apostrophe keeps a formula from being run."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
