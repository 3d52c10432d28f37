"""A table as rows of text, which the terminal and the page each draw in their own way."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_claude_agent.analysis.groups import Breakdown, Group


class Table(NamedTuple):
    """Headings and rows that are safe to print. The first column is text, and the others are figures."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    shares: Sequence[float] = ()
    """How large each row is, from 0 to 1, for a bar."""


def shares_of(sizes: Sequence[float]) -> list[float]:
    largest = max(sizes, default=0)
    return [max(size, 0) / largest if largest > 0 else 0 for size in sizes]


def shown_groups(breakdown: Breakdown, top: int | None) -> list[Group]:
    """The costliest, or of a table by time the latest. With no `top`, all."""
    if top is None:
        return breakdown.groups
    return breakdown.groups[-top:] if breakdown.is_by_time else breakdown.groups[:top]
