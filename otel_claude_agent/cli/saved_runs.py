"""What `show`, `report` and `compare` share: opening saved runs, and printing."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from otel_claude_agent.core.settings import read_variable

if TYPE_CHECKING:
    from otel_claude_agent.runs.run import Run

_BLOCK_BYTES = 2**20
_PROGRESS_FROM_BYTES = 16 * 2**20
_UNLIMITED_WIDTH = 1000

prices_option = click.option(
    "--prices",
    metavar="FILE",
    help="Price every call again, with your own rates for the models in this file.",
)


def load(
    files: Sequence[str], prices: str | None, left_out: Container[str] | None = None, **options: bool
) -> tuple[Run, list[str]]:
    """The run, and the warnings that were printed. No content is read unless `left_out` says otherwise."""
    from otel_claude_agent.pricing.prices import Prices
    from otel_claude_agent.runs.attributes import CONTENT
    from otel_claude_agent.runs.reading import read_steps
    from otel_claude_agent.runs.run import Run
    from otel_claude_agent.runs.wording import counted

    prices = prices or read_variable("prices")
    own_rates = Prices(prices) if prices else None
    # Nearly all that is made lives until the exit, so collections would only walk it again and again.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    warnings: list[str] = []
    left_out = CONTENT if left_out is None else left_out
    with _progress(files) as advance:
        steps = (
            step
            for file in files
            for step in read_steps(file, _blocks(file, advance), warnings.append, left_out)
        )
        run = Run(steps, prices=own_rates, **options)
    if run.not_repriced:
        warnings.append(
            f"{counted(len(run.not_repriced), 'call')} could not be priced again: the saved cost stands"
        )
    for warning in warnings:
        warn(warning)
    return run, warnings


def warn(message: str) -> None:
    click.echo(f"otel-claude: {message}", err=True)


def print_lines(lines: Iterable[str]) -> None:
    _replace_what_cannot_be_encoded()
    sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stdout.flush()


def print_json(document: dict[str, Any]) -> None:
    from otel_claude_agent.render.json_text import json_pieces

    sys.stdout.writelines(json_pieces(document))
    print_lines([""])


def print_rich(parts: Iterable[Any]) -> None:
    from rich.console import Console

    _replace_what_cannot_be_encoded()
    is_bounded = sys.stdout.isatty() or "COLUMNS" in os.environ
    console = Console(width=None if is_bounded else _UNLIMITED_WIDTH, highlight=False)
    for part in parts:
        console.print(part)


def _replace_what_cannot_be_encoded() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def _blocks(file: str, advance: Callable[[int], object]) -> Iterator[bytes]:
    with click.open_file(file, "rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            advance(len(block))
            yield block


@contextmanager
def _progress(files: Sequence[str]) -> Iterator[Callable[[int], object]]:
    total = sum(os.path.getsize(file) for file in files if os.path.isfile(file))
    if total < _PROGRESS_FROM_BYTES or not sys.stderr.isatty():
        yield lambda size: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading spans", total=total)
        yield lambda size: bar.advance(task, size)
