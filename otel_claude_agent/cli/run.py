"""`otel-claude run`."""

import contextlib
import os
from typing import Any

import click

from otel_claude_agent.cli.tracing_flags import tracing_flags

_BOOTSTRAP = os.path.join(os.path.dirname(__file__), "..", "launch", "bootstrap")


@click.command(context_settings={"allow_interspersed_args": False})
@tracing_flags
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], **flags: Any) -> None:
    """Trace an unmodified program.

    \b
    otel-claude run -- python app.py
    otel-claude run --jaeger --save run.jsonl -- uvicorn app:app
    """
    import tempfile

    from otel_claude_agent.core.settings import resolve
    from otel_claude_agent.export.checks import check_settings
    from otel_claude_agent.export.last_word import conclude_run
    from otel_claude_agent.export.ledger import Ledger
    from otel_claude_agent.export.stderr import Stderr, identity
    from otel_claude_agent.launch import launcher

    settings = resolve(flags, trace_by_default=True)
    program = launcher.find(command[0])
    if settings.prices:
        from otel_claude_agent.pricing.prices import use_price_file

        # The program reads it again; a bad one is refused here, before that starts.
        use_price_file(settings.prices)
    check_settings(settings)
    path = ""
    with contextlib.suppress(OSError):
        descriptor, path = tempfile.mkstemp(prefix="otel-claude-")
        os.close(descriptor)
    ledger = Ledger(os.getpid(), identity(), path, settings)
    python_path = os.pathsep.join(filter(None, (_BOOTSTRAP, os.environ.get("PYTHONPATH"))))
    environment = {**os.environ, **ledger.as_variables(), "PYTHONPATH": python_path}
    try:
        status = launcher.launch(program, command, environment)
    except OSError as error:
        ledger.collect()
        launcher.give_up(f"cannot run {command[0]}: {error.strerror}", launcher.NOT_EXECUTABLE)
    conclude_run(ledger.collect(), settings, Stderr(), launcher.why_untraceable(command))
    launcher.exit_like(status)
