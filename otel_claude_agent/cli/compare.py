"""`otel-claude compare`: what changed between two saved runs, or between two periods."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from otel_claude_agent.cli.saved_runs import (
    FILES_HELP,
    Opener,
    by_option,
    print_json,
    print_rich,
    reads_saved_runs,
    warn,
)

if TYPE_CHECKING:
    from otel_claude_agent.analysis.comparison import Comparison


@click.command(epilog=FILES_HELP)
@click.argument("files", metavar="BASE NEW | FILE... --split TIME", nargs=-1, required=True)
@click.option("--split", metavar="TIME", help="Compare the calls before this time with those after it.")
@by_option
@click.option(
    "--fail-over",
    multiple=True,
    metavar="cost=10%",
    help="Exit with 1 if cost, tokens or duration rose by more than this. May be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the changes as JSON.")
@click.option("--all-runs", is_flag=True, help="Compare files that hold different numbers of runs.")
@reads_saved_runs
def compare(
    files: tuple[str, ...],
    split: str | None,
    by: list[tuple[str, ...]],
    fail_over: tuple[str, ...],
    as_json: bool,
    all_runs: bool,
    opener: Opener,
) -> None:
    """Show what changed between two saved runs or two periods, and why."""
    from otel_claude_agent.analysis.comparison import read_limits

    limits = read_limits(fail_over)
    if split is None:
        comparison = _of_two_runs(files, by, opener)
        if not all_runs:
            comparison.require_as_many_runs()
    else:
        comparison = _of_two_periods(files, split, by, opener)
    regressions = comparison.regressions(limits)
    if as_json:
        print_json({**comparison.as_json(), "regressions": regressions})
    else:
        from otel_claude_agent.render.terminal import comparison_parts

        print_rich(comparison_parts(comparison))
    for message in (*comparison.caveats(), *regressions, *(comparison.new_misses() if regressions else ())):
        warn(message)
    if regressions:
        sys.exit(1)
    comparison.require_evidence(limits)


def _of_two_runs(files: tuple[str, ...], by: list[tuple[str, ...]], opener: Opener) -> Comparison:
    from otel_claude_agent.analysis.comparison import Comparison, Totals
    from otel_claude_agent.importers.jaeger_api import source_name

    if len(files) != 2:
        raise click.UsageError("give two files, BASE and NEW, or any number of them and --split TIME")
    keys = [key for keys in by for key in keys]
    base, new = (Totals.of(source_name(file), opener.billed_run([file], keys=keys)) for file in files)
    return Comparison(base, new, by)


def _of_two_periods(
    files: tuple[str, ...], split: str, by: list[tuple[str, ...]], opener: Opener
) -> Comparison:
    from otel_claude_agent.analysis.comparison import Comparison
    from otel_claude_agent.runs.selection import time_ns_of

    split_ns = time_ns_of("split", split)
    run = opener.whole_run(files, keys=[key for keys in by for key in keys], with_rates=True)
    return Comparison.of_periods(run, opener.selection, split_ns, by)
