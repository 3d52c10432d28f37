"""Which workloads run under which settings, and the target of each."""

from collections.abc import Mapping
from dataclasses import dataclass

WORKLOAD_TITLES = {
    "small": "Small call",
    "history": "200 messages, 20 tools",
    "stream": "`create(stream=True)`, 1,000 deltas",
    "stepped": "The same, read with `next()`",
    "helper": "`stream()`, iterated",
    "until-done": "`stream()`, `until_done()`",
    "tools": "Tool runner, 3 model and 2 tool calls",
}
STYLES = ("sync", "async")


@dataclass(frozen=True)
class Target:
    """A limit on our figure: a multiple of the fastest peer's, or an amount in the table's unit."""

    limit: float
    relative: bool = True


@dataclass(frozen=True)
class Mode:
    name: str
    title: str
    targets: Mapping[str, Target]
    content: bool = False
    metrics: bool = False
    sampled: bool = True


HALF = Target(0.5)
_HALF_OF_EACH = dict.fromkeys(WORKLOAD_TITLES, HALF)

MODES = {
    mode.name: mode
    for mode in (
        Mode("plain", "Content off", _HALF_OF_EACH),
        Mode("content", "Content on", _HALF_OF_EACH | {"history": Target(1.5)}, content=True),
        Mode(
            "metrics",
            "With a meter provider, content off",
            {"small": Target(1.0), "stream": HALF, "helper": HALF, "until-done": HALF},
            metrics=True,
        ),
        Mode(
            "unsampled",
            "Unsampled, no meter provider",
            dict.fromkeys(("small", "history", "stream"), Target(15, relative=False)),
            sampled=False,
        ),
    )
}
