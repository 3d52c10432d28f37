"""`--auto-cache`: the policy that adds cache breakpoints to a program's requests where they pay."""

from __future__ import annotations

from dataclasses import replace

from opentelemetry.util.types import AttributeValue

from otel_claude_agent.control.allowance import Allowance
from otel_claude_agent.control.breakpoints import has_a_cache
from otel_claude_agent.control.ledger import Ledger, LedgerError
from otel_claude_agent.control.placement import BreakpointPlacer, Placement
from otel_claude_agent.control.policies import Decision, Policy
from otel_claude_agent.control.requests import OutgoingRequest
from otel_claude_agent.core.guard import warn_once
from otel_claude_agent.core.records import CallRecord, Endpoint
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.spans import names
from otel_claude_agent.tracing import owner
from otel_claude_agent.wire.breakpoints import NewBreakpoint


class AutoCache(Policy):
    """Adds five-minute breakpoints, within an allowance that is kept in `ledger`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._placer = BreakpointPlacer()
        self._left_alone: set[Endpoint] = set()

    def before_send(self, request: OutgoingRequest) -> Decision | None:
        model, endpoint = request.model, request.endpoint
        if (
            not (request.can_change and model and has_a_cache(model, endpoint))
            or endpoint in self._left_alone
        ):
            return None
        try:
            placement = self._placer.place(
                request.params,
                model,
                account=request.account.scope,
                betas=request.betas,
                allowance=Allowance(self._ledger, model),
            )
        except LedgerError as error:
            self._keep_own_account(error)
            return None
        rejections: list[bool] = []
        return Decision(
            placement.additions,
            on_change_rejected=lambda: rejections.append(True),
            on_end=lambda call: self._on_end(call, placement, was_rejected=bool(rejections)),
        )

    def _on_end(
        self, call: CallRecord, placement: Placement, *, was_rejected: bool
    ) -> dict[str, AttributeValue]:
        # If the program's own request fails too, the breakpoints were not to blame.
        if was_rejected and call.sent:
            self._leave_alone(call.request.endpoint)
        usage = call.response.usage
        has_cost_nothing_more = was_rejected or (usage is None and call.sent is None)
        try:
            unchanged = self._placer.settle(
                placement, Usage() if has_cost_nothing_more else usage, call.response.id
            )
        except LedgerError as error:
            self._keep_own_account(error)
            unchanged = None
        attributes: dict[str, AttributeValue] = {}
        if placement.additions and not was_rejected:
            attributes[names.AUTO_CACHE_BREAKPOINTS] = tuple(map(_location, placement.additions))
        if usage and (saved_usd := _saved_usd(call, usage, usage if was_rejected else unchanged)) is not None:
            attributes[names.AUTO_CACHE_SAVED] = saved_usd
        return attributes

    def _leave_alone(self, endpoint: Endpoint) -> None:
        self._left_alone.add(endpoint)
        warn_once(
            f"{endpoint.address} refused a request with our cache breakpoints. It was sent again "
            "without them, and --auto-cache now leaves that endpoint alone"
        )

    def _keep_own_account(self, error: LedgerError) -> None:
        warn_once(f"--auto-cache cannot share its savings between processes, so each counts its own: {error}")
        self._ledger = Ledger()


def _saved_usd(call: CallRecord, usage: Usage, unchanged: Usage | None) -> float | None:
    """Negative for a call that wrote more than it read. None if it cannot be told."""
    provider, host, _ = call.request.endpoint
    prices = owner.current().options.prices
    tariff = prices.tariff_of_call(provider, host, call.request.model, call.response.model)
    if tariff is None or unchanged is None:
        return None
    # Only the totals of `unchanged` are known, so neither is priced pass by pass.
    before, after = (tariff.cost(replace(each, iterations=())) for each in (unchanged, usage))
    return None if before is None or after is None else round(before - after, 10)


def _location(added: NewBreakpoint) -> str:
    item = f"{added.section}[{added.position}]"
    return f"{item}.content[{added.block}]" if added.section == "messages" else item
