"""Runs the policies that are on over one call, or over one turn of an agent."""

from __future__ import annotations

from collections.abc import Callable

from otel_claude_agent.control import policies
from otel_claude_agent.control.policies import Decision, Policy
from otel_claude_agent.control.requests import OutgoingRequest, OutgoingTurn
from otel_claude_agent.core.errors import RequestRefusedError
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.records import CallRecord, Consumer, Record
from otel_claude_agent.tracing.origin import Origin, here, traced_origin
from otel_claude_agent.wire.breakpoints import NewBreakpoint


class Review(Consumer):
    """The policies of one call or turn, and their decisions. It raises nothing but their refusals."""

    def __init__(self, active: tuple[Policy, ...]) -> None:
        self._policies = active
        self._decisions: list[Decision] = []

    def before_send(self, request: OutgoingRequest) -> list[NewBreakpoint]:
        """The breakpoints to add to the request."""
        self._ask(lambda policy: policy.before_send(request))
        if not request.can_change:
            return []
        return [breakpoint for decision in self._decisions for breakpoint in decision.breakpoints]

    def before_turn(self, turn: OutgoingTurn) -> None:
        self._ask(lambda policy: policy.before_turn(turn))

    def during_turn(self, turn: OutgoingTurn) -> None:
        self._ask(lambda policy: policy.during_turn(turn))

    def change_was_rejected(self) -> None:
        for decision in self._decisions:
            if decision.on_change_rejected:
                guarded(decision.on_change_rejected)()

    def ended(self, record: Record) -> None:
        if not isinstance(record, CallRecord):
            return
        for decision in self._decisions:
            if decision.on_end:
                record.extra.update(guarded(decision.on_end)(record) or {})

    def _ask(self, question: Callable[[Policy], Decision | None]) -> None:
        for policy in self._policies:
            try:
                decision = question(policy)
            except RequestRefusedError:
                raise
            except Exception:
                record_fault()
                continue
            if decision is not None:
                self._decisions.append(decision)


def origin_of_call(*, may_trace: bool = True) -> Origin | None:
    """Where a call or a turn starts from. None if it is neither traced nor subject to a policy.

    A policy also holds where tracing is off, suppressed or opted out of. Such a call is followed and priced,
    but gets no span.
    """
    origin = traced_origin() if may_trace else None
    active = policies.active()
    if not active:
        return origin
    if origin is None:
        return Origin(here().context, None, None, Review(active), is_traced=False)
    return Origin(origin.context, origin.scope, origin.labels, Review(active))


def review_of(origin: Origin) -> Review | None:
    return origin.watcher if isinstance(origin.watcher, Review) else None
