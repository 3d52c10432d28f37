"""What the CLI was billed for beyond the calls that have rows, such as compactions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.core.records import CallRecord, ModelRequest, ModelResponse
from otel_claude_agent.core.usage import UsageSource
from otel_claude_agent.importers.transcripts.calls import Call, Invocation
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.wire.cli_totals import CliTotals, Counts


@dataclass(slots=True)
class SavedTotals:
    """What a transcript says that the CLI had been billed so far. A resumed or forked session counts on."""

    session: str
    began: str
    """The same for as long as the counting goes on."""
    time_ns: int
    by_model: Any


@dataclass(slots=True)
class LoggedBill:
    """What a log says that one prompt was billed."""

    key: str
    """The same in each copy of the log."""
    invocation: Invocation
    by_model: Mapping[str, Counts]


def unseen_calls(
    calls: Iterable[Call],
    saved: Iterable[SavedTotals],
    logged: Iterable[LoggedBill],
    forks: Container[str],
    prices: Prices,
) -> Iterator[Call]:
    """One for each session and model. `calls` are in the order of time, and `forks` are sessions."""
    by_session: dict[str, list[Call]] = defaultdict(list)
    for call in calls:
        by_session[call.invocation.session].append(call)
    saved_totals = _SavedTotals(saved, by_session, forks)
    bills: dict[str, dict[str, LoggedBill]] = defaultdict(dict)
    for bill in logged:
        bills[bill.invocation.session][bill.key] = bill
    for session in dict.fromkeys((*by_session, *bills)):
        seen, own_bills = by_session.get(session, []), list(bills.get(session, {}).values())
        # A transcript's totals hold all that the session's logs do.
        billed = saved_totals.billed(session) or [bill.by_model for bill in own_bills]
        if billed:
            yield from _rest_of(billed, seen, _home_of(seen) if seen else own_bills[-1].invocation, prices)


class _SavedTotals:
    def __init__(
        self, saved: Iterable[SavedTotals], calls: Mapping[str, list[Call]], forks: Container[str]
    ) -> None:
        self._calls, self._forks = calls, forks
        self._by_count: dict[str, list[SavedTotals]] = defaultdict(list)
        self._final: dict[str, dict[str, SavedTotals]] = defaultdict(dict)
        for each in saved:
            self._by_count[each.began].append(each)
            self._final[each.session][each.began] = each

    def billed(self, session: str) -> list[Mapping[str, Counts]]:
        """What the session itself was billed, by model, for each time that the counting began."""
        found: list[Mapping[str, Counts]] = []
        for saved in self._final[session].values() if session in self._calls else ():
            totals = CliTotals(starts_at_zero=True)
            if self._take_off_inherited(totals, saved):
                found.append(totals.read_result({"modelUsage": saved.by_model}) or {})
        return found

    def _take_off_inherited(self, totals: CliTotals, saved: SavedTotals) -> bool:
        """A fork counts on from the session that it left. False if it is not known where that stood."""
        own = self._calls[saved.session]
        first_ns = next((call for call in own if call.has_request), own[0]).record.start_ns
        same_count = self._by_count[saved.began]
        earlier = [each for each in same_count if each.session != saved.session and each.time_ns <= first_ns]
        if not earlier:
            return saved.session not in self._forks
        parent = max(earlier, key=lambda each: each.time_ns)
        totals.read_result({"modelUsage": parent.by_model})
        parents_calls = self._calls.get(parent.session, ())
        return not any(parent.time_ns < call.record.start_ns < first_ns for call in parents_calls)


def _home_of(seen: list[Call]) -> Invocation:
    """Unseen calls go with the session's latest compaction, or else at its end."""
    of_main_agent = [call.invocation for call in seen if not call.invocation.agent_id]
    invocations = of_main_agent or [seen[-1].invocation]
    return next((each for each in reversed(invocations) if each.events), invocations[-1])


def _rest_of(
    billed: list[Mapping[str, Counts]], seen: list[Call], home: Invocation, prices: Prices
) -> Iterator[Call]:
    totals = CliTotals(starts_at_zero=True)
    for bill in billed:
        totals.add_billed(bill)
    for call in seen:
        if usage := call.record.response.usage:
            totals.add_traced(call.record.response.model or "", usage, failed=False)
    end_ns = max((call.record.end_ns or 0 for call in seen if call.invocation is home), default=home.start_ns)
    for model, usage in totals.settle():
        record = CallRecord(
            ModelRequest(model, {}, source=UsageSource.RECONCILED),
            ModelResponse(usage=usage),
            start_ns=end_ns,
        )
        prices.price(record)
        yield Call(f"{home.session} {model}", home, record)
