"""`otel-claude report`: what needs attention in saved runs, their bill, their time and their errors."""

from __future__ import annotations

import os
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
    writing_output,
)
from otel_claude_agent.core.errors import InputError

if TYPE_CHECKING:
    from otel_claude_agent.analysis.report import Report

_OWNER_ONLY = 0o600
_ROWS_ON_THE_PAGE = 15


@click.command(short_help="Say where the time and the money went, and what to fix.", epilog=FILES_HELP)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@by_option
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the --by table as CSV, or else every model call.")
@click.option("--html", metavar="OUT", help="Write one self-contained page.")
@click.option("--include-content", is_flag=True, help="Put prompts, replies and results in the page.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Rows in each table.")
@reads_saved_runs
def report(
    files: tuple[str, ...],
    by: list[tuple[str, ...]],
    as_json: bool,
    as_csv: bool,
    html: str | None,
    include_content: bool,
    top: int | None,
    opener: Opener,
) -> None:
    """Say what needs attention, what to fix, and where the money and the time went."""
    from otel_claude_agent.analysis.report import Report
    from otel_claude_agent.runs.step_archive import StepArchive
    from otel_claude_agent.spans.attribute_values import CONTENT

    if as_json + as_csv + (html is not None) > 1:
        raise click.UsageError("give only one of --json, --csv and --html")
    if include_content and html is None:
        raise click.UsageError("--include-content goes with --html")
    if as_csv and len(by) > 1:
        raise click.UsageError("--csv prints one table: give its keys together, as in --by customer,day")
    content = CONTENT if include_content else frozenset()
    archive = StepArchive()
    billed = opener.billed_run(
        files,
        keys=[key for keys in by for key in keys],
        # Content is slow to compress, and the page stores it once anyway.
        keep_steps=include_content,
        archive=archive if html is not None and not include_content else None,
        left_out=CONTENT - content,
        asked_for=content,
    )
    result = Report(billed, by)
    if as_json:
        print_json(result.as_json())
    elif as_csv:
        _print_csv(result)
    elif html is not None:
        from otel_claude_agent.importers.jaeger_api import source_name
        from otel_claude_agent.render.page import page

        names = [os.path.basename(os.path.normpath(source_name(file))) for file in files]
        rows = top or _ROWS_ON_THE_PAGE
        _write_page(html, page(result, archive, names, rows, include_content=include_content))
    else:
        from otel_claude_agent.render.terminal import report_parts

        print_rich(report_parts(result, top))


def _print_csv(result: Report) -> None:
    from otel_claude_agent.render import csv_text
    from otel_claude_agent.render.tables import caveats, unlabelled_notes

    with writing_output():
        if result.by:
            csv_text.write_groups(result.by[0], sys.stdout)
        else:
            csv_text.write_calls(result.run.calls, sys.stdout)
    for note in (*caveats(result), *(note for table in result.by for note in unlabelled_notes(table))):
        warn(note)


def _write_page(path: str, pieces: list[str]) -> None:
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
            out.writelines(pieces)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    warn(f"wrote {path}")
