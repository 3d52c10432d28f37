"""`otel-claude run`."""

import os
from typing import Any

import click

from otel_claude_agent.cli.tracing_flags import tracing_flags
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import resolve


@click.command(context_settings={"allow_interspersed_args": False})
@tracing_flags
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], **flags: Any) -> None:
    """Trace an unmodified program.

    \b
    otel-claude run -- python app.py
    otel-claude run --jaeger --save run.jsonl -- uvicorn app:app
    """
    if os.name != "posix":
        raise InputError(
            "run needs Linux or macOS: call otel_claude_agent.configure() in the program instead"
        )
    from otel_claude_agent.launch import launcher

    settings = resolve(flags, trace_by_default=True)
    if settings.prices:
        from otel_claude_agent.pricing.price_file import read_price_file

        # The program reads it again; a bad one is refused here, before that starts.
        read_price_file(settings.prices)
    launcher.run(command, settings)
