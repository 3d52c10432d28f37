"""Under `otel-claude run`, tracing starts only when something first asks for it, since it is slow to load."""

from collections.abc import Callable

_starters: list[Callable[[], object]] = []


def defer(start: Callable[[], object]) -> None:
    """Have `start` called whenever a `Tracing` is wanted and none is open, also from within itself."""
    _starters.append(start)


def start_deferred() -> None:
    """Call what was deferred. It may open a `Tracing`."""
    for start in _starters:
        start()
