"""The start of a process under `otel-claude run`: only import hooks, until there is something to trace."""

import wrapt

from otel_claude_agent import integrations
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.export import session
from otel_claude_agent.export.ledger import Ledger

_TRACED_LIBRARIES = ("anthropic", "claude_agent_sdk", "mcp")


@guarded
def start() -> None:
    ledger = Ledger.inherited()
    if ledger is None:
        return
    run = session.current = session.Session(ledger.settings, ledger, _activate)
    # The program's own spans are exported too, and may begin before it imports any SDK of Claude's.
    wrapt.register_post_import_hook(guarded(lambda _: run.stand_in()), "opentelemetry.trace")
    for library in _TRACED_LIBRARIES:
        wrapt.register_post_import_hook(lambda _: _activate(), library)
    integrations.install()


@guarded
def _activate() -> None:
    from otel_claude_agent.instrumentor import configure

    run = session.current
    if run and not run.is_open:
        try:
            configure(**run.settings._asdict())
        except InputError as error:
            run.stderr.notice(str(error))
