"""Sends a program's calls to the replay, and stops those that cannot be sent there.

Each client's integration does the redirecting, below its tracing, so a span still names the endpoint that the
program chose. Every Python of a replay loads this module, so it imports little.
"""

from otel_claude_agent import integrations
from otel_claude_agent.control.policies import Redirect
from otel_claude_agent.integrations.redirecting import environment_for
from otel_claude_agent.replay.redirect.barrier import lower_barrier, raise_barrier

__all__ = ["Redirection", "environment_for"]


class Redirection:
    """The redirect to one replay. It is in effect until it is closed."""

    def __init__(self, url: str) -> None:
        self._undo = integrations.enforce(Redirect(url))
        raise_barrier(url)
        self._undo.callback(lower_barrier, url)

    def close(self) -> None:
        self._undo.close()
