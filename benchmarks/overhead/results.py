"""Measured figures: how samples become one, and how ours is judged against the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.overhead.plan import Target
from benchmarks.overhead.subjects import OURS, PEERS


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
    value: float
    # Where the subject did less than the whole job.
    gaps: tuple[str, ...] = ()
    # False when it did not trace the call at all, so that its figure compares with nothing.
    valid: bool = True


@dataclass(frozen=True)
class Row:
    title: str
    figures: dict[str, Figure]
    target: Target | None

    def ratio(self, *, whole_job: bool = False) -> float | None:
        """Ours over the fastest peer's, or over the fastest of the peers that left no gap."""
        peers = [self.figures[peer.name] for peer in PEERS if peer.name in self.figures]
        values = [peer.value for peer in peers if peer.valid and not (whole_job and peer.gaps)]
        if OURS.name not in self.figures or not values or min(values) <= 0:
            return None
        return self.figures[OURS.name].value / min(values)

    @property
    def verdict(self) -> str:
        ours = self.figures.get(OURS.name)
        if ours is None or self.target is None:
            return ""
        if ours.gaps:
            return "invalid"
        measured = self.ratio() if self.target.relative else ours.value
        if measured is None:
            return ""
        return "met" if measured <= self.target.limit else "missed"


@dataclass(frozen=True)
class Table:
    title: str
    unit: str
    rows: list[Row]
