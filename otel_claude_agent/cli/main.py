"""The `otel-claude` command. A subcommand's module imports nothing heavy until it runs."""

import importlib
import sys

import click

from otel_claude_agent.core.errors import InputError, MissingExtraError
from otel_claude_agent.core.version import __version__

COMMANDS = ("run", "demo", "report", "show", "compare", "ask")
"""Each is a function of that name in the module of that name."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"otel_claude_agent.cli.{cmd_name}"), cmd_name
        )
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="otel-claude")
def otel_claude() -> None:
    """See every model call and tool call of a Python program that uses Claude, and what would cut its bill.

    \b
    otel-claude demo                  # Needs no key and no network.
    otel-claude run -- python app.py
    """


def main() -> None:
    try:
        otel_claude(prog_name="otel-claude")
    except (InputError, MissingExtraError) as error:
        click.echo(f"otel-claude: {error}", err=True)
        sys.exit(2)
