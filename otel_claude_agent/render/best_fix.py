"""What ends a live trace's summary: the costliest part of the bill, and the fix that would save most."""

from otel_claude_agent.core.steps import Step
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.render.text import BOLD, paint
from otel_claude_agent.runs.attributes import has_usage, site_of
from otel_claude_agent.runs.billed_call import BilledCall
from otel_claude_agent.runs.fixes import BestFix
from otel_claude_agent.runs.repricing import tariff_of
from otel_claude_agent.runs.wording import before_and_after, counted, joined, part_name, percent, visible
from otel_claude_agent.spans import names
from otel_claude_agent.spans.usage import usage_of


class BestFixLine:
    """Give it each of our steps as it ends. Its memory is bounded. Not safe for threads."""

    def __init__(self, prices: Prices | None = None) -> None:
        self._prices, self._best = prices or Prices(), BestFix()

    def add(self, step: Step) -> None:
        attributes = step.attributes
        if attributes.get(names.OPERATION) == names.CHAT and has_usage(attributes):
            # Only a call with a prompt is simulated, and so a run of short ones never loads the price list.
            tariff = tariff_of(attributes, self._prices) if names.PROMPT in attributes else None
            usage, site = usage_of(attributes), site_of(attributes)
            self._best.add(BilledCall.of(attributes, step.start_ns, usage, tariff, site=site))

    def line(self, colour: bool = False) -> str | None:
        """Two lines: the costliest part of the bill, and the fix. None when there is nothing to fix."""
        if (fix := self._best.find()) is None:
            return None
        bill = before_and_after(fix.bill_after_usd + fix.saves_usd, fix.bill_after_usd, fix.is_extrapolated)
        facts = joined((bill, fix.site and visible(fix.site, 200), visible(fix.advice, 1000)))
        lines = [f"{paint('Best fix:', BOLD, colour)} {facts}"]
        if costliest := self._best.costliest_part():
            part, share = costliest
            sizes = f"{part.tokens:,.0f} tokens", f"in {counted(part.calls, 'call')}"
            facts = joined((part_name(part.kind, part.name), *sizes, f"{percent(share)} of the bill"))
            lines.insert(0, f"{paint('Costliest part:', BOLD, colour)} {facts}")
        return "\n".join(lines)
