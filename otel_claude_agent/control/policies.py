"""Policies, which may change, redirect or refuse a program's requests, and the list of those that are on.

    class AtMostTen(Policy):
        sent = 0

        def before_send(self, request):
            if self.sent >= 10:
                raise RequestRefusedError("ten calls were made already")
            self.sent += 1

    with integrations.enforce_in_block(AtMostTen()):
        ...

Every wrapper of a client asks this module whether a policy is on, so it imports nothing else of ours.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from opentelemetry.util.types import AttributeValue

    from otel_claude_agent.control.requests import OutgoingRequest, OutgoingTurn
    from otel_claude_agent.core.records import CallRecord
    from otel_claude_agent.wire.breakpoints import NewBreakpoint


class Decision(NamedTuple):
    """What a policy wants for a request that it lets go out."""

    breakpoints: Sequence[NewBreakpoint] = ()
    """They are added to a copy of the request, provided that `request.can_change`."""
    on_change_rejected: Callable[[], object] | None = None
    """Called if the changed request fails as invalid, just before the program's own is sent in its place."""
    on_end: Callable[[CallRecord], Mapping[str, AttributeValue] | None] | None = None
    """Called once when the call has ended, however it did. It may return attributes for the call's span.

    The record has the usage, the cost and the failure. Its `sent` is None if no attempt was answered, as
    when a later policy refused the call. For an agent's turn, this is called for each of its model calls.
    """


class Policy:
    """Decides on calls before they are sent. Override what you need.

    To refuse, raise `RequestRefusedError`, which reaches the program. Any other exception is a fault of ours:
    it is logged, and the call goes on. The methods run in the thread or task that makes the call.
    """

    def before_send(self, request: OutgoingRequest) -> Decision | None:
        """A model call is about to be signed and sent. The client's own retries are part of that call."""
        return None

    def before_turn(self, turn: OutgoingTurn) -> Decision | None:
        """A prompt is about to go to an agent's CLI, whose requests can be neither seen nor changed."""
        return None

    def during_turn(self, turn: OutgoingTurn) -> None:
        """The agent has made a step. Refusing now interrupts its turn."""


class Redirect(NamedTuple):
    """Sends everything that is meant for Claude to another server, without the program's credentials.

    That includes requests that call no model, and an agent's whole CLI, so it is not decided call by call.
    """

    url: str


_in_process: tuple[Policy, ...] = ()
_in_block: ContextVar[tuple[Policy, ...]] = ContextVar("otel_claude_policies", default=())
_redirects: list[Redirect] = []


def active() -> tuple[Policy, ...]:
    """The policies that are on here: the process's, and then those of the blocks, the outermost first."""
    return _in_process + _in_block.get()


def redirect_url() -> str | None:
    """Where the newest redirect leads, if one is on."""
    return _redirects[-1].url if _redirects else None


def add(policy: Policy | Redirect) -> None:
    """Turn it on for the whole process. `integrations.enforce` does this, and patches the clients too."""
    global _in_process
    if isinstance(policy, Redirect):
        _redirects.append(policy)
    else:
        _in_process += (policy,)


def remove(policy: Policy | Redirect) -> None:
    global _in_process
    if isinstance(policy, Redirect):
        _redirects.remove(policy)
    else:
        _in_process = tuple(each for each in _in_process if each is not policy)


@contextlib.contextmanager
def in_block(policy: Policy) -> Iterator[None]:
    """Turn it on for this thread or task, and for the tasks that it starts meanwhile."""
    outer = _in_block.get()
    _in_block.set((*outer, policy))
    try:
        yield
    finally:
        # Not with a token, which fails if a generator or a fixture leaves the block in another context.
        _in_block.set(outer)
