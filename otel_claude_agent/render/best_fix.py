"""What ends a live trace's summary: the costliest part of the bill, and the fix that would save most."""

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.fixes import find_fixes
from otel_claude_agent.analysis.sampling import LIVE_CALLS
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
        self._later_usd = 0.0

    def add(self, step: Step) -> None:
        attributes = step.attributes
        if attributes.get(names.OPERATION) != names.CHAT or not has_usage(attributes):
            return
        if len(self._calls) >= LIVE_CALLS:
            self._later_usd += amount_of(attributes, names.COST) or 0.0
            return
        # Only a call with a prompt is simulated, and so a run of short ones never loads the price list.
        tariff = tariff_of(attributes, self._prices) if names.PROMPT in attributes else None
        self._calls.append(CallRow.of_step(step, tariff))

    def line(self, colour: bool = False) -> str | None:
        """The costliest part of the bill, and the fix with its code. None when there is nothing to fix."""
        bill = Bill(self._calls)
        fixes = find_fixes(bill)
        if not fixes:
            return None
        fix, whole = fixes[0], bill.cost_usd + self._later_usd
        change = before_and_after(whole, whole * fix.bill_after_usd / bill.cost_usd, bool(self._later_usd))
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
