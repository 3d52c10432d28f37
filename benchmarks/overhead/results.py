"""Measured figures: how samples become one, and how they are laid out as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from benchmarks.overhead.subjects import OURS, PEERS, SUBJECTS

DELIVERY = "delivery"
"""Among a row's figures, the CPU of our delivery process."""


def undisturbed(samples: Sequence[float]) -> float:
    """The median of the faster half: a busy neighbour only ever adds time."""
    return median(sorted(samples)[: (len(samples) + 1) // 2])


def added(pairs: Sequence[tuple[float, float]]) -> float:
    """The median difference among the faster half of the (baseline, traced) pairs.

    Both sides weigh the same in the ranking. Ranking by one would pick that side's lucky runs.
    """
    ranked = sorted(pairs, key=lambda pair: pair[0] * pair[1])
    return median(traced - baseline for baseline, traced in ranked[: (len(pairs) + 1) // 2])


@dataclass(frozen=True)
class Figure:
    """One cell of a table."""

    value: float
    # Where the subject did less than the whole job.
    gaps: tuple[str, ...] = ()
    # False when it did not trace the call at all, so that its figure compares with nothing.
    valid: bool = True


@dataclass(frozen=True)
class Row:
    """The figures of one case, by subject."""

    title: str
    figures: dict[str, Figure]

    @property
    def ratio(self) -> float | None:
        """Ours over the fastest peer's. None with no peer, or where noise has swamped either."""
        peers = [self.figures[peer.name] for peer in PEERS if peer.name in self.figures]
        fastest = min((peer.value for peer in peers if peer.valid), default=0)
        ours = self.figures[OURS.name].value
        return ours / fastest if min(ours, fastest) > 0 else None

    @property
    def ratio_with_delivery(self) -> float | None:
        """The same for the program and the delivery process together."""
        if self.ratio is None or DELIVERY not in self.figures:
            return None
        return self.ratio * (1 + self.figures[DELIVERY].value / self.figures[OURS.name].value)


def _cell(figure: Figure | None, notes: list[str]) -> str:
    if figure is None:
        return ""
    marks = "".join(f" [{number}]" for number, note in enumerate(notes, 1) if note in figure.gaps)
    return f"{round(figure.value):,}{marks}"


def _ratio_cell(ratio: float | None) -> str:
    return f"{ratio:.2f}" if ratio else ""


def _means(rows: Sequence[Row]) -> Iterator[str]:
    if ratios := [row.ratio for row in rows if row.ratio]:
        yield f"Geometric mean of the {len(ratios)} ratios: **{geometric_mean(ratios):.2f}**."
        yield f"The highest is {max(ratios):.2f}."
    if ratios := [row.ratio_with_delivery for row in rows if row.ratio_with_delivery]:
        yield f"With the delivery process, the mean is {geometric_mean(ratios):.2f}."


def table(title: str, rows: Sequence[Row], *, with_ratios: bool = False) -> str:
    """As Markdown."""
    notes = sorted({gap for row in rows for figure in row.figures.values() for gap in figure.gaps})
    columns = {
        each.title: [_cell(row.figures.get(name), notes) for row in rows] for name, each in SUBJECTS.items()
    }
    if with_ratios:
        columns["Ours / fastest peer"] = [_ratio_cell(row.ratio) for row in rows]
        columns["Our delivery process"] = [_cell(row.figures.get(DELIVERY), notes) for row in rows]
        columns["Both / fastest peer"] = [_ratio_cell(row.ratio_with_delivery) for row in rows]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    cells = [
        ["", *columns],
        ["---", *["--:"] * len(columns)],
        *zip([row.title for row in rows], *columns.values(), strict=True),
    ]
    legend = [f"[{number}] {note.capitalize()}." for number, note in enumerate(notes, 1)]
    if with_ratios:
        legend = [*_means(rows), *legend]
    lines = [f"### {title}", "", *(f"| {' | '.join(line)} |" for line in cells), "", " ".join(legend)]
    return "\n".join(lines).rstrip() + "\n"
