"""Opens the files, folders and URLs that a command was given as one run."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any

from otel_claude_agent.core.settings import read_variable
from otel_claude_agent.importers.jaeger_api import NO_QUERY, JaegerQuery
from otel_claude_agent.importers.paths import PathReader
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.runs.building import build_run
from otel_claude_agent.runs.run import RecordedGap, Run
from otel_claude_agent.spans.attribute_values import CONTENT


def open_run(
    paths: Iterable[str],
    *,
    prices: str | None = None,
    query: JaegerQuery = NO_QUERY,
    left_out: Container[str] = CONTENT,
    asked_for: Container[str] = (),
    on_progress: Callable[[int], object] = lambda size: None,
    **options: Any,
) -> Run:
    """`options` are those of `build_run`. See `PathReader` for `query`, `left_out` and `asked_for`."""
    own_rates = own_prices(prices)
    reader = PathReader(own_rates, left_out, asked_for, on_progress)
    run = build_run(reader.steps(paths, query), prices=own_rates, **options)
    run.warnings[:0] = reader.warnings
    run.gaps += [RecordedGap(gap, None, None) for gap in reader.gaps]
    run.damaged_lines = reader.damaged_lines
    return run


def own_prices(price_file: str | None) -> Prices | None:
    """The rates in the file of `--prices`, or in that of its variable."""
    price_file = price_file or read_variable("prices")
    return Prices(price_file) if price_file else None
