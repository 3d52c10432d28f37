"""What `show`, `report` and `compare` share: choosing and opening saved runs, and printing."""

from __future__ import annotations

import atexit
import functools
import gc
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from otel_claude_agent.core.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from otel_claude_agent.analysis.billed_run import BilledRun
    from otel_claude_agent.runs.run import Run
    from otel_claude_agent.runs.selection import Selection

FILES_HELP = (
    "A FILE is from --save, the OpenTelemetry Collector, Jaeger, Tempo, a console exporter or Claude Code. "
    "It may be a folder, - for standard input, or the URL of a Jaeger with --service."
)

_PROGRESS_FROM_BYTES = 16 * 2**20
_PIPED_WIDTH = 120
_UNLIMITED_WIDTH = 1000
_OPTIONS = (
    click.option(
        "--since", metavar="TIME", help="Only steps from then on: 2027-01-31, 2027-01-31T14:30 or 12h."
    ),
    click.option("--until", metavar="TIME", help="Only steps before then. A date includes that day."),
    click.option("--last", is_flag=True, help="Only the newest run in each file."),
    click.option("--conversation", metavar="ID", help="Only this conversation, as report names it."),
    click.option(
        "--where",
        multiple=True,
        metavar="KEY=VALUE",
        help="Only calls with this label, attribute, model or request_id. May be repeated.",
    ),
    click.option(
        "--service", multiple=True, metavar="NAME", help="The service to read from Jaeger. May be repeated."
    ),
    click.option(
        "--prices",
        metavar="FILE",
        help="Price every call again, with your own rates for the models in this file.",
    ),
)


def _keys_of(_: click.Context, __: click.Parameter, options: tuple[str, ...]) -> list[tuple[str, ...]]:
    tables = [tuple(dict.fromkeys(key.strip() for key in option.split(","))) for option in options]
    if any("" in keys for keys in tables):
        raise click.BadParameter("give one key or several, as in customer or customer,day")
    return list(dict.fromkeys(tables))


by_option = click.option(
    "--by",
    multiple=True,
    metavar="KEY,KEY",
    callback=_keys_of,
    help="Add a table by labels, attributes, day, hour, model or site. May be repeated.",
)
"""The command gets the keys of each table."""


class Opener:
    """Opens saved runs with a command's filters and prices, and prints their warnings.

    The `options` of its methods are those of `open_run`.
    """

    def __init__(self, selection: Selection, prices: str | None, services: Sequence[str]) -> None:
        self.selection = selection
        self.prices = prices
        self._services = services

    def run(self, files: Sequence[str], **options: Any) -> Run:
        """The chosen steps, with no bill."""
        from otel_claude_agent.runs.conversations import name_conversations
        from otel_claude_agent.runs.selection import select

        if self.selection.needs_conversations:
            return self.billed_run(files, **options).run
        whole = self.whole_run(files, **options)
        name_conversations(whole.traces)
        run = select(whole, self.selection)
        _warn_of(run.warnings[len(whole.warnings) :])
        return run

    def billed_run(self, files: Sequence[str], **options: Any) -> BilledRun:
        """The chosen steps, with their bill."""
        from otel_claude_agent.analysis.billed_run import BilledRun

        whole = self.whole_run(files, with_rates=True, **options)
        billed = BilledRun.of(whole, self.selection)
        _warn_of(billed.run.warnings[len(whole.warnings) :])
        return billed

    def whole_run(self, files: Sequence[str], keys: Sequence[str] = (), **options: Any) -> Run:
        """All the steps, before the filters."""
        from otel_claude_agent.importers.jaeger_api import JaegerQuery
        from otel_claude_agent.runs.reading import open_run

        keys = [*keys, *self.selection.keys]
        query = JaegerQuery(self._services, self.selection.since_ns, self.selection.until_ns)
        with _progress(files) as advance:
            run = open_run(files, prices=self.prices, query=query, keys=keys, on_progress=advance, **options)
        _warn_of(run.warnings)
        return run


def reads_saved_runs(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the filters, `--service` and `--prices` to a command, which gets `opener` in their place."""

    @functools.wraps(command)
    def with_opener(
        since: str | None,
        until: str | None,
        last: bool,
        conversation: str | None,
        where: tuple[str, ...],
        service: tuple[str, ...],
        prices: str | None,
        **own: Any,
    ) -> None:
        _stop_collecting_garbage()
        from otel_claude_agent.importers.jaeger_api import is_url
        from otel_claude_agent.runs.selection import Condition, Selection

        if service and not any(map(is_url, own["files"])):
            raise InputError("--service is for the URL of a Jaeger, such as http://localhost:16686")
        selection = Selection.of(since, until, last, conversation, map(Condition.of, where))
        command(opener=Opener(selection, prices, service), **own)

    for option in reversed(_OPTIONS):
        option(with_opener)
    return with_opener


def _stop_collecting_garbage() -> None:
    """Nearly all that is made lives until the exit, so collections would only walk it again and again."""
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    # Python collects several times more as it shuts down.
    atexit.register(gc.freeze)


def _warn_of(warnings: Iterable[str]) -> None:
    for warning in warnings:
        warn(warning)


def warn(message: str) -> None:
    click.echo(f"otel-claude: {message}", err=True)


def output_width() -> int:
    import shutil

    return shutil.get_terminal_size((_PIPED_WIDTH, 24)).columns


def print_lines(lines: Iterable[str]) -> None:
    with writing_output():
        sys.stdout.writelines(f"{line}\n" for line in lines)


def print_json(document: Mapping[str, object]) -> None:
    from otel_claude_agent.render.json_text import json_pieces

    with writing_output():
        sys.stdout.writelines(json_pieces(document))
        sys.stdout.write("\n")


def print_rich(parts: Iterable[RenderableType]) -> None:
    from rich.console import Console

    with writing_output():
        is_bounded = sys.stdout.isatty() or "COLUMNS" in os.environ
        console = Console(width=None if is_bounded else _UNLIMITED_WIDTH, highlight=False)
        for part in parts:
            console.print(part)


@contextmanager
def writing_output() -> Iterator[None]:
    """Turns a failure to write to standard output into a clear error."""
    if sys.stdout is None:
        raise InputError("cannot write to standard output: it is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Click ends quietly.
        raise
    except OSError as error:
        # Python would try what is still buffered again at its exit, and complain once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise InputError(f"cannot write to standard output: {error.strerror}") from None


@contextmanager
def _progress(paths: Sequence[str]) -> Iterator[Callable[[int], object]]:
    from otel_claude_agent.importers.files import files_of

    files = [file for path in paths for file in files_of(path)] if sys.stderr.isatty() else []
    total = sum(os.path.getsize(file) for file in files if os.path.isfile(file))
    if total < _PROGRESS_FROM_BYTES:
        yield lambda size: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=total)
        yield lambda size: bar.advance(task, size)
