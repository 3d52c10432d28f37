"""`otel-claude report`: the tokens, cost, tools and cache of saved runs."""

import os

import click

from otel_claude_agent.cli.saved_runs import load, prices_option, print_json, print_rich, warn
from otel_claude_agent.core.errors import InputError

_OWNER_ONLY = 0o600


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@click.option("--html", metavar="OUT", help="Write one self-contained page with charts and a waterfall.")
@click.option(
    "--top", type=click.IntRange(1), default=15, show_default=True, metavar="N", help="Rows in a table."
)
@prices_option
def report(files: tuple[str, ...], as_json: bool, html: str | None, top: int, prices: str | None) -> None:
    """Add up the tokens, cost, tools and cache of saved runs.

    A FILE is from --save, the OpenTelemetry Collector or Jaeger's v3 API; - is standard input.
    """
    from otel_claude_agent.runs.report import Report

    if as_json and html is not None:
        raise click.UsageError("give either --json or --html")
    run, warnings = load(files, prices, with_savings=True)
    result = Report(run)
    if as_json:
        print_json({**result.as_json(), "warnings": warnings})
    elif html is not None:
        from otel_claude_agent.render.page import page

        _write_page(html, page(result, [os.path.basename(file) for file in files], warnings, top))
    else:
        from otel_claude_agent.render.terminal import report_parts

        print_rich(report_parts(result, top))


def _write_page(path: str, text: str) -> None:
    try:
        # `--html *.jsonl` would otherwise write over the first saved run.
        if os.path.isfile(path):
            with open(path, encoding="utf-8-sig", errors="replace") as existing:
                if existing.read(1024).lstrip()[:1] not in ("", "<"):
                    raise InputError(f"{path} exists and is not an HTML page, so it is left alone")
        with open(
            path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, _OWNER_ONLY)
        ) as out:
            out.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    warn(f"wrote {path}")
