"""`otel-claude run`."""

import os
import sys
from typing import Any

import click

from otel_claude_agent.cli.tracing_flags import tracing_flags, with_value
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import resolve
from otel_claude_agent.launch.orders import TapeOption


@click.command(context_settings={"allow_interspersed_args": False})
@tracing_flags
@with_value("--record", "FILE", help="Write the run's calls, with their prompts, to this tape.")
@with_value("--replay", "FILE", help="Answer the calls from this tape, with no key. Tools really run.")
@click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, help="Label every call of the run.")
@click.option("--auto-cache", is_flag=True, default=None, help="Add cache breakpoints where they pay.")
@with_value("--budget", "USD", help="Refuse further calls once the run has cost this much.")
@with_value("--budget-per-trace", "USD", help="The same for each trace, such as a request to a server.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], record: str | None, replay: str | None, **flags: Any) -> None:
    """Trace an unmodified program.

    Put our flags before the --. The live trace is on unless the spans are saved or exported.

    \b
    otel-claude run -- python app.py
    otel-claude run --jaeger --save run.jsonl -- uvicorn app:app
    otel-claude run --replay app.tape --save new.jsonl -- python app.py
    otel-claude run --auto-cache --budget 5 -- aider
    """
    if os.name != "posix":
        raise InputError(
            "run needs Linux or macOS: call otel_claude_agent.configure() in the program instead"
        )
    from otel_claude_agent.launch import launcher

    tape = _tape_option(record, replay, flags["save"])
    _point_out_late_flags(command)
    settings = resolve(flags, trace_by_default=True)._replace(labels=[*map(_label_of, flags["labels"])])
    if settings.prices:
        from otel_claude_agent.pricing.price_file import read_price_file

        # The program reads it again; a bad one is refused here, before that starts.
        read_price_file(settings.prices)
    launcher.run(command, settings, tape)


def _label_of(argument: str) -> tuple[str, str]:
    name, _, value = argument.partition("=")
    if not (name.strip() and value):
        raise InputError(f"--label takes KEY=VALUE, such as customer=acme, not {argument!r}")
    return name.strip(), value


def _tape_option(record: str | None, replay: str | None, save: str | None) -> TapeOption | None:
    if record is not None and replay is not None:
        raise InputError("give --record or --replay, not both")
    path = replay if record is None else record
    if path is None:
        return None
    if not path:
        raise InputError("--record and --replay need a file's name")
    if save and os.path.realpath(path) == os.path.realpath(save):
        raise InputError("the tape and --save need a file each")
    return TapeOption(path, is_replayed=record is None)


def _point_out_late_flags(command: tuple[str, ...]) -> None:
    """Point out a flag of ours that comes after the program's name, unless `--` shows that this is meant."""
    ours = {flag for option in run.params for flag in option.opts if flag.startswith("--")}
    names = (argument.partition("=")[0] for argument in command)
    late = next((name for name in names if name in ours), None)
    if late and "--" not in sys.argv:
        click.echo(f"otel-claude: {late} goes to the program; our own flags come before its name", err=True)
