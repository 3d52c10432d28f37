"""`otel-claude report`: the fixes, the bill, the tools and the cache of saved runs."""

import os

import click

from otel_claude_agent.cli.saved_runs import (
    FILES_HELP,
    Opener,
    print_json,
    print_rich,
    reads_saved_runs,
    warn,
)
from otel_claude_agent.core.errors import InputError

_OWNER_ONLY = 0o600


@click.command(epilog=FILES_HELP)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--by",
    multiple=True,
    metavar="KEY",
    help="Also group by a label, an attribute, day or site. May be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@click.option("--html", metavar="OUT", help="Write one self-contained page.")
@click.option("--include-content", is_flag=True, help="Put prompts, replies and results in the page.")
@click.option(
    "--top", type=click.IntRange(1), default=15, show_default=True, metavar="N", help="Rows in a table."
)
@reads_saved_runs
def report(
    files: tuple[str, ...],
    by: tuple[str, ...],
    as_json: bool,
    html: str | None,
    include_content: bool,
    top: int,
    opener: Opener,
) -> None:
    """Say what to fix, what filled the bill, and where the money went."""
    from otel_claude_agent.analysis.report import Report
    from otel_claude_agent.spans.attribute_values import CONTENT

    if as_json and html is not None:
        raise click.UsageError("give either --json or --html")
    if include_content and html is None:
        raise click.UsageError("--include-content goes with --html")
    content = CONTENT if include_content else frozenset()
    billed = opener.billed_run(
        files,
        keys=by,
        keep_steps=html is not None,
        left_out=CONTENT - content,
        asked_for=content,
    )
    result = Report(billed, by)
    if as_json:
        print_json({**result.as_json(), "warnings": billed.run.warnings})
    elif html is not None:
        from otel_claude_agent.render.page import page

        names = [os.path.basename(os.path.normpath(file)) for file in files]
        _write_page(html, page(result, names, billed.run.warnings, top, include_content=include_content))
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
            # The mode below applies only to a new file.
            os.chmod(path, _OWNER_ONLY)
        with open(
            path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, _OWNER_ONLY)
        ) as out:
            out.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    warn(f"wrote {path}")
