"""What ends a live trace's summary: the costliest part of the bill, and the fix that would save most."""

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.fixes import search_fixes
from otel_claude_agent.analysis.sampling import LIVE_CALLS
from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.search import find_what_ifs
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import before_and_after, counted, joined, part_name, percent, visible
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.render.text import BOLD, paint
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.repricing import tariff_of
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import amount_of, has_usage


class BestFixLine:
    """Finds the best fix of a live run. Give it each of our steps as it ends. Not safe for threads."""

    def __init__(self, prices: Prices | None = None) -> None:
        self._prices = prices or Prices()
        self._calls: list[CallRow] = []
        self._awaited: set[CallRow] = set()
        """The calls below another span. That has not ended yet, so it may be a server's."""
        self._later_usd = 0.0

    def add(self, step: Step) -> None:
        attributes = step.attributes
        if attributes.get(names.OPERATION) != names.CHAT or not has_usage(attributes):
            return
        if len(self._calls) >= LIVE_CALLS:
            self._later_usd += amount_of(attributes, names.COST) or 0.0
            return
        call = CallRow.of_step(step, tariff_of(attributes, self._prices))
        self._calls.append(call)
        if step.parent_id:
            self._awaited.add(call)

    def line(self, colour: bool = False) -> str | None:
        """The costliest part of the bill and the best fix, or else the best what-if. None for neither."""
        bill = Bill(self._calls)
        found = search_fixes(bill)
        if not found.fixes:
            return self._what_if_line(FixedBill(bill, found), colour)
        fix = found.fixes[0]
        change = self._change(bill, fix.bill_after_usd)
        words = visible(fix.instructions or f"{fix.title}.", 1000)
        facts = joined((change, fix.site and visible(fix.site, 200), fix.evidence, words))
        lines = [f"{paint('Best fix:', BOLD, colour)} {facts}"]
        lines += [f"  {line}" for line in (fix.code or "").splitlines()]
        part = next((part for part in bill.parts if part.kind != "unknown" and part.cost_usd > 0), None)
        if part:
            of_what = f"the first {LIVE_CALLS:,} calls' cost" if self._later_usd else "the bill"
            sizes = f"{part.tokens:,.0f} tokens", f"in {counted(part.calls, 'call')}"
            share = f"{percent(part.cost_usd / bill.cost_usd)} of {of_what}"
            facts = joined((part_name(part.kind, part.name), *sizes, share))
            lines.insert(0, f"{paint('Costliest part:', BOLD, colour)} {facts}")
        return "\n".join(lines)

    def _what_if_line(self, bill: FixedBill, colour: bool) -> str | None:
        what_ifs = find_what_ifs(bill, lambda: self._awaited)
        if not what_ifs:
            return None
        best = what_ifs[0]
        change = self._change(bill.before, best.bill_after_usd)
        facts = joined((change, best.site and visible(best.site, 200), f"{best.advice} Check: {best.check}"))
        return f"{paint('What if:', BOLD, colour)} {facts}"

    def _change(self, bill: Bill, after_usd: float) -> str:
        """The whole run's bill before and after, from that of the calls which were kept."""
        whole = bill.cost_usd + self._later_usd
        return before_and_after(whole, whole * after_usd / bill.cost_usd, bool(self._later_usd))
