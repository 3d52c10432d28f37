"""`otel-claude show`: saved runs as a tree with a timeline, one step whole, or a trace format."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from otel_claude_agent.cli.saved_runs import (
    FILES_HELP,
    Opener,
    output_width,
    print_json,
    print_lines,
    reads_saved_runs,
    warn,
)
from otel_claude_agent.core.settings import TRACE_FORMATS, Settings, read_variable

if TYPE_CHECKING:
    from otel_claude_agent.runs.events import Shown
    from otel_claude_agent.runs.run import Run


@click.command(epilog=FILES_HELP)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--step",
    type=click.IntRange(1),
    metavar="N",
    help="Show one step whole: its prompt, and what had changed.",
)
@click.option("--errors", is_flag=True, help="Only the steps that failed or were retried.")
@click.option("--misses", is_flag=True, help="Only the calls that missed the cache.")
@click.option("--all", "every_span", is_flag=True, help="Every span, with nothing folded or left out.")
@click.option(
    "--trace-format", type=click.Choice(TRACE_FORMATS), help="Replay in this format, not as a tree."
)
@click.option("--include-args/--no-include-args", default=None, help="Show tool arguments (the default).")
@click.option("--include-results", is_flag=True, default=None, help="Show tool results.")
@click.option("--include-content", is_flag=True, help="Show prompts, thinking and replies.")
@reads_saved_runs
def show(
    files: tuple[str, ...],
    step: int | None,
    errors: bool,
    misses: bool,
    every_span: bool,
    trace_format: str | None,
    include_args: bool | None,
    include_results: bool | None,
    include_content: bool,
    opener: Opener,
) -> None:
    """Show saved runs as a tree with a timeline, or one step whole."""
    from otel_claude_agent.render.text import wants_colour
    from otel_claude_agent.runs.events import Shown

    colour = wants_colour(1)
    if step is not None:
        from otel_claude_agent.cli.show_step import show_step

        if errors or misses or trace_format:
            raise click.UsageError("--step goes with none of --errors, --misses and --trace-format")
        show_step(files, step, opener, colour)
        return
    args, results = _switch("include_args", include_args), _switch("include_results", include_results)
    shown = Shown(args, results, include_content)
    # Arguments are shown by default, but those in a transcript only if some content was asked for.
    asks_for_args = args and bool(include_args or read_variable("include_args") or results or include_content)
    run = _open(
        files, opener, shown, shown._replace(args=asks_for_args), every_attribute=trace_format == "spans"
    )
    _print_steps(run, shown, trace_format, colour, errors=errors, misses=misses, every_span=every_span)


def _open(
    files: tuple[str, ...], opener: Opener, shown: Shown, asked_for: Shown, *, every_attribute: bool
) -> Run:
    """Reads no more of each span than is going to be shown."""
    from otel_claude_agent.render.replay import not_shown
    from otel_claude_agent.runs.events import EVENT_ATTRIBUTES
    from otel_claude_agent.spans.attribute_values import CONTENT

    return opener.run(
        files,
        left_out=() if every_attribute else not_shown(shown),
        asked_for=CONTENT - not_shown(asked_for),
        keep_steps=True,
        kept=None if every_attribute else EVENT_ATTRIBUTES,
    )


def _print_steps(
    run: Run,
    shown: Shown,
    trace_format: str | None,
    colour: bool,
    *,
    errors: bool,
    misses: bool,
    every_span: bool,
) -> None:
    from otel_claude_agent.render import replay
    from otel_claude_agent.render.text import TextTrace, summary_line
    from otel_claude_agent.render.tree import Tree, chosen_steps

    summary, wanted = run.summary.as_json(), chosen_steps(errors=errors, misses=misses)
    nodes = list(filter(wanted, run.nodes()) if wanted else run.nodes())
    if trace_format == "spans":
        print_lines(replay.spans_of(nodes))
        return
    if trace_format == "json":
        print_json({"trace": {"events": replay.events_of(nodes, shown), "summary": summary}})
    elif trace_format == "text":
        print_lines(map(TextTrace(colour).lines, replay.events_of(nodes, shown)))
        print_lines(["", summary_line(summary, colour)])
    else:
        print_lines(Tree(run, shown, output_width(), colour, wanted=wanted, every_span=every_span).lines())
        print_lines([summary_line(summary, colour)])
    if not nodes:
        warn("no step " + " or ".join(["failed or was retried"] * errors + ["missed the cache"] * misses))
    absent = replay.not_captured(nodes, shown)
    if absent:
        warn(f"no {' or '.join(absent)} to show: they are saved only with --capture-content")


def _switch(setting: str, flag: bool | None) -> bool:
    """The flag if it was given, or else its variable, or else the default."""
    choices = flag, read_variable(setting), Settings._field_defaults[setting]
    return next(bool(choice) for choice in choices if choice is not None)
