"""`otel-claude show`: saved runs as a tree with a timeline, or in a trace format."""

import click

from otel_claude_agent.cli.saved_runs import load, prices_option, print_json, print_lines, warn
from otel_claude_agent.core.settings import TRACE_FORMATS, Settings, read_variable

_PIPED_SIZE = (120, 24)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--trace-format", type=click.Choice(TRACE_FORMATS), help="Replay in this format, not as a tree."
)
@click.option("--include-args/--no-include-args", default=None, help="Show tool arguments (the default).")
@click.option("--include-results", is_flag=True, default=None, help="Show tool results.")
@click.option("--include-content", is_flag=True, help="Show prompts, thinking and replies.")
@prices_option
def show(
    files: tuple[str, ...],
    trace_format: str | None,
    include_args: bool | None,
    include_results: bool | None,
    include_content: bool,
    prices: str | None,
) -> None:
    """Show saved runs as a tree with a timeline.

    A FILE is from --save, the OpenTelemetry Collector or Jaeger's v3 API; - is standard input.
    """
    import shutil

    from otel_claude_agent.render import tree
    from otel_claude_agent.render.text import TextTrace, summary_line, wants_colour
    from otel_claude_agent.render.tree import Tree
    from otel_claude_agent.runs.events import Shown

    args, results = _switch("include_args", include_args), _switch("include_results", include_results)
    shown = Shown(args, results, include_content)
    run, _ = load(files, prices, () if trace_format == "spans" else tree.not_shown(shown), keep_steps=True)
    colour, summary = wants_colour(1), run.summary.as_json()
    if trace_format == "spans":
        print_lines(tree.spans_of(run))
        return
    if trace_format == "json":
        print_json({"trace": {"events": tree.events_of(run, shown), "summary": summary}})
    else:
        if trace_format == "text":
            print_lines((*map(TextTrace(colour).lines, tree.events_of(run, shown)), ""))
        else:
            print_lines(Tree(run, shown, shutil.get_terminal_size(_PIPED_SIZE).columns, colour).lines())
        print_lines([summary_line(summary, colour)])
    if absent := tree.not_captured(run, shown):
        warn(f"no {' or '.join(absent)} to show: they are saved only with --capture-content")


def _switch(setting: str, flag: bool | None) -> bool:
    choices = flag, read_variable(setting), Settings._field_defaults[setting]
    return next(bool(choice) for choice in choices if choice is not None)
