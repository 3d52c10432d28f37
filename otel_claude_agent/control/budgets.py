"""Budgets: policies that refuse further calls once a run, a trace or a block has cost a given amount."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import psutil

from otel_claude_agent.control.ledger import Ledger, LedgerError
from otel_claude_agent.control.policies import Decision, Policy
from otel_claude_agent.control.requests import OutgoingRequest, OutgoingTurn
from otel_claude_agent.core.errors import BudgetExceededError
from otel_claude_agent.core.guard import record_fault, warn_once
from otel_claude_agent.core.records import CallRecord, Endpoint
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.core.wording import money, visible
from otel_claude_agent.pricing.prices import Tariff
from otel_claude_agent.tracing import owner
from otel_claude_agent.wire.formats import compact_body

WARNING_SHARE = 0.8
ESTIMATED_BYTES_PER_TOKEN = 3
"""Fewer than prose has, so that a call with no usage counts too high rather than too low."""
ESTIMATED_OUTPUT_TOKENS = 2000
"""A long answer. `max_tokens` is often set a hundred times above what is used, so it only caps this."""
MOST_INPUT_TOKENS = 200_000
"""An image or a PDF has far more bytes than tokens, so the estimate stops at the usual context window."""
TRACE_IDLE_SECONDS = 24 * 3600
"""A trace with no call for this long is taken to have ended, and its total is forgotten."""
_CALLS_BETWEEN_CLEAN_UPS = 1000

_SPENT, _UNPRICED, _IN_FLIGHT = "spent", "unpriced", "in flight "
_HOW_TO_PRICE = "Give its rates in a file, with --prices or prices="


class Budget(Policy):
    """A limit in dollars on all the calls that it is shown. It fails closed.

    `subject` names what is limited, as in "the run". Processes that share the ledger share the limit.
    """

    def __init__(self, limit_usd: float, subject: str, ledger: Ledger) -> None:
        self.limit_usd = limit_usd
        self._subject = subject
        self._ledger = ledger
        self._unwritten: deque[dict[str, float]] = deque()
        """Costs that the ledger has yet to take. No call is allowed until it has."""

    @property
    def spent_usd(self) -> float:
        """What the calls that have ended cost."""
        return _spent(self._ledger.amounts(self._account_of(None)))

    def before_send(self, request: OutgoingRequest) -> Decision:
        account = self._account_of(request.trace_id)
        with self._failing_closed():
            self._check(account)
            tariff = self._tariff_of(request.model, request.endpoint)
            estimate = _estimated_usage(request)
            # Should this process be killed meanwhile, the others count the estimate.
            in_flight = {f"{account}{_IN_FLIGHT}{os.getpid()}": tariff.cost(estimate) or 0.0}
            self._ledger.add(in_flight)
        return Decision(
            on_end=lambda call: self._charge(account, _cost_of(call, tariff, estimate), in_flight)
        )

    def before_turn(self, turn: OutgoingTurn) -> Decision:
        self.during_turn(turn)
        account = self._account_of(turn.trace_id)
        return Decision(on_end=lambda call: self._charge(account, _cost_of_agent_call(call), {}))

    def during_turn(self, turn: OutgoingTurn) -> None:
        with self._failing_closed():
            self._check(self._account_of(turn.trace_id))
            if turn.model:
                self._tariff_of(turn.model, turn.endpoint)

    def _account_of(self, trace_id: str | None) -> str:
        """How the names of its totals begin in the ledger."""
        return "budget "

    def _check(self, account: str) -> None:
        self._write_costs()
        totals = self._ledger.amounts(account)
        spent = _spent(totals)
        if spent >= self.limit_usd:
            raise self._refusal(f"is spent: its calls have cost {money(spent)}", spent)
        if totals.get(_UNPRICED):
            raise self._refusal(f"cannot be kept, since an earlier call had no price. {_HOW_TO_PRICE}", spent)

    def _tariff_of(self, model: str | None, endpoint: Endpoint) -> Tariff:
        tariff = _tariff_or_none(model, endpoint)
        if tariff is None:
            name = visible(model or "a call with no model")
            raise self._refusal(f"cannot be kept, since {name} has no known price. {_HOW_TO_PRICE}")
        return tariff

    def _charge(self, account: str, cost_usd: float | None, in_flight: dict[str, float]) -> None:
        amounts = {name: -estimate for name, estimate in in_flight.items()}
        amounts |= {account + _UNPRICED: 1} if cost_usd is None else {account + _SPENT: cost_usd}
        self._unwritten.append(amounts)
        with contextlib.suppress(LedgerError):
            self._write_costs()
            if _spent(self._ledger.amounts(account)) >= WARNING_SHARE * self.limit_usd:
                warn_once(
                    f"{self._subject} has used {WARNING_SHARE:.0%} of its budget of {money(self.limit_usd)}"
                )

    def _write_costs(self) -> None:
        with contextlib.suppress(IndexError):
            while amounts := self._unwritten.popleft():
                try:
                    self._ledger.add(amounts)
                except LedgerError:
                    self._unwritten.append(amounts)
                    raise

    @contextlib.contextmanager
    def _failing_closed(self) -> Iterator[None]:
        try:
            yield
        except BudgetExceededError:
            raise
        except LedgerError as error:
            raise self._refusal(f"cannot be kept, since its total cannot be read: {error}") from None
        except Exception as error:
            record_fault()
            raise self._refusal("cannot be kept, because of an internal error") from error

    def _refusal(self, reason: str, spent_usd: float | None = None) -> BudgetExceededError:
        message = f"The budget of {money(self.limit_usd)} for {self._subject} {reason}"
        return BudgetExceededError(message, self.limit_usd, spent_usd)


class TraceBudget(Budget):
    """A budget that each trace has for itself."""

    def __init__(self, limit_usd: float, ledger: Ledger) -> None:
        super().__init__(limit_usd, "a trace", ledger)
        self._checks = itertools.count(1)

    def _account_of(self, trace_id: str | None) -> str:
        # A turn that has no trace yet will start one of its own.
        return f"trace {trace_id or os.urandom(16).hex()} "

    def _check(self, account: str) -> None:
        if next(self._checks) % _CALLS_BETWEEN_CLEAN_UPS == 0:
            self._ledger.forget("trace ", idle_seconds=TRACE_IDLE_SECONDS)
        super()._check(account)


def _spent(totals: dict[str, float]) -> float:
    """The cost of the calls that have ended, and an estimate for those whose process died before they did."""
    abandoned = (
        estimate
        for name, estimate in totals.items()
        if name.startswith(_IN_FLIGHT) and estimate > 1e-9 and _has_died(int(name.removeprefix(_IN_FLIGHT)))
    )
    # Rounded, so that ten calls of ten cents have spent a dollar.
    return round(totals.get(_SPENT, 0.0) + sum(abandoned), 9)


def _has_died(pid: int) -> bool:
    try:
        return pid != os.getpid() and psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def _tariff_or_none(model: str | None, endpoint: Endpoint) -> Tariff | None:
    return owner.current().options.prices.tariff_of_call(endpoint.provider, endpoint.address, model, None)


def _estimated_usage(request: OutgoingRequest) -> Usage:
    input_tokens = min(len(compact_body(request.params)) // ESTIMATED_BYTES_PER_TOKEN, MOST_INPUT_TOKENS)
    max_tokens = request.params.get("max_tokens")
    is_capped = isinstance(max_tokens, int) and 0 <= max_tokens < ESTIMATED_OUTPUT_TOKENS
    return Usage(input_tokens, max_tokens if is_capped else ESTIMATED_OUTPUT_TOKENS)


def _cost_of(call: CallRecord, tariff: Tariff, estimate: Usage) -> float | None:
    """What the counters leave out is taken from the estimate. None if the call has no price."""
    usage, cost_usd = call.response.usage, call.response.cost_usd
    if usage is None and cost_usd is None:
        return tariff.cost(estimate) if _may_be_billed(call) else 0.0
    if usage is not None and (usage.output_tokens is None or cost_usd is None):
        output_tokens = estimate.output_tokens if usage.output_tokens is None else usage.output_tokens
        return tariff.cost(replace(usage, output_tokens=output_tokens))
    return cost_usd


def _cost_of_agent_call(call: CallRecord) -> float | None:
    if call.response.usage is None:
        return 0.0
    tariff = _tariff_or_none(call.response.model or call.request.model, call.request.endpoint)
    estimate = Usage(output_tokens=ESTIMATED_OUTPUT_TOKENS)
    return _cost_of(call, tariff, estimate) if tariff else call.response.cost_usd


def _may_be_billed(call: CallRecord) -> bool:
    """Whether the model may have worked on it: it was answered, or the program stopped waiting."""
    failure = call.failure
    if call.sent or failure is None:
        return True
    return failure.status_code is None and any(word in failure.type.lower() for word in ("timeout", "cancel"))
