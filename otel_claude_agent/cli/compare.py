"""`otel-claude compare`: what changed between two saved runs."""

import sys

import click

from otel_claude_agent.cli.saved_runs import Opener, print_json, print_rich, reads_saved_runs, warn


@click.command()
@click.argument("base")
@click.argument("new")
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
    base: str, new: str, fail_over: tuple[str, ...], as_json: bool, all_runs: bool, opener: Opener
) -> None:
    """Show what changed between two saved runs."""
    from otel_claude_agent.analysis.comparison import Comparison, Totals, read_limits

    limits = read_limits(fail_over)
    comparison = Comparison(*(Totals.of(file, opener.billed_run([file])) for file in (base, new)))
    if not all_runs:
        comparison.require_as_many_runs()
    regressions = comparison.regressions(limits)
    if as_json:
        print_json({**comparison.as_json(), "regressions": regressions})
    else:
        from otel_claude_agent.render.tables import comparison_tables
        from otel_claude_agent.render.terminal import drawn

        print_rich([part for table in comparison_tables(comparison) for part in ("", drawn(table))][1:])
    for message in (*comparison.caveats(), *regressions, *(comparison.new_misses() if regressions else ())):
        warn(message)
    if regressions:
        sys.exit(1)
    comparison.require_evidence(limits)
